package pool_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/pool"
)

const quota = 10

func (w *world) weighted(c *client, weight int, opts ...baton.Option) *call {
	return w.start(func(ctx context.Context, work func(context.Context) error) error {
		return pool.Weighted(ctx, c.Locker, "q", weight, quota, work, opts...)
	})
}

func TestWeightedNeverPassesTheLimitOrDeadlocks(t *testing.T) {
	seeded(t, 20, func(w *world, r *rand.Rand) {
		var used atomic.Int64
		w.crowd(r, func() caller {
			weight := max(1, r.IntN(quota+4)-3)
			return func(ctx context.Context, l *baton.Locker, work func(context.Context), wait baton.Option) error {
				counted := func(ctx context.Context) error {
					defer used.Add(-int64(weight))
					if n := used.Add(int64(weight)); n > quota {
						w.Errorf("%d places are in use", n)
					}
					work(ctx)
					return nil
				}
				if weight == 1 {
					return l.Do(ctx, "q", counted, baton.Limit(quota), wait)
				}
				return pool.Weighted(ctx, l, "q", weight, quota, counted, wait)
			}
		})
	})
}

func TestWeightedFillsTheQuotaAndNobodyOvertakesAHeavyCaller(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.client()
		four, five, one := w.weighted(c, 4, baton.Wait(0)), w.weighted(c, 5, baton.Wait(0)), w.lock("q", baton.Limit(quota))
		w.wantWorking("yy", four, five)
		heavy := w.weighted(c, quota)
		moment()
		light := w.weighted(c, 1)
		locktest.Must(w, four.stop())
		locktest.Must(w, five.stop())
		w.wantWorking("nn", heavy, light)
		w.unlock(one)
		w.wantWorking("yn", heavy, light)
		locktest.Must(w, heavy.stop())
		w.wantWorking("ny", heavy, light)
	})
}

func TestWeightedGivesUpAndLeavesNoClaim(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.client(baton.Wait(3 * time.Second))
		w.wantWorking("y", w.weighted(c, 7))
		gate := w.lock("q.gate")
		time.AfterFunc(2*time.Second, func() { _ = gate.Unlock(w.Context()) })
		began := time.Now()
		w.wantError(w.weighted(c, 4).wait(), baton.ErrBusy)
		if took := time.Since(began); took.Round(time.Second) != 3*time.Second {
			w.Errorf("a Wait of 3s took %v, with the gate", took)
		}
		w.wantError(w.weighted(c, 4, baton.Wait(0)).wait(), baton.ErrBusy)
		waiting := w.weighted(c, 4)
		w.wantClaims(11)
		w.wantError(waiting.stop(), context.Canceled)
		w.wantClaims(7)
	})
}

func TestAShortWaitIsNotSpentAtTheGate(t *testing.T) {
	inWorld(t, func(w *world) {
		gate := w.lock("q.gate")
		c := w.weighted(w.client(), 4, baton.Wait(time.Millisecond))
		time.Sleep(800 * time.Millisecond)
		w.unlock(gate)
		w.wantWorking("y", c)
		w.wantClaims(4)
	})
}

func TestWeightedWaitersWhoseClaimsLapsedAreAllServed(t *testing.T) {
	seeded(t, 10, func(w *world, r *rand.Rand) {
		holder, c := w.lock("q"), w.client()
		var calls []*call
		for range 3 {
			weight := 6 + r.IntN(5)
			calls = append(calls, w.start(func(ctx context.Context, _ func(context.Context) error) error {
				return pool.Weighted(ctx, c.Locker, "q", weight, quota, func(context.Context) error { return nil })
			}))
		}
		moment()
		c.cut.Store(true)
		time.Sleep(2 * lease)
		c.cut.Store(false)
		time.Sleep(lease)
		w.unlock(holder)
		for _, c := range calls {
			locktest.Must(w, c.wait())
		}
	})
}

func TestTheLossOfOnePlaceEndsTheWork(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range 3 {
			c := w.weighted(w.client(), 3)
			locktest.Must(w, w.store.Release(w.Context(), driver.Release{Name: "q", ID: w.wantClaims(3)[i].ID}))
			w.wantError(c.wait(), baton.ErrLost)
			w.wantClaims(0)
		}
	})
}

func TestMinHoldAndMaxHoldCountFromTheGrantOfAllPlaces(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.weighted(w.client(), 8)
		moment()
		c := w.weighted(w.client(), 4, baton.MaxHold(time.Second), baton.MinHold(time.Minute))
		time.Sleep(2 * time.Minute)
		locktest.Must(w, first.stop())
		w.wantWorking("y", c)
		w.wantError(c.wait(), baton.ErrLost)
		time.Sleep(50 * time.Second)
		w.wantClaims(4)
		time.Sleep(10 * time.Second)
		w.wantClaims(0)
		w.wantError(w.weighted(w.client(), quota, baton.MaxHold(time.Millisecond)).wait(), baton.ErrLost)
	})
}

func TestWeightedReentersAHoldWithEnoughPlaces(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.client().Locker
		take := func(weight int) func(context.Context) error {
			return func(ctx context.Context) error {
				return pool.Weighted(ctx, l, "q", weight, quota, func(context.Context) error { return nil })
			}
		}
		locktest.Must(w, pool.Weighted(w.Context(), l, "q", 6, quota, take(6)))
		locktest.Must(w, pool.Weighted(w.Context(), l, "q", 6, quota, take(1)))
		locktest.Must(w, l.Do(w.Context(), "q", take(quota)))
		w.wantError(pool.Weighted(w.Context(), l, "q", 6, quota, take(7)), baton.ErrInvalid)
		w.wantError(l.Do(w.Context(), "q", take(2), baton.Limit(quota)), baton.ErrInvalid)
		w.wantClaims(0)
	})
}

func TestWeightedTakesTheGreatestWeightOfTheLongestName(t *testing.T) {
	inWorld(t, func(w *world) {
		locktest.Must(w, pool.Weighted(w.Context(), w.client().Locker, "ab"+strings.Repeat("订", 170), pool.MaxWeight, pool.MaxWeight, func(context.Context) error {
			w.wantClaims(pool.MaxWeight)
			return nil
		}))
	})
}
