package baton_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/holds"
)

func TestShutdownEndsWaitsAndLetsHoldsFinish(t *testing.T) {
	run(t, func(f *fixture) {
		held, other := f.hold(f.locker, "a"), f.hold(f.rival, "b")
		waits, stopped := make(chan error, 1), make(chan error, 1)
		go func() { waits <- f.locker.Do(f.ctx, "b", nil) }()
		synctest.Wait()
		go func() { stopped <- f.locker.Shutdown(f.ctx) }()
		f.is(<-waits, baton.ErrClosed)
		_, err := f.locker.Lock(f.ctx, "c")
		f.is(err, baton.ErrClosed)

		time.AfterFunc(time.Minute, func() { _ = other.Unlock(f.ctx) })
		f.ok(f.locker.Do(held.Context(), "b", func(context.Context) error { return nil }))
		f.ok(held.Unlock(f.ctx))
		f.ok(<-stopped)
		f.between(time.Minute, time.Minute+time.Second)
		f.queued(0)
	})
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	run(t, func(f *fixture) {
		held := f.hold(f.locker, "a")
		ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
		defer cancel()
		f.is(f.locker.Shutdown(ctx), context.DeadlineExceeded)
		f.is(held.Err(), baton.ErrClosed)
		f.at(time.Minute)
	})
}

func TestAWaitEndsAtTheLimitOfItsContextButAFreeLockIsStillTaken(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "busy")
		ctx, lift := holds.LimitWaits(f.ctx, time.Now().Add(time.Second))
		f.is(f.locker.Do(ctx, "busy", nil), baton.ErrBusy)
		f.at(time.Second)
		f.ok(f.locker.Do(ctx, "free", func(context.Context) error { return nil }))
		lift()
		_, err := f.locker.Lock(ctx, "busy", baton.Wait(time.Minute))
		f.is(err, baton.ErrBusy)
		f.at(time.Minute + time.Second)
	})
}
