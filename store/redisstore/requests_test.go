package redisstore_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
	"github.com/baton/baton/store/redisstore"
)

// A meter counts a client's round trips, but for the handshakes of new connections.
type meter struct{ atomic.Int64 }

func (m *meter) count(first redis.Cmder) {
	if name := first.Name(); name != "hello" && name != "client" {
		m.Add(1)
	}
}

func (m *meter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *meter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer m.count(cmd)
		return next(ctx, cmd)
	}
}

func (m *meter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer m.count(cmds[0])
		return next(ctx, cmds)
	}
}

func metered(t *testing.T, server *testserver.Store) (*redisstore.Store, *meter) {
	client, m := testserver.RedisClient(t, server.Nodes[0]), new(meter)
	client.AddHook(m)
	store := redisstore.New(client)
	t.Cleanup(func() { _ = store.Close() })
	return store, m
}

func awaitSubscribers(t *testing.T, node *testserver.Process, n int) {
	t.Helper()
	testserver.Eventually(t, "the clients have subscribed", func() bool {
		return strings.Count(command(t, node, "pubsub", "channels", "baton:*"), "baton:") == n
	})
}

func TestLockAndUnlockCostTwoRoundTrips(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *testserver.Store{
		"Alone":       func(t *testing.T) *testserver.Store { return testserver.Redis(t) },
		"WithReplica": withReplica,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			store, trips := metered(t, server)
			locker := newLocker(t, store)
			unlock(t, lock(t, locker, "loads the script"))
			trips.Store(0)
			for range 10 {
				unlock(t, lock(t, locker, "x"))
			}
			if n := trips.Load(); n != 20 {
				t.Errorf("10 cycles took %d round trips", n)
			}
			if n := calls(t, server.Nodes[0], "subscribe|publish"); n != 0 {
				t.Errorf("%d pub/sub commands with no contention", n)
			}
		})
	}
}

func TestAWaiterCostsNothingBeyondItsRenewals(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]baton.Option{"Exclusive": nil, "Shared": {baton.Shared()}, "Counted": {baton.Limit(2)}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			other := openLocker(t, server.URL())
			store, trips := metered(t, server)
			locker := newLocker(t, store)

			// A client's first waiter subscribes, and then asks once more.
			held := lock(t, other, "x")
			first := queueUp(t, locker, "x")
			testserver.Eventually(t, "the waiter has asked again", func() bool { return trips.Load() == 2 })
			unlock(t, held)
			unlock(t, first.await(t))

			held = lock(t, other, "x")
			trips.Store(0)
			w := queueUp(t, locker, "x", opts...)
			time.Sleep(time.Second) // time for any polling to show
			unlock(t, held)
			unlock(t, w.await(t))
			if n := trips.Load(); n != 2 {
				t.Errorf("queueing, waiting, the grant and the release took %d round trips", n)
			}
		})
	}
}

func TestPendingRenewalsShareARequest(t *testing.T) {
	t.Parallel()
	const holds = 5000
	store, trips := metered(t, testserver.Redis(t))
	claims := fill(t, store, holds, func(i int) driver.Claim { return newClaim(fmt.Sprint(i), long) })
	trips.Store(0)
	inParallel(t, holds, func(ctx context.Context, i int) error {
		if st, err := store.Renew(ctx, claims[i]); err != nil || st.State != driver.Holding {
			return fmt.Errorf("a held claim is %v: %w", st.State, err)
		}
		return nil
	})
	if n := trips.Load(); n > holds/10 {
		t.Errorf("%d renewals took %d round trips", holds, n)
	}
	if all, err := store.List(bounded(t), driver.Query{}); err != nil || len(all) != holds {
		t.Errorf("List has %d of %d claims: %v", len(all), holds, err)
	}
}

func TestWaitersAskAgainAfterALostSubscription(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	link := testserver.NewLink(t, server)
	held := lock(t, openLocker(t, server.URL()), "x")
	w := queueUp(t, openLocker(t, link.URL()), "x")
	awaitSubscribers(t, server.Nodes[0], 1)
	link.Refuse()
	awaitSubscribers(t, server.Nodes[0], 0)
	unlock(t, held)
	link.Heal()
	w.await(t)
}

func TestASilentSubscriptionIsReplaced(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	link := testserver.NewLink(t, server)
	lock(t, openLocker(t, server.URL()), "x")
	enqueue(t, openDriver(t, link.URL()), newClaim("x", long), driver.Waiting)
	awaitSubscribers(t, server.Nodes[0], 1)
	link.DropReplies()
	awaitSubscribers(t, server.Nodes[0], 0)
	link.Heal()
	awaitSubscribers(t, server.Nodes[0], 1)
}

func TestCallsEndAtTheirDeadlineWhateverTheClient(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addrs[0], ReadTimeout: -1}) // never times out
	defer func() { _ = client.Close() }()
	store := redisstore.New(client)
	enqueue(t, store, newClaim("x", long), driver.Holding)
	server.Nodes[0].Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := store.Enqueue(ctx, newClaim("y", long)); err == nil {
		t.Error("a paused server answered")
	}
}

func TestFlushedScriptsAreSentAgain(t *testing.T) {
	t.Parallel()
	server := withReplica(t) // so that the script goes in a pipeline with WAIT
	for _, query := range []string{"?replicas=0", "?replicas=1", "?replicas=1&layout=plain"} {
		d, c := openDriver(t, server.URL()+query), newClaim("x", long)
		flush := func() { command(t, server.Nodes[0], "script", "flush") }
		flush()
		token := enqueue(t, d, c, driver.Holding).Token
		flush()
		if st, err := d.Renew(bounded(t), c); err != nil || st.State != driver.Holding || st.Token != token {
			t.Errorf("%s: Renew = %+v, %v", query, st, err)
		}
		flush()
		release(t, d, c, 0)
		if entries := list(t, d, "x"); len(entries) != 0 {
			t.Errorf("%s: List = %+v", query, entries)
		}
	}
}
