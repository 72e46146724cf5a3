package baton_test

import (
	"context"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

func (f *fixture) inside(outer *baton.Lock, name string, opts ...baton.Option) *baton.Lock {
	f.Helper()
	lock, err := f.locker.TryLock(outer.Context(), name, opts...)
	f.ok(err)
	return lock
}

func TestReentrySharesTheClaimUntilTheLastUnlock(t *testing.T) {
	run(t, func(f *fixture) {
		outer := f.hold(f.locker, "a")
		between := f.inside(outer, "b")
		inner := f.inside(between, "a", baton.Shared())
		if inner.Token() != outer.Token() || !inner.Exclusive() || baton.Held(inner.Context(), "a") != inner {
			f.Error("the inner lock is not the outer hold")
		}
		f.ok(outer.Unlock(f.ctx))
		f.ok(outer.Unlock(f.ctx))
		f.ok(between.Unlock(f.ctx))
		f.ok(inner.Context().Err())
		f.queued(1)
		f.ok(inner.Unlock(f.ctx))
		f.queued(0)
	})
}

func TestOnlyTheContextAndTheSameLockerReenter(t *testing.T) {
	run(t, func(f *fixture) {
		ctx := f.hold(f.locker, "a").Context()
		_, err := f.locker.TryLock(baton.Disown(ctx), "a")
		f.is(err, baton.ErrBusy)
		_, err = f.rival.TryLock(ctx, "a")
		f.is(err, baton.ErrBusy)
		if baton.Held(baton.Disown(ctx), "a") != nil || baton.Held(ctx, "b") != nil {
			f.Error("Held found a hold that the context does not carry")
		}
	})
}

func TestAnotherModeInsideASharedOrCountedHoldIsAnError(t *testing.T) {
	run(t, func(f *fixture) {
		for name, modes := range map[string][2]baton.Option{"a": {baton.Shared(), baton.Limit(2)}, "b": {baton.Limit(2), baton.Shared()}} {
			outer := f.hold(f.locker, name, modes[0])
			f.inside(outer, name, modes[0])
			for _, other := range []baton.Option{modes[1], nil} {
				_, err := f.locker.Lock(outer.Context(), name, other)
				f.is(err, driver.ErrInvalid)
			}
		}
	})
}

func TestLostHoldGivesErrLostAndAnUnlockedOneCountsForNothing(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		detached := context.WithoutCancel(lock.Context())
		f.store.Lose("a")
		_, err := f.locker.Lock(lock.Context(), "a")
		f.is(err, baton.ErrLost, context.Canceled)
		_, err = f.locker.Lock(detached, "a")
		f.is(err, baton.ErrLost)
		f.is(f.locker.Do(detached, "b", nil), baton.ErrLost)

		f.is(lock.Unlock(f.ctx), baton.ErrLost)
		again, err := f.locker.Lock(detached, "a")
		if f.ok(err); again.Token() == lock.Token() || baton.Held(detached, "a") != nil || again.Context().Err() != nil {
			f.Error("an unlocked hold still counts")
		}
	})
}

func TestLossEndsEveryContextTakenUnderTheHold(t *testing.T) {
	run(t, func(f *fixture) {
		type key struct{}
		outer, err := f.locker.Lock(context.WithValue(f.ctx, key{}, 1), "a")
		f.ok(err)
		between := f.inside(outer, "b")
		inner := f.inside(between, "c")
		f.ok(between.Unlock(f.ctx))
		f.store.Lose("a")
		if f.is(context.Cause(inner.Context()), baton.ErrLost); inner.Context().Value(key{}) != 1 {
			f.Error("the context lost its values")
		}
		f.ok(inner.Unlock(f.ctx)) // its own hold was good
	})
}

func TestInnerMinHoldCounts(t *testing.T) {
	run(t, func(f *fixture) {
		outer := f.hold(f.locker, "x")
		f.ok(f.locker.Do(outer.Context(), "x", func(context.Context) error { return nil }, baton.MinHold(time.Hour)))
		f.ok(outer.Unlock(f.ctx))
		_, err := f.rival.Lock(f.ctx, "x", baton.Wait(59*time.Minute))
		f.is(err, baton.ErrBusy)
	})
}
