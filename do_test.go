package baton_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

var errWork = errors.New("out of stock")

func TestDoUnlocksOnPanic(t *testing.T) {
	run(t, func(f *fixture) {
		defer func() {
			if f.queued(0); recover() != "boom" {
				f.Error("the panic was swallowed")
			}
		}()
		_ = f.locker.Do(f.ctx, "a", func(context.Context) error { panic("boom") })
	})
}

func TestDoKeepsTheLockUntilItsFunctionReturns(t *testing.T) {
	run(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		f.is(f.locker.Do(ctx, "a", func(ctx context.Context) error {
			cancel()
			<-ctx.Done()
			time.Sleep(3 * ttl)
			f.ok(baton.Held(ctx, "a").Context().Err())
			f.queued(1)
			return errWork
		}), errWork)
		f.queued(0)
	})
}

func TestDoJoinsALossToItsFunctionsError(t *testing.T) {
	run(t, func(f *fixture) {
		f.is(f.locker.DoAll(f.ctx, []string{"a", "b"}, func(ctx context.Context) error {
			f.store.Lose("a")
			f.is(context.Cause(ctx), baton.ErrLost)
			return errWork
		}), errWork, baton.ErrLost)
		f.queued(0)
	})
}

func TestDoAllInOppositeOrdersDoesNotDeadlock(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Enqueue", slowReply(time.Millisecond))
		var wg sync.WaitGroup
		for _, names := range [][]string{{"a", "b", "a"}, {"b", "a"}} {
			wg.Go(func() {
				err := f.locker.DoAll(f.ctx, names, func(ctx context.Context) error {
					return errors.Join(baton.Held(ctx, "a").Err(), baton.Held(ctx, "b").Err())
				}, baton.Wait(time.Second))
				if err != nil {
					f.Error(err)
				}
			})
		}
		wg.Wait()
		f.queued(0)
	})
}

func TestDoAllHasOneWaitAndRollsBackWithoutMinHold(t *testing.T) {
	run(t, func(f *fixture) {
		a := f.hold(f.rival, "a")
		f.hold(f.rival, "b")
		time.AfterFunc(2*time.Second, func() { _ = a.Unlock(f.ctx) })
		f.is(f.locker.DoAll(f.ctx, []string{"b", "a"}, nil, baton.Wait(3*time.Second), baton.MinHold(time.Hour)), baton.ErrBusy)
		f.at(3 * time.Second)
		f.queued(1)
	})
}

func TestDoAllStopsWaitingWhenAnEarlierNameIsLost(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "b")
		time.AfterFunc(time.Second, func() { f.store.Lose("a") })
		f.is(f.locker.DoAll(f.ctx, []string{"a", "b"}, nil), baton.ErrLost)
		f.queued(1)
	})
}

func TestDoAllChecksEveryNameFirst(t *testing.T) {
	run(t, func(f *fixture) {
		f.is(f.locker.DoAll(f.ctx, []string{"a", "b\xff"}, nil), driver.ErrInvalid)
		if f.is(f.locker.DoAll(f.ctx, nil, nil), driver.ErrInvalid); f.link.count("Enqueue") > 0 {
			f.Error("a claim was made")
		}
	})
}

func TestLeadStandsAgainAfterALossAndThroughAnOutage(t *testing.T) {
	run(t, func(f *fixture) {
		terms := 0
		f.is(f.locker.Lead(f.ctx, "a", func(ctx context.Context) error {
			if terms++; terms == 2 {
				return errWork
			}
			f.store.SetOutage(true)
			time.AfterFunc(time.Hour, func() { f.store.SetOutage(false) })
			<-ctx.Done()
			return ctx.Err()
		}, baton.Wait(0)), errWork)
		f.queued(0)
	})
}

func TestLeadEndsWithItsContextOrAnOuterHold(t *testing.T) {
	run(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		f.is(f.locker.Lead(ctx, "a", func(context.Context) error {
			f.store.Lose("a")
			cancel()
			return nil
		}), context.Canceled, baton.ErrLost)

		outer := context.WithoutCancel(f.hold(f.locker, "b").Context())
		f.is(f.locker.Lead(outer, "b", func(context.Context) error {
			f.store.Lose("b")
			return nil
		}), baton.ErrLost)
	})
}

func TestUnlockInsideDoEndsItsContext(t *testing.T) {
	run(t, func(f *fixture) {
		f.is(f.locker.Do(f.ctx, "x", func(ctx context.Context) error {
			f.ok(baton.Held(ctx, "x").Unlock(ctx))
			return ctx.Err()
		}), context.Canceled)
	})
}

func TestDoAllDoesNotRetryAnOutageAfterItsWait(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Enqueue", func(ctx context.Context, n int, send func() error) error {
			if n > 1 {
				return errNetwork
			}
			return slowReply(150*time.Millisecond)(ctx, n, send)
		})
		err := f.locker.DoAll(f.ctx, []string{"a", "b"}, func(context.Context) error { return nil }, baton.Wait(100*time.Millisecond))
		f.is(err, baton.ErrUnavailable)
		if took := time.Since(f.began); took > 200*time.Millisecond {
			f.Errorf("it took %v", took)
		}
	})
}

func TestLeadKeepsTheErrorOfALeaderThatIsLostWhileItDrains(t *testing.T) {
	run(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		err := f.locker.Lead(ctx, "x", func(context.Context) error {
			cancel()
			f.store.Lose("x")
			return errNetwork
		})
		f.is(err, errNetwork, baton.ErrLost, context.Canceled)
	})
}
