package session

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
)

// randomMode keeps to the last mode for long runs, which reach more states.
func randomMode(r *rand.Rand, last driver.Mode) (mode driver.Mode, limit int) {
	if mode = last; r.IntN(12) == 0 {
		mode = driver.Mode(r.IntN(3))
	}
	if mode == driver.Counted {
		limit = 1 + r.IntN(8)
	}
	return mode, limit
}

func TestLongQueuesFollowTheRule(t *testing.T) {
	for seed := range uint64(40) {
		inWorld(t, func(t *testing.T, w *world) {
			r := rand.New(rand.NewPCG(seed, 0))
			pools := []*Pool[*standIn]{w.pool(), w.pool(), w.pool()}[:1+seed%3]
			mode := driver.Mode(r.IntN(3))
			var callers []*caller
			for range 200 {
				if r.IntN(60) >= len(callers) {
					c := w.claim(pools[r.IntN(len(pools))], "job").as(randomMode(r, mode))
					mode, c.Try = c.Mode, r.IntN(8) == 0
					if c.enqueue(driver.Holding, driver.Waiting, driver.Busy).status.State != driver.Busy {
						callers = append(callers, c)
					}
				} else {
					i := r.IntN(len(callers)) * r.IntN(2)
					callers[i].release(nil)
					callers = slices.Delete(callers, i, i+1)
				}
				followHints(callers)
				for i, c := range callers {
					if want := w.state(c.Claim); c.status.State != want {
						t.Fatalf("seed %d: %v at %d is %v, want %v", seed, c, i, c.status.State, want)
					}
				}
			}
		})
	}
}

// Requests and replies overtake each other here, and some are lost.
func TestRacingClaimsAreGrantedOnlyInTurnAndAllAreServed(t *testing.T) {
	for seed := range uint64(12) {
		inWorld(t, func(t *testing.T, w *world) {
			faults := rand.New(rand.NewPCG(seed, 0))
			disturb := func(context.Context, string, string) (err error) {
				var delay time.Duration
				w.with(func() {
					if delay = time.Duration(faults.ExpFloat64() * 1e6); faults.IntN(300) == 0 {
						err = errLost
					}
				})
				time.Sleep(delay)
				return err
			}
			w.hook(disturb, disturb)
			pools := []*Pool[*standIn]{w.pool(), w.pool()}
			var workers sync.WaitGroup
			for i := range uint64(30) {
				workers.Go(func() {
					r := rand.New(rand.NewPCG(seed, 1+i))
					for range 6 {
						w.claim(pools[i%2], "job").as(randomMode(r, driver.Mode(seed%3))).race(r)
					}
				})
			}
			workers.Wait()
			if time.Sleep(ttl); w.size() != 0 {
				t.Errorf("seed %d: %d claims are left", seed, w.size())
			}
		})
	}
}

// race takes a claim through the queue, and asks again only when it is told to.
func (c *caller) race(r *rand.Rand) {
	ctx := c.w.Context()
	for {
		st, err := c.pool.Enqueue(ctx, c.Claim)
		if err != nil {
			continue
		}
		if truth := c.w.state(c.Claim); st.State == driver.Holding && truth != driver.Holding {
			c.w.Errorf("%v was granted, and is %v in the store", c, truth)
		}
		c.w.with(func() {
			for i, n := range c.w.nodes {
				if _, noticed := c.ahead.Load(n.ID); (noticed || n.ID == st.Ahead) && i+1 < len(c.w.nodes) && c.w.nodes[i+1].ID != c.ID {
					c.w.Errorf("claim %s is not directly ahead of %v", n.ID, c)
				}
			}
		})
		if st.State != driver.Waiting || r.IntN(15) == 0 {
			break
		}
		select {
		case <-c.hints:
		case <-time.After(ttl * 9 / 10):
			c.w.Errorf("%v was not woken", c)
		}
	}
	time.Sleep(time.Duration(r.IntN(3)) * time.Millisecond)
	_ = c.pool.Release(ctx, driver.Release{Name: c.Name, ID: c.ID}) // the pool goes on after a failure
}

// line queues n claims on eight clients in turn.
func (w *world) line(n int, mode driver.Mode, limit int) (callers []*caller) {
	var pools []*Pool[*standIn]
	for range 8 {
		pools = append(pools, w.pool())
	}
	for i := range n {
		callers = append(callers, w.claim(pools[i%8], "job").as(mode, limit).enqueue(driver.Holding, driver.Waiting))
	}
	followHints(callers)
	return callers
}

func TestTenTimesTheQueueIsNoMoreReadingForEachHandOff(t *testing.T) {
	var perHandOff []int
	for _, n := range []int{40, 400} {
		inWorld(t, func(t *testing.T, w *world) {
			callers := w.line(n, driver.Exclusive, 0)
			for range 2 * n {
				first := callers[0]
				first.release(nil)
				callers = append(callers[1:], w.claim(first.pool, "job").enqueue(driver.Waiting))
				if followHints(callers); !callers[0].Held {
					t.Fatal("the next was not served")
				}
			}
			w.with(func() { perHandOff = append(perHandOff, w.read/(2*n)) })
		})
	}
	if perHandOff[1] > perHandOff[0]*3/2 {
		t.Errorf("nodes read for each hand-off: %v", perHandOff)
	}
}

func TestARenewalDoesNotReadTheQueue(t *testing.T) {
	for mode, limit := range map[driver.Mode]int{driver.Exclusive: 0, driver.Shared: 0, driver.Counted: 60} {
		inWorld(t, func(t *testing.T, w *world) {
			callers := w.line(100, mode, limit)
			w.with(func() { w.read = 0 })
			for _, c := range callers {
				c.renew(c.status.State)
			}
			if w.read > len(callers)+8 {
				t.Errorf("%d %s claims read %d nodes", len(callers), mode, w.read)
			}
		})
	}
}

func TestAReleaseOfASemaphoreWakesOneWaiterOfEachClientAtMost(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		callers := w.line(100, driver.Counted, 50)
		callers[49].release(nil)
		if woken := followHints(callers); woken > 8 || !callers[50].Held {
			t.Errorf("%d waiters were woken, and the first is %v", woken, callers[50].status.State)
		}
	})
}

func TestOwnWaitersLearnWhichClaimIsDirectlyAhead(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		callers := []*caller{w.claim(p, "job").enqueue(driver.Holding)}
		for range 40 {
			callers = append(callers, w.claim(p, "job").enqueue(driver.Waiting))
		}
		if ahead := callers[2].status.Ahead; ahead != callers[1].ID {
			t.Errorf("in a short queue, Ahead is %q", ahead)
		}
		stranger := w.claim(w.pool(), "job").enqueue(driver.Waiting)
		last := w.claim(p, "job").enqueue(driver.Waiting)
		callers[30].release(nil)
		callers = slices.Delete(callers, 30, 31)
		asked := 0
		for i, c := range callers {
			if i > 0 && !c.follows(callers[i-1]) {
				c.renew(driver.Holding)
				asked++
			}
			c.release(nil)
		}
		if followHints([]*caller{stranger, last}); asked > 1 || !stranger.Held || last.Held || last.follows(callers[len(callers)-1]) {
			t.Errorf("%d waiters had to ask; the stranger is %v, and the last %v", asked, stranger.status.State, last.status.State)
		}
	})
}

func TestTheRenewalOfAHandedOffHoldAsksTheStore(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for heirToo, want := range map[bool]driver.State{false: driver.Holding, true: driver.Gone} {
			p, name := w.pool(), fmt.Sprint(heirToo)
			holder, heir := w.claim(p, name).enqueue(driver.Holding), w.claim(p, name).enqueue(driver.Waiting)
			if w.breakClaim(holder.ID); heirToo {
				w.breakClaim(heir.ID)
			}
			holder.release(driver.ErrGone)
			heir.Held = true
			heir.renew(want)
		}
	})
}

func TestABrokenClaimIsNotGrantedAndBlocksNobody(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		holder := w.claim(p, "job").enqueue(driver.Holding)
		broken, last := w.claim(p, "job").enqueue(driver.Waiting), w.claim(p, "job").enqueue(driver.Waiting)
		w.breakClaim(broken.ID)
		w.breakClaim(holder.ID)
		time.Sleep(ownWatchDelay)
		if synctest.Wait(); !holder.lost.Load() {
			t.Error("the holder was not told")
		}
		if followHints([]*caller{broken, last}); broken.status.State != driver.Gone || !last.Held {
			t.Errorf("the broken waiter is %v, and the next %v", broken.status.State, last.status.State)
		}
	})
}
