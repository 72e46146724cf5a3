package redisstore_test

import (
	"context"
	"fmt"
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

// A meter counts a client's round trips, but for the handshakes of new connections,
// and the look at the server that follows a reply which a busy machine has delayed.
type meter struct {
	atomic.Int64
	last atomic.Pointer[time.Time]
}

func (m *meter) count(first redis.Cmder) {
	name, last := first.Name(), m.last.Swap(new(time.Now()))
	late := name == "get" && last != nil && time.Since(*last) > 40*time.Millisecond
	if name != "hello" && name != "client" && !late {
		m.Add(1)
	}
}

func (m *meter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *meter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		m.count(cmd)
		return next(ctx, cmd)
	}
}

func (m *meter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		m.count(cmds[0])
		return next(ctx, cmds)
	}
}

func metered(t *testing.T, server *testserver.Store) (*redisstore.Store, *meter) {
	client, m := redisserver.Client(t, server.Nodes[0]), new(meter)
	client.AddHook(m)
	store := redisstore.New(client, redisstore.RestartGrace(0))
	t.Cleanup(func() { _ = store.Close() })
	return store, m
}

func TestLockAndUnlockCostTwoRoundTrips(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *testserver.Store{
		"Alone":       func(t *testing.T) *testserver.Store { return redisserver.Start(t) },
		"WithReplica": withReplica,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			store, trips := metered(t, server)
			locker := newLocker(t, store)
			locktest.Unlock(t, locktest.Lock(t, locker, "x")) // loads the script, and makes the name's hash
			trips.Store(0)
			before := calls(t, server.Nodes[0], "subscribe|publish")
			for range 10 {
				locktest.Unlock(t, locktest.Lock(t, locker, "x"))
			}
			if n := trips.Load(); n != 20 {
				t.Errorf("10 cycles took %d round trips", n)
			}
			if n := calls(t, server.Nodes[0], "subscribe|publish") - before; n != 0 {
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
			server := redisserver.Start(t)
			other := openLocker(t, server.URL())
			store, trips := metered(t, server)
			locker := newLocker(t, store)

			// A client's first waiter subscribes, and then asks once more.
			held := locktest.Lock(t, other, "x")
			first := locktest.QueueUp(t, locker, "x")
			testserver.Eventually(t, "the waiter has asked again", func() bool { return trips.Load() == 2 })
			locktest.Unlock(t, held)
			locktest.Unlock(t, first.Await(t))

			held = locktest.Lock(t, other, "x")
			trips.Store(0)
			w := locktest.QueueUp(t, locker, "x", opts...)
			time.Sleep(time.Second) // time for any polling to show
			locktest.Unlock(t, held)
			locktest.Unlock(t, w.Await(t))
			if n := trips.Load(); n != 2 {
				t.Errorf("queueing, waiting, the grant and the release took %d round trips", n)
			}
		})
	}
}

func TestPendingRenewalsShareARequest(t *testing.T) {
	t.Parallel()
	const holds = 5000
	store, trips := metered(t, redisserver.Start(t))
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
	if all, err := store.List(locktest.Context(t), driver.Query{}); err != nil || len(all) != holds {
		t.Errorf("List has %d of %d claims: %v", len(all), holds, err)
	}
}

func TestCallsEndAtTheirDeadlineWhateverTheClient(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addrs[0], ReadTimeout: -1}) // never times out
	defer func() { _ = client.Close() }()
	store := redisstore.New(client, redisstore.RestartGrace(0))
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
	for _, query := range []string{"&replicas=0", "&replicas=1", "&replicas=1&layout=plain"} {
		d, c := openDriver(t, server.URL()+query), newClaim("x", long)
		flush := func() { command(t, server.Nodes[0], "script", "flush") }
		flush()
		token := enqueue(t, d, c, driver.Holding).Token
		flush()
		if st, err := d.Renew(locktest.Context(t), c); err != nil || st.State != driver.Holding || st.Token != token {
			t.Errorf("%s: Renew = %+v, %v", query, st, err)
		}
		flush()
		release(t, d, c, 0)
		if entries := list(t, d, "x"); len(entries) != 0 {
			t.Errorf("%s: List = %+v", query, entries)
		}
	}
}
