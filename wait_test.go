package baton_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

func TestWaitersAreServedInOrderWithoutAskingAgain(t *testing.T) {
	run(t, func(f *fixture) {
		holder := f.hold(f.rival, "a")
		var waiters []<-chan *baton.Lock
		for range 5 {
			waiters = append(waiters, f.later(f.locker, "a"))
			time.Sleep(10 * time.Millisecond)
		}
		for _, w := range waiters {
			f.ok(holder.Unlock(f.ctx))
			next := <-w
			if next.Token() <= holder.Token() {
				f.Fatalf("token %d came after %d", next.Token(), holder.Token())
			}
			holder = next
		}
		if f.at(50 * time.Millisecond); f.link.count("Renew") != 0 {
			f.Error("a waiter asked again although its wake-up granted the lock")
		}
	})
}

func TestBusyNamesTheLockAndItsHolder(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "nightly")
		_, err := f.locker.TryLock(f.ctx, "nightly", baton.Wait(time.Hour))
		if f.is(err, baton.ErrBusy); err.Error() != `baton: lock "nightly": busy, held by rival` {
			f.Error(err)
		}
		f.at(0)
		_, err = f.locker.Lock(f.ctx, "nightly", baton.Wait(time.Minute))
		f.is(err, baton.ErrBusy)
		f.at(time.Minute)
		f.queued(1)

		f.hold(f.rival, "b", baton.Owner("\x1b[2J"))
		if _, err = f.locker.TryLock(f.ctx, "b"); err.Error() != `baton: lock "b": busy, held by "\x1b[2J"` {
			f.Errorf("%q", err)
		}
	})
}

func TestEndOfContextEndsTheWaitButNotTheHold(t *testing.T) {
	run(t, func(f *fixture) {
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		lock, err := f.locker.Lock(ctx, "a")
		f.ok(err)
		_, err = f.locker.Lock(ctx, "a")
		f.is(err, context.DeadlineExceeded)
		f.at(time.Second)
		time.Sleep(10 * ttl)
		f.ok(lock.Err())
		f.ok(lock.Context().Err())
		f.queued(1)
	})
}

func TestOutageIsUnavailableAndNeverBusy(t *testing.T) {
	for name, outage := range map[string]fault{"reset": reset, "silence": swallow, "lost replies": loseReply} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				f.link.on("Enqueue", outage)
				_, err := f.locker.Lock(f.ctx, "a", baton.Wait(2*time.Second))
				f.is(err, baton.ErrUnavailable)
				f.at(2 * time.Second)

				_, err = f.locker.TryLock(f.ctx, "b")
				f.is(err, baton.ErrUnavailable)
				f.at(2*time.Second + ttl)

				ctx, cancel := context.WithTimeout(f.ctx, time.Second)
				defer cancel()
				_, err = f.locker.Lock(ctx, "c")
				f.is(err, baton.ErrUnavailable, context.DeadlineExceeded)
				f.queued(0)
			})
		})
	}
}

func TestOutageThatBeginsDuringAWaitIsUnavailable(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "a")
		f.link.on("Renew", swallow)
		_, err := f.locker.Lock(f.ctx, "a", baton.Wait(5*time.Second))
		f.is(err, baton.ErrUnavailable)
	})
}

func TestTinyWaitStillTakesAFreeLock(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Enqueue", slowReply(20*time.Millisecond))
		f.hold(f.locker, "a", baton.Wait(time.Nanosecond))
		_, err := f.locker.Lock(f.ctx, "a", baton.Wait(time.Nanosecond))
		f.is(err, baton.ErrBusy)
		f.at(40 * time.Millisecond)
	})
}

func TestRefusalIsNotRetried(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Enqueue", func(context.Context, int, func() error) error {
			return fmt.Errorf("%w: wrong password", driver.ErrRefused)
		})
		f.is(f.locker.Lead(f.ctx, "a", nil), driver.ErrRefused)
		f.at(0)
	})
}

func TestLostReplyIsRetriedUnderTheSameID(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Enqueue", once(loseReply))
		_, err := f.locker.TryLock(f.ctx, "a")
		f.ok(err)
		f.queued(1)
	})
}

func TestAbandonedClaimIsRemovedAfterItsRequestReturns(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Enqueue", slowRequest(time.Second))
		ctx, cancel := context.WithTimeout(f.ctx, time.Millisecond)
		defer cancel()
		_, err := f.locker.Lock(ctx, "a")
		f.is(err, context.DeadlineExceeded)
		f.at(time.Millisecond)
		time.Sleep(time.Second)
		f.queued(0)
	})
}

func TestReplyThatOutlivedItsLeaseDoesNotGrant(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Enqueue", once(slowReply(ttl+time.Second)))
		late := f.later(f.locker, "a")
		rival := f.hold(f.rival, "a")
		time.Sleep(ttl)
		if f.queued(2); len(late) > 0 {
			f.Fatal("two holders")
		}
		f.ok(rival.Unlock(f.ctx))
		f.ok((<-late).Err())
	})
}

func TestWakeUpGrantsOnlyWithItsTokenAndAFreshLease(t *testing.T) {
	run(t, func(f *fixture) {
		notify := make(chan func(driver.Notice), 1)
		f.link.claim = func(c *driver.Claim) {
			select {
			case notify <- c.Notify:
			default:
			}
		}
		f.hold(f.rival, "a")
		waiter := f.later(f.locker, "a")
		wake, token := <-notify, f.queued(2)[1].Token

		wake(driver.Notice{State: driver.Holding, Token: token + 1})
		synctest.Wait()
		f.link.on("Renew", reset)
		time.Sleep(ttl / 2)
		wake(driver.Notice{State: driver.Holding, Token: token})
		if synctest.Wait(); len(waiter) > 0 {
			f.Error("the wake-up granted the lock")
		}
	})
}

func TestWaiterWithoutWakeUpsLearnsAtItsRenewal(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.claim = func(c *driver.Claim) { c.Notify = func(driver.Notice) {} }
		holder := f.hold(f.rival, "a")
		waiter := f.later(f.locker, "a")
		f.ok(holder.Unlock(f.ctx))
		<-waiter
		f.at(ttl / 3)
	})
}

func TestWaiterHoldsTheMomentADeadHolderLapses(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Renew", reset)
		f.hold(f.locker, "a", baton.TTL(time.Second))
		f.hold(f.rival, "a", baton.TTL(time.Hour))
		f.at(time.Second)
	})
}

func TestStoreWithoutAQueueIsAskedAgainUnderNewIDs(t *testing.T) {
	run(t, func(f *fixture) {
		ids := map[string]bool{}
		f.link.claim = func(c *driver.Claim) { c.Try, ids[c.ID] = true, true }
		f.link.status = func(st *driver.Status) { st.Recheck = time.Second }
		holder := f.hold(f.rival, "a")
		time.AfterFunc(2500*time.Millisecond, func() { _ = holder.Unlock(f.ctx) })
		f.hold(f.locker, "a")
		if f.at(3 * time.Second); len(ids) != 4 || f.link.count("Release") != 0 {
			f.Errorf("%d IDs and %d releases", len(ids), f.link.count("Release"))
		}
	})
}

func TestTryIsNotBusyBecauseOfAClaimThatItsLockerGaveUp(t *testing.T) {
	for name, giveUp := range map[string]func(*fixture){
		"Wait": func(f *fixture) {
			_, err := f.locker.Lock(f.ctx, "x", baton.Wait(time.Second))
			f.is(err, baton.ErrBusy)
		},
		"context": func(f *fixture) {
			ctx, cancel := context.WithTimeout(f.ctx, time.Second)
			defer cancel()
			_, err := f.locker.Lock(ctx, "x")
			f.is(err, context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				f.link.on("Release", slowRequest(100*time.Millisecond))
				holder := f.hold(f.rival, "x")
				giveUp(f)
				f.ok(holder.Unlock(f.ctx))
				f.hold(f.locker, "x", baton.Wait(0))
			})
		})
	}
}

func TestTryIsNotBusyBecauseOfAReleaseThatItsLockerRetries(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Release", once(reset))
		f.ok(f.hold(f.locker, "x").Unlock(f.ctx))
		f.hold(f.locker, "x", baton.Wait(0))
	})
}

func TestWaitThatBeginsDuringCloseLeavesNoClaim(t *testing.T) {
	run(t, func(f *fixture) {
		_, err := f.locker.Lock(f.ctx, "x", baton.Observe(func(context.Context, baton.Event) { f.ok(f.locker.Close()) }))
		f.is(err, baton.ErrClosed)
		f.queued(0)
	})
}

func TestHoldThatRanOutBeforeLockReturnedHasEnded(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "x", baton.Observe(func(_ context.Context, e baton.Event) {
			if e.Kind == baton.EventGranted {
				time.Sleep(ttl)
			}
		}))
		f.is(context.Cause(lock.Context()), baton.ErrLost)
	})
}

func TestTryIsNotBusyBecauseOfASlowReleaseThatUnlockLeftBehind(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Release", slowRequest(600*time.Millisecond))
		ended, cancel := context.WithCancel(f.ctx)
		cancel()
		f.ok(f.hold(f.locker, "x").Unlock(ended))
		f.hold(f.locker, "x", baton.Wait(0))
	})
}

func TestTryThatIsAbandonedBeforeItAsksDelaysNoOther(t *testing.T) {
	run(t, func(f *fixture) {
		for range 20 {
			ctx, cancel := context.WithCancel(f.ctx)
			if lock, err := f.locker.TryLock(ctx, "x", baton.Observe(func(context.Context, baton.Event) { cancel() })); err == nil {
				f.ok(lock.Unlock(f.ctx))
			}
			f.ok(f.hold(f.locker, "x", baton.Wait(0)).Unlock(f.ctx))
		}
		f.at(0)
	})
}
