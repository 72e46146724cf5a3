package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// stopReplication keeps a primary's writes from its replicas until it restarts.
// Pausing them would not do: they would read the writes from their sockets later.
func stopReplication(t *testing.T, primary *testserver.Process) {
	t.Helper()
	command(t, primary, "acl", "setuser", "default", "-psync", "-sync")
	command(t, primary, "client", "kill", "type", "replica")
}

// onFirstPrimary are names that Nodes[0] keeps, also in a Cluster.
func onFirstPrimary(t *testing.T, server *testserver.Store, n int) (names []string) {
	t.Helper()
	locker := openLocker(t, server.URL())
	for i := 0; len(names) < n; i++ {
		before := calls(t, server.Nodes[0], "hdel")
		if locktest.Unlock(t, locktest.Lock(t, locker, fmt.Sprint(i))); calls(t, server.Nodes[0], "hdel") > before {
			names = append(names, fmt.Sprint(i))
		}
	}
	return names
}

// awaitPromotion waits until a replica of Nodes[0] has taken over.
func awaitPromotion(t *testing.T, server *testserver.Store) {
	t.Helper()
	replicas := server.Nodes[1:3]
	if strings.HasPrefix(server.URL(), "redis+cluster") {
		replicas = server.Nodes[3:4]
	}
	testserver.Eventually(t, "a replica is promoted", func() bool { return slices.ContainsFunc(replicas, redisserver.IsPrimary) })
}

func onReplicatedStores(t *testing.T, test func(*testing.T, *testserver.Store)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Store{
		"Sentinel": redisserver.Sentinel, "Cluster": redisserver.Cluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func TestAPrimaryDiesWithWritesThatNoReplicaHas(t *testing.T) {
	onReplicatedStores(t, func(t *testing.T, server *testserver.Store) {
		names := onFirstPrimary(t, server, 3)
		kept, handed, fresh := names[0], names[1], names[2]
		a, b := openLocker(t, server.URL()), openLocker(t, server.URL())
		keeper := locktest.Lock(t, a, kept)
		behindKeeper := locktest.QueueUp(t, b, kept)
		leaver := locktest.Lock(t, a, handed, baton.TTL(8*time.Second))
		heir := locktest.QueueUp(t, b, handed)

		stopReplication(t, server.Nodes[0])
		locktest.Unlock(t, leaver)
		newcomer := locktest.StartLock(t, a, fresh)
		observer := openDriver(t, server.URL())
		testserver.Eventually(t, "the primary has granted both", func() bool {
			return len(list(t, observer, fresh)) == 1 && len(list(t, observer, handed)) == 1
		})
		server.Nodes[0].Kill()
		heir.MustStillWait(t)
		newcomer.MustStillWait(t)
		awaitPromotion(t, server)
		if strings.HasPrefix(server.URL(), "redis+cluster") {
			server.Nodes[0].Launch(t) // the shard's only other node
		}

		if token := heir.Await(t).Token(); token <= leaver.Token() {
			t.Errorf("token %d came after %d", token, leaver.Token())
		}
		newcomer.Await(t)
		for _, name := range names {
			if _, err := b.TryLock(locktest.Context(t), name); !errors.Is(err, baton.ErrBusy) {
				t.Errorf("TryLock(%q) on the new primary = %v", name, err)
			}
		}
		behindKeeper.MustStillWait(t)
		locktest.Unlock(t, keeper)
		behindKeeper.Await(t)
	})
}

func TestClientsLeaveAPrimaryThatHangs(t *testing.T) {
	onReplicatedStores(t, func(t *testing.T, server *testserver.Store) {
		name := onFirstPrimary(t, server, 1)[0]
		// A shard's new primary has no replica. Resuming the old one to give it
		// one would let that take the release and forget it, at the cost of a lease.
		url := strings.TrimSuffix(server.URL(), "&replicas=1")
		a, b := openLocker(t, url), openLocker(t, url)
		holder := locktest.Lock(t, a, name)
		next := locktest.QueueUp(t, b, name)
		server.Nodes[0].Pause()
		awaitPromotion(t, server)
		next.MustStillWait(t)
		locktest.Unlock(t, holder)
		next.Await(t)
	})
}

func TestAPrimaryCutOffWithItsHolderStopsRenewing(t *testing.T) {
	t.Parallel()
	server := redisserver.Sentinel(t)
	old := server.Nodes[0]
	pinned := openLocker(t, "redis://"+old.Addr+"?replicas=1&"+redisserver.NoStartupWait, baton.TTL(4*time.Second))
	holder := locktest.Lock(t, pinned, "x")
	next := locktest.QueueUp(t, openLocker(t, server.URL()), "x")

	stopReplication(t, old)
	command(t, old, "acl", "setuser", "default", "-replicaof", "-slaveof") // the Sentinels cannot depose it
	orderFailover(t, server, old)
	next.Await(t)
	if err := holder.Err(); !errors.Is(err, baton.ErrLost) {
		t.Errorf("two holders: the first one's error is %v", err)
	}
	if _, err := pinned.Lock(t.Context(), "y", baton.Wait(2*time.Second)); !errors.Is(err, baton.ErrUnavailable) || !redisserver.IsPrimary(old) {
		t.Errorf("Lock on the old primary = %v", err)
	}
}

// namedPrimary returns the address that one Sentinel gives to clients.
func namedPrimary(t *testing.T, sentinel *testserver.Process) string {
	t.Helper()
	addr := strings.Fields(strings.Trim(command(t, sentinel, "sentinel", "get-master-addr-by-name", redisserver.MasterName), "[]"))
	return net.JoinHostPort(addr[0], addr[1])
}

// orderFailover has the Sentinels replace old at once, and returns its successor.
func orderFailover(t *testing.T, server *testserver.Store, old *testserver.Process) (next *testserver.Process) {
	t.Helper()
	leader := redisserver.Client(t, server.Nodes[3])
	testserver.Eventually(t, "a failover has begun", func() bool {
		return namedPrimary(t, server.Nodes[3]) != old.Addr || leader.Do(t.Context(), "sentinel", "failover", redisserver.MasterName).Err() == nil
	})
	testserver.Eventually(t, "the Sentinels name a new primary", func() bool {
		addr := namedPrimary(t, server.Nodes[3])
		next = server.Nodes[slices.IndexFunc(server.Nodes, func(p *testserver.Process) bool { return p.Addr == addr })]
		return next != old
	})
	return next
}

// A referee notices two holders of one name, and tokens that fall.
type referee struct {
	mu      sync.Mutex
	holders map[string][]*baton.Lock
	fouls   []string
	grants  int
}

func (r *referee) granted(name string, l *baton.Lock) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, earlier := range r.holders[name] {
		// l is checked last, so both were live when earlier was checked.
		if earlier.Err() == nil && l.Err() == nil {
			r.fouls = append(r.fouls, "two holders of "+name)
		} else if earlier.Token() >= l.Token() && l.Err() == nil {
			r.fouls = append(r.fouls, "a token of "+name+" fell")
		}
	}
	r.holders[name] = append(r.holders[name][max(0, len(r.holders[name])-8):], l)
	r.grants++
}

func (r *referee) sawLoss(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.holders[name], func(l *baton.Lock) bool { return errors.Is(l.Err(), baton.ErrLost) })
}

func (r *referee) verdict() (fouls []string, grants int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.fouls), r.grants
}

// failovers kills the primary up to twenty times, each time with claims that
// its replicas lack, and returns at the first foul.
func failovers(t *testing.T, replicas string) []string {
	const rounds, clients = 20, 3
	server := redisserver.Sentinel(t)
	for _, sentinel := range server.Nodes[3:] {
		// No failover but the ordered ones, and no replica ruled out for a slow machine.
		command(t, sentinel, "sentinel", "set", redisserver.MasterName, "quorum", 9, "down-after-milliseconds", 30000, "failover-timeout", 30000)
	}
	// With no wait after a failover, only the confirmations keep a second holder out.
	url := strings.Replace(server.URL(), "replicas=1", "failover_grace=0&replicas="+replicas, 1)
	ref := &referee{holders: map[string][]*baton.Lock{}}
	contend := func(ctx context.Context, locker *baton.Locker, name string, hold func(), opts ...baton.Option) {
		l, err := locker.Lock(ctx, name, opts...)
		if err != nil {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("a waiter is stuck: %v", err)
			}
			return
		}
		ref.granted(name, l)
		hold()
		_ = l.Unlock(ctx) // a loss is no foul
	}

	var lockers []*baton.Locker
	var steady sync.WaitGroup
	defer steady.Wait()
	running, stop := context.WithCancel(t.Context())
	defer stop()
	for range clients {
		locker := openLocker(t, url)
		lockers = append(lockers, locker)
		steady.Go(func() {
			for running.Err() == nil {
				contend(running, locker, "steady", func() { time.Sleep(10 * time.Millisecond) }, baton.TTL(time.Second), baton.Wait(hang))
			}
		})
	}

	primary := server.Nodes[0]
	for round := range rounds {
		name := fmt.Sprint("round ", round)
		queued := func() bool {
			d := openDriver(t, "redis://"+primary.Addr)
			defer func() { _ = d.Close() }()
			return len(list(t, d, name)) >= clients
		}
		stopReplication(t, primary)
		var contenders sync.WaitGroup
		held, letGo := context.WithCancel(running)
		for _, locker := range lockers {
			contenders.Go(func() { contend(running, locker, name, func() { <-held.Done() }, baton.Wait(hang)) })
		}
		testserver.Eventually(t, "all have queued on the old primary", queued)
		old := primary
		old.Kill()
		primary = orderFailover(t, server, old)
		testserver.Eventually(t, "all have queued on the new primary, or two hold, or the holder was told in time", func() bool {
			fouls, _ := ref.verdict()
			return len(fouls) > 0 || ref.sawLoss(name) || queued()
		})
		letGo()
		contenders.Wait()
		if fouls, _ := ref.verdict(); len(fouls) > 0 || t.Failed() {
			return fouls
		}
		// Started as a replica, it spares the test the Sentinels' slow way to make it one.
		old.Args = append(old.Args[:2:2], "--replicaof", "127.0.0.1", testserver.Port(primary.Addr))
		old.Launch(t)
		testserver.Eventually(t, "both replicas are back", func() bool { return redisserver.HasReplicas(primary, 2) })
		// If replication stopped sooner, the leader would wait out its failover-timeout.
		testserver.Eventually(t, "the failover has ended", func() bool {
			return strings.Contains(command(t, server.Nodes[3], "info", "sentinel"), "address="+primary.Addr)
		})
	}
	for _, locker := range lockers {
		contend(running, locker, "steady", func() {}, baton.Wait(hang))
	}
	fouls, grants := ref.verdict()
	t.Logf("%d grants during %d failovers", grants, rounds)
	return fouls
}

func TestTwentyFailoversWithOneReplicaMakeNoSecondHolder(t *testing.T) {
	t.Parallel()
	if fouls := failovers(t, "1"); len(fouls) > 0 {
		t.Error(fouls)
	}
}

func TestFailoversWithNoReplicaDoMakeASecondHolder(t *testing.T) {
	t.Parallel()
	if fouls := failovers(t, "0"); !slices.ContainsFunc(fouls, func(foul string) bool { return strings.HasPrefix(foul, "two holders") }) {
		t.Errorf("the test cannot tell an unsafe set-up from a safe one; it saw %q", fouls)
	}
}
