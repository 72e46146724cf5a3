package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

// dropReplica keeps one replica from following Nodes[0], until its masterauth is emptied.
func dropReplica(t *testing.T, server *testserver.Store, i int) {
	t.Helper()
	command(t, server.Nodes[i], "config", "set", "masteruser", "nobody")
	command(t, server.Nodes[i], "config", "set", "masterauth", "wrong")
	command(t, server.Nodes[i], "client", "kill", "type", "master")
	testserver.Eventually(t, "the replica has left", func() bool {
		return !strings.Contains(command(t, server.Nodes[0], "info", "replication"), "port="+testserver.Port(server.Nodes[i].Addr))
	})
}

// cutShort wants a long lease to be reported as no more than the wait.
func cutShort(t *testing.T, d driver.Driver, c driver.Claim, wait time.Duration) {
	t.Helper()
	if st := enqueue(t, d, c, driver.Holding); !st.Provisional || st.Lease > wait || st.Lease < wait-time.Second {
		t.Errorf("the lease of %q is %v; provisional: %t", c.Name, st.Lease, st.Provisional)
	}
}

func awaitWholeLease(t *testing.T, d driver.Driver, c driver.Claim) {
	t.Helper()
	testserver.Eventually(t, "the lease is whole", func() bool {
		st := enqueue(t, d, c, driver.Holding)
		return st.Lease == c.TTL && !st.Provisional
	})
}

func TestALongLeaseNeedsEveryKnownReplica(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		const wait = 20 * time.Second
		server := withReplica(t)
		addReplica(t, server)
		url := server.URL() + query + "failover_grace=20s"
		d, c := openDriver(t, url), newClaim("x", long)
		awaitWholeLease(t, d, c)

		server.Nodes[2].Pause()
		cutShort(t, d, c, wait)
		server.Nodes[2].Resume()
		awaitWholeLease(t, d, c)

		dropReplica(t, server, 2)
		cutShort(t, d, c, wait)
		cutShort(t, openDriver(t, url), newClaim("new client", long), wait)
		cutShort(t, openDriver(t, url+"&replicas=1"), newClaim("fixed", long), wait)
		awaitWholeLease(t, d, newClaim("short", wait/2))
		awaitWholeLease(t, openDriver(t, url+"&replicas=0"), newClaim("unguarded", long))

		addReplica(t, &testserver.Store{Nodes: server.Nodes[:2:2]}) // another one does not stand in for it
		cutShort(t, openDriver(t, url), c, wait)
		command(t, server.Nodes[2], "config", "set", "masterauth", "")
		awaitWholeLease(t, d, c)
	})
}

func TestTheFirstClientKnowsOfAReplicaThatLeftBeforeIt(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *testserver.Store{
		"Sentinel": func(t *testing.T) *testserver.Store { return redisserver.Sentinel(t) },
		"Pair":     withReplica,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			dropReplica(t, server, 1)
			for i := range 2 {
				cutShort(t, openDriver(t, defaultURL(server)), newClaim(fmt.Sprint(i), long), 10*time.Second)
			}
		})
	}
}

func TestAWholeGroupGivesALongLease(t *testing.T) {
	onReplicatedStores(t, func(t *testing.T, server *testserver.Store) {
		awaitWholeLease(t, openDriver(t, defaultURL(server)), newClaim("x", long))
	})
}

func TestALeaseWithinTheWaitAsksForNoMoreReplicas(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	addReplica(t, server)
	d, c := openDriver(t, server.URL()), newClaim("x", 10*time.Second)
	enqueue(t, d, c, driver.Holding)
	before := calls(t, server.Nodes[0], "wait")
	if st := enqueue(t, d, c, driver.Holding); st.Provisional || calls(t, server.Nodes[0], "wait") != before+1 {
		t.Errorf("got %+v after %d WAITs", st, calls(t, server.Nodes[0], "wait")-before)
	}
}

func TestACutOffHolderOfALongLeaseStopsBeforeTheSuccessorGrants(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	addReplica(t, server)
	dropReplica(t, server, 1)
	const wait = "&failover_grace=5s"
	held := locktest.Lock(t, openLocker(t, server.URL()+wait), "x")
	server.Nodes[0].Pause()
	command(t, server.Nodes[1], "replicaof", "no", "one")
	if locktest.Lock(t, openLocker(t, server.URLFor([]string{server.Nodes[1].Addr})+wait), "x"); !errors.Is(held.Err(), baton.ErrLost) {
		t.Errorf("two holders: the first one's error is %v", held.Err())
	}
	server.Nodes[0].Kill()
}

// A movingAddress leads new connections to one server, and leaves the open ones where they are.
type movingAddress struct{ atomic.Pointer[string] }

func (a *movingAddress) open(t *testing.T, opts ...redisstore.Option) *redisstore.Store {
	client := redis.NewClient(&redis.Options{Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", *a.Load())
	}})
	d := redisstore.New(client, append(opts, redisstore.RestartGrace(0))...)
	t.Cleanup(func() { _, _ = d.Close(), client.Close() })
	return d
}

func TestAHolderFollowsAnAddressThatMoves(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		replicas int
		opts     []redisstore.Option
	}{
		"AllLeave": {1, nil}, "OneStays": {2, nil}, "Plain": {1, []redisstore.Option{redisstore.PlainLayout()}},
		"FixedCount": {2, []redisstore.Option{redisstore.Replicas(1)}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, address := redisserver.Start(t), new(movingAddress)
			for range test.replicas {
				addReplica(t, server)
			}
			old, successor := server.Nodes[0], server.Nodes[1]
			address.Store(&old.Addr)
			d, kept, lost := address.open(t, test.opts...), newClaim("kept", long), newClaim("lost", long)
			awaitWholeLease(t, d, kept)
			command(t, successor, "replicaof", "no", "one")
			testserver.Eventually(t, "the replica has left", func() bool { return !redisserver.HasReplicas(old, test.replicas) })
			cutShort(t, d, lost, 10*time.Second) // the address still leads to the old primary

			if name == "FixedCount" {
				command(t, server.Nodes[2], "replicaof", "127.0.0.1", testserver.Port(successor.Addr))
			}
			address.Store(&successor.Addr)
			moved := time.Now()
			lost.Held = true
			testserver.Eventually(t, "the holder is told", func() bool {
				sent := time.Now()
				st, err := d.Renew(locktest.Context(t), lost)
				if err == nil && st.State == driver.Holding && sent.Add(st.Lease).After(moved.Add(10*time.Second)) {
					t.Fatalf("%v after the move, the old primary gave a lease of %v", sent.Sub(moved), st.Lease)
				}
				return err == nil && st.State == driver.Gone
			})
			if got := renewal(t, d, kept); got != driver.Holding {
				t.Errorf("the hold that the new primary has is %v", got)
			}
		})
	}
}

func TestAPrimaryWithoutItsReplicaStopsWhenItsAddressLeadsNowhere(t *testing.T) {
	t.Parallel()
	server, address := withReplica(t), new(movingAddress)
	address.Store(&server.Nodes[0].Addr)
	d, c := address.open(t), newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	address.Store(new(testserver.Addr(t)))
	dropReplica(t, server, 1)
	testserver.Eventually(t, "renewals fail", func() bool {
		_, err := d.Renew(locktest.Context(t), c)
		return err != nil && strings.Contains(err.Error(), "a new connection to its address fails")
	})
}

func TestAWaitThatAReleaseRevealsReachesTheWaitersOfOtherNames(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d, released, waiter := openDriver(t, server.URL()+"&"+endless), newClaim("x", long), newClaim("y", long)
	var told atomic.Bool
	waiter.Notify = func(n driver.Notice) { told.CompareAndSwap(false, n.Grace != nil && n.Grace.Left > time.Minute) }
	enqueue(t, d, released, driver.Holding)
	enqueue(t, d, newClaim("y", long), driver.Holding)
	enqueue(t, d, waiter, driver.Waiting)
	command(t, server.Nodes[0], "flushall")
	if release(t, d, released, 0); !told.Load() {
		t.Error("the waiter has had no notice of the wait")
	}
}
