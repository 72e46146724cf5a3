//go:build linux

package bench

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
	_ "github.com/baton/baton/store/all" // every store
)

var (
	solo   = workload{name: "solo", about: "one goroutine", clients: 1, goroutines: 1}
	remote = workload{
		name: "remote", about: "solo, with 0.5 ms added to each round trip",
		clients: 1, goroutines: 1, delay: 500 * time.Microsecond,
	}
	wide    = workload{name: "wide", about: "256 goroutines on one client, each with its own name", clients: 1, goroutines: 256}
	hot     = workload{name: "hot", about: "8 clients × 8 goroutines on one name", clients: 8, goroutines: 64, contended: true}
	delayed = workload{
		name: "delay", about: "hot, with 2 ms added to each round trip",
		clients: 8, goroutines: 64, contended: true, delay: 2 * time.Millisecond,
	}
	sale = workload{name: "sale", about: "3 clients × 100 goroutines on one name", clients: 3, goroutines: 300, contended: true}
	// One round takes a third of a second, and a short run would cut the long waits short.
	saleWithWork = workload{
		name: "sale1ms", about: "sale, with 1 ms of work under the lock",
		clients: 3, goroutines: 300, contended: true, work: time.Millisecond, stretch: 5,
	}

	compared = []workload{solo, remote, wide, hot, delayed, sale, saleWithWork}
)

// A store is a server, the locks that run on it, and baton's targets there.
type store struct {
	name   string
	start  func(testing.TB) *testserver.Store
	others []contender
	// targets has the workloads that run by default. The others run when asked for.
	targets map[string][]target
}

// A target bounds one of baton's medians, or its ratio to the best peer's.
type target struct {
	metric   metric
	bound    float64
	absolute bool
}

func faster(times float64) target { return target{metric: cyclesMetric, bound: times} }

func waitsLess(share float64) target { return target{metric: p99Metric, bound: share} }

var stores = []store{
	{
		name: "redis", start: func(t testing.TB) *testserver.Store { return redisserver.Start(t) },
		others: slices.Concat(polling("redsync", openRedsync), polling("bsm/redislock", openRedislock), []contender{
			{name: "rueidislock", role: peer, open: openRueidislock},
			{name: "SET NX PX + DEL", role: forScale, open: openSetNX},
		}),
		targets: map[string][]target{
			solo.name:         {faster(0.75), {requestsMetric, 2, true}},
			remote.name:       {faster(0.95)},
			wide.name:         {faster(2.2)},
			hot.name:          {faster(0.9), waitsLess(0.2), {fairnessMetric, 0.99, true}},
			delayed.name:      {faster(1.4)},
			sale.name:         {faster(2)},
			saleWithWork.name: {faster(1), waitsLess(0.25)},
		},
	},
	sqlStore("postgres", pgserver.Start, postgres, 1.2),
	sqlStore("mysql", mysqlserver.Start, mySQL, 0.8),
	quorumStore("zookeeper", zkserver.Start, contender{name: "go-zookeeper Lock", role: peer, open: openZKLock}),
	quorumStore("etcd", etcdserver.Start, contender{name: "concurrency.Mutex", role: peer, open: openEtcdMutex}),
	{name: "sqlite", start: sqliteserver.Start, targets: map[string][]target{solo.name: nil, wide.name: nil, hot.name: nil, sale.name: nil}},
}

func quorumStore(name string, start func(testing.TB) *testserver.Store, native contender) store {
	level := []target{faster(0.9)}
	return store{name, start, []contender{native}, map[string][]target{
		solo.name: level, wide.name: level, hot.name: {faster(1.2)}, sale.name: {faster(1.2)},
	}}
}

func sqlStore(name string, start func(testing.TB) *testserver.Store, d dialect, onHot float64) store {
	return store{
		name, start,
		append(polling("lease table", d.openLeaseTable), contender{name: "advisory lock", role: forScale, open: d.openAdvisory}),
		map[string][]target{solo.name: {faster(0.6)}, wide.name: {faster(1)}, hot.name: {faster(onHot), waitsLess(0.5)}, sale.name: {faster(1.5)}},
	}
}

// contenders returns baton, and then the other locks that run the workload.
func (s store) contenders(w workload) []contender {
	all := append([]contender{batonLock}, s.others...)
	return slices.DeleteFunc(all, func(c contender) bool {
		// What is shown only for scale is not worth the time of the longer workloads.
		return c.contendedOnly && !w.contended || c.role == forScale && w.contended && w.name != hot.name
	})
}

// batonLock uses the public API with default options.
var batonLock = batonWith()

func batonWith(options ...baton.Option) contender {
	return contender{name: "baton", role: subject, open: func(at endpoint, _ workload) (client, error) {
		locker, err := baton.Open(context.Background(), at.url, options...)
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
}
