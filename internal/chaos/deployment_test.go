package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/testserver"
)

// A deployment is a store set up as its page recommends.
type deployment struct {
	*testserver.Store
	// leaders returns the nodes whose loss forces a failover. It is nil for a
	// store that has none.
	leaders func() []*testserver.Process
	// whole reports whether the store has regained its redundancy, or is nil if
	// it is enough that the nodes serve.
	whole func() bool
	// failover is how long a leader must stay away to be replaced.
	failover time.Duration
	// replaced is set for a store that is safe only if a leader that fails stays
	// away until its failover is complete, and reports whether it is.
	replaced func(leader *testserver.Process) bool
}

var deployments = []struct {
	name  string
	start func(testing.TB) deployment
}{
	{"zookeeper", func(t testing.TB) deployment {
		return elected(t, testserver.ZooKeeperEnsemble(t), testserver.ZooKeeperLeader)
	}},
	{"etcd", func(t testing.TB) deployment { return elected(t, testserver.EtcdCluster(t), testserver.EtcdLeader) }},
	{"redis-sentinel", sentinelWithOneOfTwo},
	{"redis-sentinel-all", func(t testing.TB) deployment { return sentinel(t, "replicas=2") }},
	{"redis-cluster", cluster},
	{"mysql", func(t testing.TB) deployment { return deployment{Store: testserver.MySQL(t)} }},
	{"postgres", func(t testing.TB) deployment { return deployment{Store: testserver.Postgres(t)} }},
	{"redlock", func(t testing.TB) deployment {
		return deployment{Store: testserver.Redlock(t, testserver.RedisDurable...)}
	}},
	{"redis", func(t testing.TB) deployment {
		return deployment{Store: testserver.Redis(t, testserver.RedisDurable...)}
	}},
	{"redis-volatile", func(t testing.TB) deployment {
		return deployment{Store: withQuery(testserver.Redis(t), fmt.Sprint("restart_grace=", lease))}
	}},
	{"sqlite", func(t testing.TB) deployment { return deployment{Store: testserver.SQLite(t)} }},
}

// eachDeployment runs a subtest for each that the flag -store names, so many at once.
func eachDeployment(t *testing.T, atOnce int, test func(*testing.T, deployment)) {
	var known []string
	for _, d := range deployments {
		known = append(known, d.name)
	}
	chosen := known
	if *storeFlag != "all" {
		chosen = strings.Split(*storeFlag, ",")
	}
	var running errgroup.Group
	running.SetLimit(atOnce)
	for _, name := range chosen {
		i := slices.Index(known, name)
		if i < 0 {
			t.Errorf("unknown store %q; choose from %s, or all", name, strings.Join(known, ", "))
			continue
		}
		running.Go(func() error {
			t.Run(name, func(t *testing.T) { test(t, deployments[i].start(t)) })
			return nil
		})
	}
	_ = running.Wait()
}

func elected(t testing.TB, s *testserver.Store, leader func(testing.TB, *testserver.Store) *testserver.Process) deployment {
	return deployment{Store: s, failover: 3500 * time.Millisecond, leaders: func() []*testserver.Process {
		return []*testserver.Process{leader(t, s)}
	}}
}

func sentinel(t testing.TB, query string) deployment {
	s := withQuery(testserver.RedisSentinel(t, testserver.RedisDurable...), query)
	return replicated(s, s.Nodes[:3], 1)
}

// sentinelWithOneOfTwo has a replica to spare. A primary that came back while one
// replica was being promoted could have its grants confirmed by the other.
func sentinelWithOneOfTwo(t testing.TB) deployment {
	d := sentinel(t, "replicas=1")
	d.replaced = func(old *testserver.Process) bool {
		return slices.ContainsFunc(d.Nodes[:3], func(p *testserver.Process) bool {
			return p != old && testserver.RedisIsPrimary(p) && testserver.RedisHasReplicas(p, 1)
		})
	}
	return d
}

func cluster(t testing.TB) deployment {
	s := testserver.RedisCluster(t, testserver.RedisDurable...)
	return replicated(s, s.Nodes, 3)
}

func replicated(s *testserver.Store, data []*testserver.Process, shards int) deployment {
	d := deployment{Store: s, failover: 4 * time.Second}
	d.leaders = func() []*testserver.Process {
		return slices.DeleteFunc(slices.Clone(data), func(p *testserver.Process) bool { return !testserver.RedisIsPrimary(p) })
	}
	d.whole = func() bool {
		primaries := d.leaders()
		return len(primaries) == shards &&
			!slices.ContainsFunc(primaries, func(p *testserver.Process) bool { return !testserver.RedisHasReplicas(p, len(data)/shards-1) })
	}
	return d
}

// withQuery replaces the parameters of the store's URL.
func withQuery(s *testserver.Store, query string) *testserver.Store {
	urlFor := s.URLFor
	s.URLFor = func(addrs []string) string {
		base, _, _ := strings.Cut(urlFor(addrs), "?")
		return base + "?" + query
	}
	return s
}

func (d deployment) awaitWhole(t testing.TB) {
	for _, node := range d.Nodes {
		node.Await(t)
	}
	if d.whole != nil {
		testserver.Eventually(t, "the store is whole", func() bool {
			time.Sleep(100 * time.Millisecond)
			return d.whole()
		})
	}
}
