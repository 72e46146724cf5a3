package chaos

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/s3server"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
	"github.com/baton/baton/test/chaos/worker"
	"github.com/baton/baton/test/link"
)

// A deployment is a running store, with its workers and what can happen to them.
type deployment struct {
	*testserver.Store
	name string
	// query has URL parameters to add for a hazard.
	query string

	// leases has one for each worker of today's code, and the longest last.
	leases []time.Duration
	// released adds a worker from the released commit.
	released bool
	// probes is how many names it takes to reach every shard, if there are several.
	probes int
	// connect makes a worker's link, if link.New will not do.
	connect func(testing.TB, *host) *link.Link

	hostFaults   []hostFault
	serverFaults []serverFault
	hazards      []hazard

	// leaders returns the nodes whose loss forces a failover, and failover is how
	// long one must stay away to be replaced.
	leaders  func() []*testserver.Process
	failover time.Duration
	// whole waits until the store has regained its redundancy, or is nil if it is
	// enough that the nodes serve.
	whole func(testing.TB)
	// grace is how long the store grants nothing after it may have lost claims.
	grace time.Duration
}

// A setup is a deployment that has not been started.
type setup struct {
	name  string
	start func(testing.TB) deployment
	// soak marks one set-up for each client and protocol.
	soak bool
	// costly marks one that only full runs have, unless it is asked for.
	costly bool
}

// setups has the slowest first. URLs have no parameters of baton's unless stated.
var setups = []setup{
	{name: "redis-sentinel", start: sentinel, soak: true},
	{name: "redis-cluster", start: cluster, soak: true},
	{name: "redis-endpoint", start: endpoint},
	{name: "redis-endpoint-replicas", start: endpointWithReplicas},
	{name: "mysql-semisync", start: semiSynchronousMySQL},
	{name: "mysql-async", start: asynchronousMySQL},
	{name: "postgres-sync", start: synchronousPostgres},
	{name: "postgres-async", start: asynchronousPostgres},
	{name: "zookeeper", start: zooKeeper, soak: true},
	{name: "etcd", start: etcd, soak: true},
	{name: "redis-cache", start: cache},
	{name: "redis-lru", start: leastRecentlyUsed},
	{name: "redis", start: durable, soak: true},
	{name: "redis-plain", start: plainLayout},
	{name: "redlock", start: redlock, soak: true},
	{name: "mysql", start: func(t testing.TB) deployment { return oneSQLServer(mysqlserver.Start(t)) }, soak: true},
	{name: "postgres", start: func(t testing.TB) deployment { return oneSQLServer(pgserver.Start(t)) }, soak: true},
	{name: "sqlite", start: func(t testing.TB) deployment { return deploy(sqliteserver.Start(t)) }, soak: true},
	{name: "kubernetes", start: func(t testing.TB) deployment { return deploy(kubeserver.Start(t)) }, costly: true},
	{name: "s3", start: func(t testing.TB) deployment { return deploy(s3server.Start(t)) }, costly: true},
}

// eachDeployment runs a subtest for each that the flag -store names, or for each
// that suits, so many at once. It returns the names of those that failed.
func eachDeployment(t *testing.T, atOnce int, suits func(setup) bool, test func(*testing.T, deployment)) (failed []string) {
	var known, chosen []string
	for _, s := range setups {
		if known = append(known, s.name); suits(s) {
			chosen = append(chosen, s.name)
		}
	}
	if *storeFlag != "all" {
		chosen = namedStores()
	}
	var running errgroup.Group
	running.SetLimit(atOnce)
	var mu sync.Mutex
	for _, name := range chosen {
		i := slices.Index(known, name)
		if i < 0 {
			t.Errorf("unknown store %q; choose from %s, or all", name, strings.Join(known, ", "))
			continue
		}
		running.Go(func() error {
			if !t.Run(name, func(t *testing.T) {
				d := setups[i].start(t)
				d.name = name
				test(t, d)
			}) {
				mu.Lock()
				defer mu.Unlock()
				failed = append(failed, name)
			}
			return nil
		})
	}
	_ = running.Wait()
	return failed
}

func namedStores() []string {
	return strings.Split(strings.ToLower(strings.ReplaceAll(*storeFlag, " ", "")), ",")
}

// longLease is the longest of the workers' leases. A short run cannot wait minutes
// for a claim that is left behind where nobody can break it.
func longLease() time.Duration {
	if full() {
		return 2 * time.Minute
	}
	return 3 * worker.Wait
}

// deploy gives a store the faults that can happen to any with so many servers.
func deploy(s *testserver.Store) deployment {
	d := deployment{
		Store: s, leases: []time.Duration{lease, lease * 3 / 2, worker.Wait, longLease()}, released: true,
		hostFaults: []hostFault{killWorker, pauseWorker}, serverFaults: []serverFault{breakLocks}, hazards: []hazard{evictLocks},
	}
	if len(s.Nodes) > 0 {
		d.hostFaults, d.serverFaults = append(d.hostFaults, linkFaults...), append(d.serverFaults, restartServer, pauseServer)
	}
	if len(s.Nodes) > 1 {
		d.hostFaults, d.serverFaults = append(d.hostFaults, dropOneNode), append(d.serverFaults, restartAll)
	}
	return d
}

// oneSQLServer waits after a restart, which it cannot tell from a restored snapshot.
func oneSQLServer(s *testserver.Store) deployment {
	d := deploy(s)
	d.grace = worker.Wait
	return d
}

func elected(t testing.TB, s *testserver.Store, leader func(testing.TB, *testserver.Store) *testserver.Process) deployment {
	d := deploy(s)
	d.serverFaults, d.failover = append(d.serverFaults, leaderFaults...), 3500*time.Millisecond
	d.leaders = func() []*testserver.Process { return []*testserver.Process{leader(t, s)} }
	return d
}

func zooKeeper(t testing.TB) deployment {
	d, data := elected(t, zkserver.Ensemble(t), zkserver.Leader), []string{"version-2"}
	d.serverFaults = append(d.serverFaults, serverFault{name: "restart one server without its data", class: serverClass,
		inject: func(r *run, d draw) { r.restartEmpty(data, d.pick(r.Nodes)) }})
	d.hazards = append(d.hazards, dataLoss(data...))
	return d
}

func etcd(t testing.TB) deployment {
	d := elected(t, etcdserver.Cluster(t), etcdserver.Leader)
	d.hazards = append(d.hazards, dataLoss("data"))
	return d
}

func (d deployment) awaitWhole(t testing.TB) {
	for _, node := range d.Nodes {
		node.Await(t)
	}
	if d.whole != nil {
		d.whole(t)
	}
}
