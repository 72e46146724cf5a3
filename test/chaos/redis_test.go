package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// failoverGrace is the default of the URL parameter.
const failoverGrace = 10 * time.Second

func deployRedis(s *testserver.Store, query string) deployment {
	urlFor := s.URLFor
	s.URLFor = func(addrs []string) string {
		base, _, _ := strings.Cut(urlFor(addrs), "?")
		return strings.TrimSuffix(base+"?"+query, "?")
	}
	d := deploy(s)
	d.grace, d.hazards = failoverGrace, append(d.hazards, flush)
	d.leaders = func() []*testserver.Process {
		return slices.DeleteFunc(slices.Clone(s.Nodes), func(p *testserver.Process) bool { return !redisserver.IsPrimary(p) })
	}
	return d
}

func durable(t testing.TB) deployment {
	d := deployRedis(redisserver.Start(t, redisserver.Durable...), "")
	d.addUnsafeForReleased(losePrimaryData)
	return d
}

func plainLayout(t testing.TB) deployment {
	d := deployRedis(redisserver.Start(t, redisserver.Durable...), "layout=plain")
	d.addUnsafeForReleased(losePrimaryData)
	return d
}

// cache keeps nothing on disk, and evicts keys that have a TTL. A released worker
// would give one to the keys that it shares with the others, so there is none.
func cache(t testing.TB) deployment {
	d := deployRedis(redisserver.Start(t, "--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru"), "")
	d.released, d.serverFaults = false, []serverFault{pauseServer, losePrimaryData, evict}
	d.hazards = append(d.hazards, dataLoss("persistence", redisData))
	return d
}

// volatile keeps nothing on disk, and has a restart_grace as long as its leases.
func volatile(t testing.TB) deployment {
	const longest = 2 * lease
	d := deployRedis(redisserver.Start(t), fmt.Sprint("restart_grace=", longest))
	d.leases[len(d.leases)-1] = longest
	return d
}

func redlock(t testing.TB) deployment {
	d := deployRedis(redisserver.Redlock(t, redisserver.Durable...), "")
	d.addUnsafeForReleased(losePrimaryData)
	return d
}

func sentinel(t testing.TB) deployment {
	d := underSentinel(t, "")
	d.hazards = append(d.hazards, outlastGrace)
	return everyFaultUnsafeForReleased(d)
}

func sentinelWithAll(t testing.TB) deployment { return underSentinel(t, "replicas=2") }

func unguardedSentinel(t testing.TB) deployment {
	d := underSentinel(t, "replicas=0&failover_grace=0")
	d.hazards = []hazard{{serverFault: killAheadOfReplicas, warning: "replic"}}
	return d
}

func underSentinel(t testing.TB, query string) deployment {
	d := replicated(redisserver.Sentinel(t, redisserver.Durable...), query, 1, 2)
	d.serverFaults = append(d.serverFaults, promoteLaggingReplica, deposeUnderSentinel)
	return d
}

func cluster(t testing.TB) deployment {
	d := replicated(redisserver.Cluster(t, redisserver.Durable...), "", 3, 1)
	d.serverFaults, d.probes = append(d.serverFaults, takeOver), 8
	return everyFaultUnsafeForReleased(d)
}

func replicated(s *testserver.Store, query string, shards, replicas int) deployment {
	d := deployRedis(s, query)
	d.failover = 4 * time.Second
	d.serverFaults = slices.Concat(d.serverFaults, leaderFaults, []serverFault{killAheadOfReplicas, cutOffReplicas, rebuildReplica})
	d.addUnsafeForReleased(losePrimaryData)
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

// everyFaultUnsafeForReleased is for the default URL, with which the released
// commit can grant without a replica, and any server's absence can start a failover.
func everyFaultUnsafeForReleased(d deployment) deployment {
	faults := d.serverFaults
	d.serverFaults, d.releasedUnsafe = nil, nil
	d.addUnsafeForReleased(faults...)
	return d
}

// endpoint is a primary and a replica behind one address, as managed services have.
func endpoint(t testing.TB) deployment {
	d := redisPair(t, "?replicas=1").deploy()
	d.grace, d.hazards = failoverGrace, []hazard{breakLocks}
	return everyFaultUnsafeForReleased(d)
}

func endpointByDefault(t testing.TB) deployment {
	p := redisPair(t, "")
	d := p.deploy()
	d.hazards = []hazard{{serverFault: serverFault{name: "depose a primary that runs on", class: leaderClass, inject: p.depose}, warning: "replicas"}}
	return d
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
