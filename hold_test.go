package baton_test

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

// lostAt waits for the end of a hold, which must be a loss at that time.
func (f *fixture) lostAt(lock *baton.Lock, want time.Duration) {
	f.Helper()
	<-lock.Context().Done()
	f.at(want)
	f.is(context.Cause(lock.Context()), baton.ErrLost)
	f.is(lock.Err(), baton.ErrLost)
}

func TestHoldIsRenewedEveryThirdOfItsLease(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		time.Sleep(10*ttl + time.Second)
		if f.ok(lock.Err()); f.link.count("Renew") != 30 {
			f.Errorf("%d renewals in ten leases", f.link.count("Renew"))
		}
	})
}

func TestHolderIsToldAMarginBeforeItsLeaseEndsCountedFromTheRequest(t *testing.T) {
	for name, outage := range map[string]fault{"reset": reset, "silence": swallow, "deaf driver": slowRequest(3 * ttl)} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				f.link.on("Enqueue", slowReply(time.Second))
				f.link.on("Renew", outage)
				f.lostAt(f.hold(f.locker, "a"), ttl-ttl/5)
				f.hold(f.rival, "a")
				f.at(ttl)
			})
		})
	}
}

func TestRenewalCountsFromItsRequestToo(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Renew", func(ctx context.Context, n int, send func() error) error {
			if n > 1 {
				return errNetwork
			}
			return slowReply(time.Second)(ctx, n, send)
		})
		f.lostAt(f.hold(f.locker, "a", baton.Margin(3*time.Second)), ttl/3+ttl-3*time.Second)
	})
}

func TestHolderBelievesOnlyTheLeaseThatTheStoreGave(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.status = func(st *driver.Status) { st.Lease = 5 * time.Second }
		f.link.on("Renew", reset)
		f.lostAt(f.hold(f.locker, "a"), 4*time.Second)
		_, err := f.locker.Lock(f.ctx, "b", baton.Margin(3*time.Second))
		f.is(err, driver.ErrInvalid)
		f.queued(1)
	})
}

func TestHoldOutlivesOneBadRenewal(t *testing.T) {
	for name, bad := range map[string]fault{"reset": reset, "silence": swallow, "late reply": slowReply(2 * ttl)} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				f.link.on("Renew", once(bad))
				lock := f.hold(f.locker, "a")
				time.Sleep(5 * ttl)
				f.ok(lock.Unlock(f.ctx))
			})
		})
	}
}

func TestLateReplyDoesNotReviveALostHold(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Renew", slowReply(5*time.Second))
		lock := f.hold(f.locker, "a")
		f.lostAt(lock, ttl-ttl/5)
		time.Sleep(2 * ttl)
		f.is(lock.Err(), baton.ErrLost)
		f.queued(0)
	})
}

func TestHolderWhoseClaimCameBackWithAnotherTokenIsLost(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.status = func(st *driver.Status) { st.Token += int64(f.link.count("Renew")) }
		f.lostAt(f.hold(f.locker, "a"), ttl/3)
	})
}

func TestEvictedHolderLearnsAtItsNextRenewal(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		f.hold(f.locker, "ab")
		next := f.later(f.rival, "a")
		f.later(f.rival, "a")
		f.evict("a")
		f.ok((<-next).Err())
		f.lostAt(lock, ttl/3)
		f.is(lock.Unlock(f.ctx), baton.ErrLost)
		f.queued(3)
		f.ok(f.rival.Break(f.ctx, "free"))
	})
}

func TestMaxHoldEndsTheHoldButLeavesTheMargin(t *testing.T) {
	run(t, func(f *fixture) {
		f.lostAt(f.hold(f.locker, "a", baton.MaxHold(time.Minute+time.Second)), time.Minute+time.Second)
		f.hold(f.rival, "a")
		if waited := time.Since(f.began) - time.Minute - time.Second; waited < ttl/5 || waited > ttl {
			f.Errorf("the next holder came %v after the loss", waited)
		}
	})
}

func TestMinHoldCountsFromTheGrantAndOutlastsClose(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Release", once(reset))
		lock := f.hold(f.locker, "a", baton.MinHold(time.Minute))
		time.Sleep(time.Second)
		f.ok(lock.Unlock(f.ctx))
		f.ok(f.locker.Close())
		f.hold(f.rival, "a")
		if late := time.Since(f.began) - time.Minute; late < 0 || late > time.Millisecond {
			f.Errorf("the name was free %v late", late)
		}
	})
}

func TestUnlockReleasesOnACancelledContextAndIsHarmlessTwice(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Release", slowRequest(time.Millisecond))
		lock := f.hold(f.locker, "a")
		ctx, cancel := context.WithCancel(f.ctx)
		cancel()
		f.ok(lock.Unlock(ctx))
		_, err := f.rival.TryLock(f.ctx, "a")
		f.ok(err)
		f.ok(lock.Unlock(ctx))
		f.is(context.Cause(lock.Context()), context.Canceled)
		if f.queued(1); lock.Err() == nil || f.link.count("Release") != 1 {
			f.Errorf("Err is %v after %d releases", lock.Err(), f.link.count("Release"))
		}
	})
}

func TestReleaseIsRetriedUntilTheClaimMustHaveLapsed(t *testing.T) {
	run(t, func(f *fixture) {
		a, b := f.hold(f.locker, "a"), f.hold(f.locker, "b")
		f.link.on("Release", reset)
		f.ok(a.Unlock(f.ctx))
		time.Sleep(2 * time.Second)
		f.link.on("Release", nil)
		time.Sleep(time.Second / 3)
		f.queued(1)

		f.link.on("Release", reset)
		f.ok(b.Unlock(f.ctx))
		time.Sleep(2 * ttl)
		tries := f.link.count("Release")
		if time.Sleep(ttl); f.link.count("Release") != tries {
			f.Error("still retrying")
		}
	})
}

func TestCloseEndsWaitsAndHoldsButDoesNotFreeABusyHolder(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		results := make(chan error, 2)
		go func() { results <- f.locker.Do(f.ctx, "a", nil) }()
		go func() {
			results <- f.locker.Do(f.ctx, "b", func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(time.Second)
				return nil
			})
		}()
		f.queued(3)
		f.ok(f.locker.Close())
		f.at(time.Second)
		f.is(<-results, baton.ErrClosed)
		f.is(<-results, baton.ErrClosed)
		f.is(context.Cause(lock.Context()), baton.ErrClosed)
		f.queued(1)

		f.is(lock.Unlock(f.ctx), baton.ErrClosed)
		_, err := f.locker.Lock(f.ctx, "c")
		f.is(err, baton.ErrClosed)
		f.is(f.locker.Break(f.ctx, "a"), baton.ErrClosed)
		f.hold(f.rival, "a")
		f.at(ttl)
	})
}

func TestCloseGivesUpOnAnOutage(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Release", reset)
		f.ok(f.hold(f.locker, "a").Unlock(f.ctx))
		f.ok(f.locker.Close())
		f.at(2 * time.Second)
	})
}

func TestObserversAndTheLogFollowAHold(t *testing.T) {
	run(t, func(f *fixture) {
		var mu sync.Mutex
		var kinds []baton.EventKind
		var until time.Time
		var log bytes.Buffer
		holder := f.hold(f.rival, "a")
		waiter := f.later(f.locker, "a", baton.MaxHold(4*time.Second), baton.Logger(slog.New(slog.NewTextHandler(&log, nil))),
			baton.Observe(func(_ context.Context, e baton.Event) {
				mu.Lock()
				defer mu.Unlock()
				if kinds = append(kinds, e.Kind); e.Until.After(until) {
					until = e.Until
				}
			}))
		f.link.on("Renew", once(reset))
		f.ok(holder.Unlock(f.ctx))
		lock := <-waiter
		f.lostAt(lock, 4*time.Second)
		f.is(lock.Unlock(f.ctx), baton.ErrLost)
		synctest.Wait()
		want := []baton.EventKind{
			baton.EventAsked, baton.EventQueued, baton.EventGranted, baton.EventRenewFailed, baton.EventRenewed, baton.EventLost,
		}
		if !slices.Equal(kinds, want) || !until.Equal(time.Now()) {
			f.Errorf("events %v until %v, want %v until now", kinds, until, want)
		}
		if !strings.Contains(log.String(), errNetwork.Error()) || !strings.Contains(log.String(), "MaxHold") {
			f.Errorf("the log is %s", &log)
		}
	})
}
