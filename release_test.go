package baton_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton"
)

func TestALossThatOnlyTheReleaseRevealsIsReported(t *testing.T) {
	run(t, func(f *fixture) {
		var kinds []baton.EventKind
		lock := f.hold(f.locker, "x", baton.Observe(func(_ context.Context, e baton.Event) { kinds = append(kinds, e.Kind) }))
		f.evict("x")
		f.is(lock.Unlock(f.ctx), baton.ErrLost)
		f.is(lock.Unlock(f.ctx), baton.ErrLost)
		f.is(lock.Err(), baton.ErrLost)
		if !slices.Equal(kinds, []baton.EventKind{baton.EventAsked, baton.EventGranted, baton.EventLost}) {
			f.Errorf("the events were %v", kinds)
		}
		f.is(f.locker.Do(f.ctx, "x", func(context.Context) error { f.evict("x"); return nil }), baton.ErrLost)
	})
}

func TestAReleaseThatIsSentAgainIsNoLoss(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "x")
		f.link.on("Release", once(loseReply))
		f.ok(lock.Unlock(f.ctx))
		time.Sleep(time.Second)
		if f.ok(lock.Unlock(f.ctx)); f.link.count("Release") != 2 {
			f.Errorf("%d releases", f.link.count("Release"))
		}
	})
}

func TestOutagesAndLossesKeepTheirCause(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "x")
		f.link.on("Enqueue", reset)
		f.link.on("Renew", reset)
		_, err := f.locker.TryLock(f.ctx, "y")
		if !errors.Is(err, errNetwork) || !errors.Is(lock.Err(), errNetwork) {
			f.Errorf("the outage is %v, and the loss %v", err, lock.Err())
		}
	})
}

func TestASlowReleaseRevealsALossAfterTheContextHasEnded(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Release", slowReply(2*time.Second))
		ctx, cancel := context.WithCancel(f.ctx)
		f.is(f.locker.Do(ctx, "x", func(context.Context) error {
			f.evict("x")
			cancel()
			return nil
		}), baton.ErrLost)
	})
}

func TestMinHoldOutlivesAHolderThatDies(t *testing.T) {
	for name, lock := range map[string]func(*fixture){
		"direct":     func(f *fixture) { f.hold(f.locker, "x", baton.MinHold(time.Hour)) },
		"renewed":    func(f *fixture) { f.hold(f.locker, "x", baton.MinHold(time.Hour)); time.Sleep(time.Minute) },
		"re-entered": func(f *fixture) { f.inside(f.hold(f.locker, "x"), "x", baton.MinHold(time.Hour)) },
		"detached":   func(f *fixture) { f.detach(f.hold(f.locker, "x", baton.MinHold(time.Hour))) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				lock(f)
				f.link.on("Renew", reset)
				f.hold(f.rival, "x")
				f.between(time.Hour, time.Hour+time.Millisecond)
			})
		})
	}
}

func TestWorkDoesNotBeginBeforeItsMinHoldIsStored(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Renew", reset)
		_, err := f.locker.Lock(f.ctx, "x", baton.MinHold(time.Hour))
		f.is(err, baton.ErrUnavailable)
		f.queued(0)
	})
}
