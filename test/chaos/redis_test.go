package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/chaos/worker"
)

// deployRedis puts this query in place of the test server's own, which turns guards off.
func deployRedis(s *testserver.Store, query string) deployment {
	urlFor := s.URLFor
	s.URLFor = func(addrs []string) string {
		base, _, _ := strings.Cut(urlFor(addrs), "?")
		return strings.TrimSuffix(base+"?"+query, "?")
	}
	return onRedis(deploy(s))
}

// onRedis adds what can happen to any Redis that has a disk.
func onRedis(d deployment) deployment {
	nodes := d.Nodes
	d.grace, d.serverFaults = worker.Wait, append(d.serverFaults, flush, losePrimaryDisk)
	d.leaders = func() []*testserver.Process {
		return slices.DeleteFunc(slices.Clone(nodes), func(p *testserver.Process) bool { return !redisserver.IsPrimary(p) })
	}
	return d
}

func durable(t testing.TB) deployment {
	d := deployRedis(redisserver.Start(t, redisserver.Durable...), "")
	d.hazards = append(d.hazards, breakCutOff, flushDisconnected, unguarded(flush, "failover_grace=0", ""))
	return d
}

func plainLayout(t testing.TB) deployment {
	d := deployRedis(redisserver.Start(t, redisserver.Durable...), "layout=plain")
	d.hazards = append(d.hazards, hazard{serverFault: losePrimaryData})
	return d
}

func redlock(t testing.TB) deployment {
	return deployRedis(redisserver.Redlock(t, redisserver.Durable...), "")
}

// cache evicts keys that have a TTL.
func cache(t testing.TB) deployment {
	d := evicting(t, "volatile-lru", fill)
	d.hazards = append(d.hazards, unguarded(losePrimaryData, "failover_grace=0&restart_grace=0", "persistence"))
	return d
}

// leastRecentlyUsed evicts any key.
func leastRecentlyUsed(t testing.TB) deployment { return evicting(t, "allkeys-lru", evictClaims) }

// evicting keeps nothing on disk, so every restart is one without data.
func evicting(t testing.TB, policy string, eviction serverFault) deployment {
	d := deployRedis(redisserver.Start(t, "--maxmemory", "8mb", "--maxmemory-policy", policy), "")
	d.serverFaults = []serverFault{breakLocks, pauseServer, flush, losePrimaryData, eviction}
	return d
}

func sentinel(t testing.TB) deployment {
	d := replicated(redisserver.Sentinel(t, redisserver.Durable...), 1, 2)
	d.serverFaults = append(d.serverFaults, promoteLaggingReplica, deposeUnderSentinel)
	d.hazards = append(d.hazards, unguarded(killAheadOfReplicas, "replicas=0&failover_grace=0", "replic"))
	return d
}

func cluster(t testing.TB) deployment {
	d := replicated(redisserver.Cluster(t, redisserver.Durable...), 3, 1)
	d.serverFaults, d.probes = append(d.serverFaults, takeOver), 8
	return d
}

func replicated(s *testserver.Store, shards, replicas int) deployment {
	d := deployRedis(s, "")
	d.failover = 4 * time.Second
	d.serverFaults = slices.Concat(d.serverFaults, leaderFaults, []serverFault{killAheadOfReplicas, cutOffReplicas, rebuildReplica})
	d.whole = func(t testing.TB) {
		testserver.Eventually(t, "the store is whole", func() bool {
			time.Sleep(500 * time.Millisecond)
			primaries := d.leaders()
			return len(primaries) == shards &&
				!slices.ContainsFunc(primaries, func(p *testserver.Process) bool { return !redisserver.HasReplicas(p, replicas) })
		})
	}
	return d
}

// endpoint is a primary and a replica behind one address, as managed services have.
func endpoint(t testing.TB) deployment {
	p := redisPair(t, "")
	d := onRedis(p.deploy(p.killPrimary(), p.pausePrimary(), p.moveAddress(), p.outlastWait()))
	d.hazards = append(d.hazards, p.twoPrimaries("replicas"))
	return d
}

// endpointWithReplicas also survives an address that moves for only some of the workers.
func endpointWithReplicas(t testing.TB) deployment {
	return onRedis(redisPair(t, "?replicas=1").deploySynchronous())
}

func redisPair(t testing.TB, query string) pair {
	args := append([]string{"--repl-diskless-sync-delay", "0"}, redisserver.Durable...)
	first, second := redisserver.Start(t, args...), redisserver.Start(t, args...)
	p := testserver.NewPair(t, &testserver.Store{
		Nodes: append(first.Nodes, second.Nodes...), Addrs: append(first.Addrs, second.Addrs...),
		Size: func(t testing.TB) int { return first.Size(t) + second.Size(t) },
	}, replicaOf{})
	p.URLFor = func(addrs []string) string {
		return "redis://" + addrs[min(len(addrs)-1, slices.Index(p.Nodes, p.Primary()))] + query
	}
	return pair{Pair: p}
}

// replicaOf also puts each role into the server's arguments, for its next start.
type replicaOf struct{}

func (replicaOf) Promote(t testing.TB, replica *testserver.Process) {
	check(t, redisserver.Client(t, replica).Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
	replica.Args = replica.Args[:slices.Index(replica.Args, "--replicaof")]
}

func (replicaOf) Follow(t testing.TB, replica, primary *testserver.Process) {
	if !slices.Contains(replica.Args, "--replicaof") {
		replica.Args = append(replica.Args, "--replicaof", "127.0.0.1", testserver.Port(primary.Addr))
	}
	replica.Launch(t)
	replica.Await(t)
}

func (replicaOf) InStep(replica, primary *testserver.Process) bool {
	time.Sleep(100 * time.Millisecond)
	return redisserver.HasReplicas(primary, 1) && replica.Ready() == nil
}
