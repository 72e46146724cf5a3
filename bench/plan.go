//go:build linux

package bench

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testserver"
	_ "github.com/baton/baton/store/all" // every store
)

var (
	solo    = workload{name: "solo", about: "one goroutine", clients: 1, goroutines: 1}
	wide    = workload{name: "wide", about: "256 goroutines on one client, each with its own name", clients: 1, goroutines: 256}
	hot     = workload{name: "hot", about: "8 clients × 8 goroutines on one name", clients: 8, goroutines: 8, contended: true}
	delayed = workload{
		name: "delay", about: "hot, with 2 ms added to each round trip",
		clients: 8, goroutines: 8, contended: true, delay: 2 * time.Millisecond,
	}
)

// A store is a server, the locks that run on it, and baton's targets there.
type store struct {
	name   string
	start  func(testing.TB) *testserver.Store
	others []contender
	trials []trial
}

// A trial is a workload and its targets.
type trial struct {
	workload
	targets []target
}

// A target bounds one of baton's medians, or its ratio to the best peer's.
type target struct {
	metric   metric
	bound    float64
	absolute bool
}

func faster(times float64) target { return target{metric: cyclesMetric, bound: times} }

var stores = []store{
	{
		name: "redis", start: func(t testing.TB) *testserver.Store { return testserver.Redis(t) },
		others: slices.Concat(polling("redsync", openRedsync), polling("bsm/redislock", openRedislock), []contender{
			{name: "rueidislock", role: peer, open: openRueidislock},
			{name: "SET NX PX + DEL", role: forScale, open: openSetNX},
		}),
		trials: []trial{
			{solo, []target{faster(0.85), {requestsMetric, 2, true}}},
			{wide, []target{faster(2.5)}},
			{hot, []target{faster(1), {p99Metric, 0.25, false}, {fairnessMetric, 0.99, true}}},
			{delayed, []target{faster(1.4)}},
		},
	},
	quorumStore("zookeeper", testserver.ZooKeeper, contender{name: "go-zookeeper Lock", role: peer, open: openZKLock}),
	quorumStore("etcd", testserver.Etcd, contender{name: "concurrency.Mutex", role: peer, open: openEtcdMutex}),
	sqlStore("postgres", testserver.Postgres, postgres),
	sqlStore("mysql", testserver.MySQL, mySQL),
}

func quorumStore(name string, start func(testing.TB) *testserver.Store, native contender) store {
	level := []target{faster(0.9)}
	return store{name, start, []contender{native}, []trial{{solo, level}, {wide, level}, {hot, level}}}
}

func sqlStore(name string, start func(testing.TB) *testserver.Store, d dialect) store {
	return store{
		name, start,
		append(polling("lease table", d.openLeaseTable), contender{name: "advisory lock", role: forScale, open: d.openAdvisory}),
		[]trial{{solo, nil}, {wide, []target{faster(1)}}, {hot, []target{{p99Metric, 0.5, false}}}},
	}
}

// contenders returns baton, and then the other locks that run the workload.
func (s store) contenders(w workload) []contender {
	all := append([]contender{batonLock}, s.others...)
	return slices.DeleteFunc(all, func(c contender) bool { return c.contendedOnly && !w.contended })
}

// batonLock uses the public API with default options.
var batonLock = contender{name: "baton", role: subject, open: func(at endpoint, _ workload) (client, error) {
	locker, err := baton.Open(context.Background(), at.url)
	if err != nil {
		return client{}, err
	}
	return client{
		close: func() { _ = locker.Close() },
		lock: func(ctx context.Context, name string) (func() error, error) {
			lock, err := locker.Lock(ctx, name)
			return func() error { return lock.Unlock(ctx) }, err
		},
	}, nil
}}
