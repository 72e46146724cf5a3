package pool_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/pool"
)

func (w *world) any(c *client, names []string, opts ...baton.Option) *call {
	return w.start(func(ctx context.Context, work func(context.Context) error) error {
		return pool.Any(ctx, c.Locker, names, func(ctx context.Context, _ string) error { return work(ctx) }, opts...)
	})
}

func TestAnyFindsTheOnlyFreeName(t *testing.T) {
	seeded(t, 10, func(w *world, r *rand.Rand) {
		names := numbered(2 + r.IntN(30))
		free := names[r.IntN(len(names))]
		for _, name := range names {
			if name != free {
				w.lock(name)
			}
		}
		for _, wait := range []time.Duration{0, time.Nanosecond, time.Hour} {
			began := time.Now()
			locktest.Must(w, pool.Any(w.Context(), w.client().Locker, names, func(ctx context.Context, name string) error {
				if took := time.Since(began); name != free || took > 100*time.Millisecond || baton.Held(ctx, name).Err() != nil {
					w.Errorf("got %s after %v, want %s", name, took, free)
				}
				w.wantClaims(len(names))
				return nil
			}, baton.Wait(wait)))
		}
	})
}

func TestAnyServesCallersInOrderAsNamesComeFree(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b, c := w.lock("0"), w.lock("1"), w.client()
		first := w.any(c, numbered(2))
		moment()
		second := w.any(c, numbered(2))
		w.wantWorking("nn", first, second)
		w.unlock(b)
		w.wantWorking("yn", first, second)
		w.unlock(a)
		w.wantWorking("yy", first, second)
		w.wantClaims(2)
	})
}

func TestAnySpreadsItsCallersAndCostsOneClaimInAFreePool(t *testing.T) {
	inWorld(t, func(w *world) {
		l, got := w.client().Locker, map[string]bool{}
		for range 200 {
			locktest.Must(w, pool.Any(w.Context(), l, numbered(4), func(_ context.Context, name string) error {
				got[name] = true
				return nil
			}))
		}
		if len(got) != 4 || w.requests.Load() != 400 {
			w.Errorf("200 calls got %v with %d requests", got, w.requests.Load())
		}
	})
}

func TestAnyGivesUpAndLeavesNoClaim(t *testing.T) {
	inWorld(t, func(w *world) {
		names, c := numbered(5), w.client(baton.Wait(3*time.Second))
		for _, name := range names {
			w.lock(name)
		}
		began := time.Now()
		err := w.any(c, names).wait()
		if _, ok := errors.AsType[*baton.BusyError](err); !ok || time.Since(began).Round(time.Second) != 3*time.Second {
			w.Errorf("got %v after %v", err, time.Since(began))
		}
		w.wantError(w.any(c, names, baton.Wait(0)).wait(), baton.ErrBusy)
		waiting := w.any(c, append(names, names...)) // a name that is given twice counts once
		w.wantClaims(10)
		w.wantError(waiting.stop(), context.Canceled)
		w.wantClaims(5)
		c.cut.Store(true)
		w.wantError(w.any(c, names).wait(), baton.ErrUnavailable)
	})
}

func TestAnyEndsItsWorkOnALoss(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.any(w.client(), numbered(3))
		w.store.Lose(w.wantClaims(1)[0].Name)
		w.wantError(c.wait(), baton.ErrLost)
	})
}

func TestAnyKeepsOnlyTheNameThatItUsedForAMinHold(t *testing.T) {
	seeded(t, 10, func(w *world, _ *rand.Rand) {
		for _, name := range numbered(4) {
			w.lock(name)
		}
		c := w.any(w.client(), numbered(8), baton.MinHold(time.Minute))
		w.wantWorking("y", c)
		locktest.Must(w, c.stop())
		time.Sleep(50 * time.Second)
		w.wantClaims(5)
	})
}

func TestAnyReentersUnlessDisowned(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.client().Locker
		get := func(ctx context.Context) (got string) {
			locktest.Must(w, pool.Any(ctx, l, numbered(2), func(_ context.Context, name string) error {
				got = name
				return nil
			}))
			return got
		}
		locktest.Must(w, pool.Any(w.Context(), l, numbered(2), func(ctx context.Context, name string) error {
			if same, other := get(ctx), get(baton.Disown(ctx)); same != name || other == name {
				w.Errorf("inside %s, got %s and then %s", name, same, other)
			}
			return nil
		}))
	})
}

func TestAnyNeverGivesANameToTwo(t *testing.T) {
	seeded(t, 20, func(w *world, r *rand.Rand) {
		var inUse sync.Map
		w.crowd(r, func() caller {
			names := numbered(1 + r.IntN(5))
			return func(ctx context.Context, l *baton.Locker, work func(context.Context), wait baton.Option) error {
				return pool.Any(ctx, l, names, func(ctx context.Context, name string) error {
					if _, taken := inUse.LoadOrStore(name, true); taken {
						w.Errorf("%s has two users", name)
					}
					defer inUse.Delete(name)
					work(ctx)
					return nil
				}, wait)
			}
		})
	})
}
