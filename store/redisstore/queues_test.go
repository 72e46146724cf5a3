package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// lapse leaves a claim in the store as one whose client has died.
func lapse(t *testing.T, d driver.Driver, c driver.Claim) {
	t.Helper()
	release(t, d, c, time.Microsecond)
}

// The conformance suite has no lapses in its model, and they are the hard part
// of a linked queue.
func TestQueueRuleHoldsAmidLapses(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	for seed := range uint64(30) {
		r, name := rand.New(rand.NewPCG(seed, 1)), fmt.Sprint("seed ", seed)
		var live []driver.Claim
		state := func(i int) (st driver.State) {
			var walk queue.Walk
			for _, c := range live[:i+1] {
				st = walk.Next(c.Mode, c.Limit)
			}
			return st
		}
		var mode driver.Mode
		for range 120 {
			switch n, i := r.IntN(10), r.IntN(max(len(live), 1)); {
			case n < 4 || len(live) == 0:
				if r.IntN(4) == 0 {
					mode = driver.Mode(r.IntN(3))
				}
				c := newClaim(name, long)
				if c.Mode, c.Try = mode, r.IntN(5) == 0; mode == driver.Counted {
					c.Limit = 1 + r.IntN(5)
				}
				live = append(live, c)
				want := state(len(live) - 1)
				if c.Try && want == driver.Waiting {
					live, want = live[:len(live)-1], driver.Busy
				}
				enqueue(t, d, c, want)
			case n < 5:
				release(t, d, live[i], 0)
				live = slices.Delete(live, i, i+1)
			case n < 7:
				lapse(t, d, live[i])
				live = slices.Delete(live, i, i+1)
			case n < 8:
				want := 0
				for i := range live {
					if state(i) == driver.Holding {
						want++
					}
				}
				if got := holders(t, d, name); got != want {
					t.Fatalf("%s: %d of the %d holders are listed", name, got, want)
				}
			default:
				c := live[i]
				c.Held = state(i) == driver.Holding && r.IntN(2) == 0
				st, err := d.Renew(t.Context(), c)
				if err != nil || st.State != state(i) || st.State == driver.Waiting && st.Recheck <= 0 {
					t.Fatalf("%s: claim %d of %d is %+v, %v; want %v", name, i, len(live), st, err, state(i))
				}
			}
		}
		for _, c := range live {
			release(t, d, c, 0)
		}
		last := newClaim(name, long)
		enqueue(t, d, last, driver.Holding)
		release(t, d, last, 0)
		if size := server.Size(t); size != 0 {
			t.Fatalf("%s: %d fields are left", name, size)
		}
	}
}

func fill(t *testing.T, d driver.Driver, n int, claim func(i int) driver.Claim) []driver.Claim {
	t.Helper()
	claims := make([]driver.Claim, n)
	inParallel(t, n, func(ctx context.Context, i int) error {
		claims[i] = claim(i)
		_, err := d.Enqueue(ctx, claims[i])
		return err
	})
	return claims
}

func TestHandOffCostsTheSameInALongQueue(t *testing.T) {
	t.Parallel()
	for _, mode := range []driver.Mode{driver.Exclusive, driver.Counted} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			server := redisserver.Start(t)
			d := openDriver(t, server.URL())
			cost := func(waiters int) int {
				name := fmt.Sprint(waiters)
				fill(t, d, waiters, func(int) driver.Claim {
					c := newClaim(name, long)
					if c.Mode = mode; mode == driver.Counted {
						c.Limit = 3
					}
					return c
				})
				entries := list(t, d, name)
				if len(entries) != waiters || !slices.IsSortedFunc(entries, func(a, b driver.Entry) int { return int(a.Token - b.Token) }) {
					t.Fatalf("List has %d of %d claims, or not in order", len(entries), waiters)
				}
				before := calls(t, server.Nodes[0], "hget|hmget|hset|hdel|publish")
				for _, e := range entries[:50] {
					release(t, d, driver.Claim{Name: name, ID: e.ID}, 0)
				}
				return calls(t, server.Nodes[0], "hget|hmget|hset|hdel|publish") - before
			}
			if few, many := cost(100), cost(10_000); many != few {
				t.Errorf("50 hand-offs took %d commands with 100 waiters and %d with 10,000", few, many)
			}
		})
	}
}

func TestMassLapseAndMassGrantAreSplitOverScripts(t *testing.T) {
	t.Parallel()
	const crowd, mostPerScript = 3000, 300
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	holder := newClaim("x", long)
	enqueue(t, d, holder, driver.Holding)
	dead := fill(t, d, crowd, func(int) driver.Claim { return newClaim("x", long) })
	var granted atomic.Int64
	fill(t, d, crowd, func(int) driver.Claim {
		c := newClaim("x", long)
		c.Mode, c.Notify = driver.Shared, func(n driver.Notice) {
			if n.State == driver.Holding {
				granted.Add(1)
			}
		}
		return c
	})
	redisserver.AwaitSubscribers(t, server.Nodes[0], 1)
	end := time.Now().Add(5 * time.Second)
	inParallel(t, crowd, func(ctx context.Context, i int) error {
		return d.Release(ctx, driver.Release{Name: "x", ID: dead[i].ID, After: max(time.Until(end), time.Millisecond)})
	})
	testserver.Eventually(t, "the writers have lapsed", func() bool { return time.Now().After(end) && len(list(t, d, "x")) == 1+crowd })

	work, before := server.Size(t)-2, calls(t, server.Nodes[0], "evalsha")
	release(t, d, holder, 0)
	if scripts := calls(t, server.Nodes[0], "evalsha") - before; scripts < work/mostPerScript {
		t.Errorf("%d claims were dropped or granted in only %d scripts", work, scripts)
	}
	testserver.Eventually(t, "every reader is granted", func() bool { return granted.Load() == crowd })
}

func TestDeadClientsLeaveNothingInAnIdleStore(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	fill(t, d, 200, func(i int) driver.Claim { return newClaim(fmt.Sprint(i/2), time.Second) })
	testserver.Eventually(t, "the claims are swept", func() bool { return server.Size(t) == 0 })
}

func TestDeadClientsAreSweptFromABusyBucket(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	// These keep every bucket from expiring, and each has a dead waiter too.
	living := fill(t, d, 200, func(i int) driver.Claim { return newClaim(fmt.Sprint("live ", i), long) })
	fill(t, d, 200, func(i int) driver.Claim { return newClaim(living[i].Name, time.Second) })
	fill(t, d, 4000, func(i int) driver.Claim { return newClaim(fmt.Sprint("dead ", i), time.Second) })
	testserver.Eventually(t, "only live claims are left", func() bool {
		inParallel(t, len(living), func(ctx context.Context, i int) error {
			if st, err := d.Renew(ctx, living[i]); err != nil || st.State != driver.Holding {
				return fmt.Errorf("a live claim is %v: %w", st.State, err)
			}
			return nil
		})
		time.Sleep(100 * time.Millisecond)
		return server.Size(t) == len(living)
	})
}

func TestAnEmptyBucketKeepsItsCounter(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	locker, client := openLocker(t, server.URL()), redisserver.Client(t, server.Nodes[0])
	held := locktest.Lock(t, locker, "x")
	key := onlyKey(t, client)
	if ttl := client.PTTL(t.Context(), key).Val(); ttl != -1 {
		t.Errorf("a bucket with a claim expires in %v, so it can be evicted", ttl)
	}
	locktest.Unlock(t, held)
	if ttl := client.PTTL(t.Context(), key).Val(); ttl != -1 {
		t.Errorf("an empty bucket expires in %v", ttl)
	}

	// A counter ahead of the clock is what a clock that was set back leaves.
	ahead := held.Token() + (24 * time.Hour).Microseconds()
	setCounter(t, server.Nodes[0], ahead)
	if token := locktest.Lock(t, locker, "x").Token(); token != ahead+1 {
		t.Errorf("token %d came after %d", token, ahead)
	}
}

func TestAFullServerStillReleases(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	locker := openLocker(t, server.URL())
	held := locktest.Lock(t, locker, "x")
	command(t, server.Nodes[0], "config", "set", "maxmemory", "1")
	if _, err := locker.Lock(t.Context(), "y", baton.Wait(time.Second)); !errors.Is(err, baton.ErrUnavailable) {
		t.Errorf("Lock on a full server = %v", err)
	}
	locktest.Unlock(t, held)
	if size := server.Size(t); size != 0 {
		t.Errorf("%d fields are left", size)
	}
}
