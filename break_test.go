package baton_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

const (
	storeWait = 10 * time.Second // after a break or a loss of data
	checkIn   = storeWait / 3
	lookEvery = 400 * time.Millisecond // Break's longest pause
)

// between checks the time since the test began.
func (f *fixture) between(least, most time.Duration) {
	f.Helper()
	if got := time.Since(f.began); got < least || got > most {
		f.Fatalf("it is %v, want %v to %v", got, least, most)
	}
}

func (f *fixture) evict(name string) {
	f.Helper()
	if removed, err := f.rival.Evict(f.ctx, name, 0); err != nil || !removed {
		f.Fatalf("Evict = %v, %v", removed, err)
	}
}

// stopsIn makes a holder unlock d after it is told.
func (f *fixture) stopsIn(lock *baton.Lock, d time.Duration) {
	context.AfterFunc(lock.Context(), func() {
		time.Sleep(d)
		_ = lock.Unlock(f.ctx)
	})
}

func (f *fixture) breakLater(name string) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f.rival.Break(f.ctx, name) }()
	synctest.Wait()
	return done
}

func TestTheSuccessorOfABrokenHolderStartsWhenThatHasStopped(t *testing.T) {
	for _, stopping := range []time.Duration{0, time.Second, 5 * time.Minute} {
		run(t, func(f *fixture) {
			lock := f.hold(f.locker, "a", baton.TTL(time.Hour), baton.MinHold(time.Hour))
			other, next := f.hold(f.locker, "ab"), f.later(f.rival, "a")
			f.stopsIn(lock, stopping)
			first := f.breakLater("a")
			time.Sleep(time.Second)
			second := f.breakLater("a")
			successor := <-next
			f.at(checkIn + stopping)
			f.is(lock.Err(), baton.ErrLost)
			f.ok(<-first)
			f.ok(<-second)
			f.between(checkIn+stopping, checkIn+stopping+lookEvery)
			time.Sleep(time.Minute)
			f.ok(successor.Err())
			f.ok(other.Err())
		})
	}
}

func TestABrokenHolderThatIsSilentGoesAfterTheWaitOrItsLease(t *testing.T) {
	for lease, gone := range map[time.Duration]time.Duration{time.Hour: storeWait, 2 * time.Second: 2 * time.Second} {
		run(t, func(f *fixture) {
			f.hold(f.locker, "a", baton.TTL(lease))
			f.link.on("Renew", reset)
			f.ok(f.rival.Break(f.ctx, "a"))
			f.between(gone, gone+lookEvery)
			f.queued(0)
			f.ok(f.rival.Break(f.ctx, "a"))
		})
	}
}

func TestABrokenHolderGetsOneTTLToStopAndLearnsHowLongItIsSafe(t *testing.T) {
	run(t, func(f *fixture) {
		events := make(chan baton.Event, 100)
		f.hold(f.locker, "a", baton.TTL(time.Minute), baton.Observe(func(_ context.Context, e baton.Event) { events <- e }))
		next := f.later(f.rival, "a")
		f.breakLater("a")
		<-next
		f.between(checkIn+time.Minute-time.Millisecond, checkIn+time.Minute)
		var safe time.Time
		for len(events) > 0 {
			switch e := <-events; {
			case e.Kind == baton.EventLost && e.StopBy.Sub(f.began) != checkIn+storeWait/2:
				f.Errorf("it must stop %v after the break", e.StopBy.Sub(f.began))
			case e.Kind == baton.EventRevoked:
				safe = e.StopBy
			}
		}
		if left := time.Since(safe); left < 0 || left > time.Second {
			f.Errorf("the successor began %v after the last time that the holder was given", left)
		}
	})
}

func TestAHolderWhoseClaimIsGoneAsksForTimeOnlyOnce(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a", baton.TTL(time.Hour))
		f.evict("a")
		f.ok(f.hold(f.rival, "a").Err())
		f.lostAt(lock, checkIn)
		if time.Sleep(time.Minute); f.link.count("Release") != 1 {
			f.Errorf("%d releases", f.link.count("Release"))
		}
		_, err := f.rival.Evict(f.ctx, "a", -1)
		f.is(err, baton.ErrInvalid)
	})
}

func TestBreakRemovesAFinishedHoldAtOnce(t *testing.T) {
	run(t, func(f *fixture) {
		f.ok(f.hold(f.locker, "a", baton.MinHold(time.Hour)).Unlock(f.ctx))
		f.ok(f.rival.Break(f.ctx, "a"))
		f.queued(0)

		untold := f.hold(f.locker, "a", baton.MinHold(time.Hour))
		done := f.breakLater("a")
		f.ok(untold.Unlock(f.ctx))
		f.ok(<-done)
		f.queued(0)
		f.between(0, lookEvery)
	})
}

func TestABreakThatIsGivenUpStillRevokes(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a", baton.MinHold(time.Hour))
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		f.is(f.rival.Break(ctx, "a"), context.DeadlineExceeded)
		f.lostAt(lock, checkIn)
		f.queued(1)
		f.is(lock.Unlock(f.ctx), baton.ErrLost)
		f.queued(0)
	})
}

func TestBreakRidesOutAShortOutageOnceItHasRevoked(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.locker, "a", baton.TTL(time.Hour))
		done := f.breakLater("a")
		f.store.SetOutage(true)
		time.Sleep(time.Second)
		f.store.SetOutage(false)
		time.Sleep(time.Minute)
		f.store.SetOutage(true)
		f.is(<-done, baton.ErrUnavailable)
		f.between(time.Minute+storeWait, time.Minute+storeWait+2*time.Second)
	})
}

func TestABrokenHoldStaysUntilAllWhoAttachedItHaveStopped(t *testing.T) {
	run(t, func(f *fixture) {
		handle := f.detach(f.hold(f.locker, "a", baton.TTL(time.Hour)))
		for _, stopping := range []time.Duration{0, time.Minute} {
			lock, err := f.open(f.store).Attach(f.ctx, handle)
			f.ok(err)
			f.stopsIn(lock, stopping)
		}
		f.ok(f.rival.Break(f.ctx, "a"))
		f.between(checkIn+time.Minute, checkIn+time.Minute+storeWait+lookEvery)
	})
}

func TestAHolderChecksInWhateverItsLease(t *testing.T) {
	run(t, func(f *fixture) {
		// As from a store that reads, or whose replica is away, after the grant.
		f.link.status = func(st *driver.Status) {
			if f.link.count("Renew") > 0 {
				st.Lease, st.Provisional = storeWait, true
			}
		}
		lock := f.hold(f.locker, "a", baton.TTL(time.Hour), baton.Margin(time.Minute))
		if time.Sleep(30*checkIn + time.Second); f.link.count("Renew") != 30 {
			f.Errorf("%d renewals", f.link.count("Renew"))
		}
		f.link.on("Renew", reset)
		f.lostAt(lock, 59*time.Minute)
	})
}

func TestAProvisionalLeaseShortensTheMargin(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.status = func(st *driver.Status) { st.Lease, st.Provisional = 9*time.Second, true }
		f.link.on("Renew", reset)
		f.lostAt(f.hold(f.locker, "a", baton.TTL(time.Hour), baton.Margin(time.Minute)), 6*time.Second)
	})
}

func TestAHolderThatIsPastItsMaxHoldIsWaitedForByABreak(t *testing.T) {
	run(t, func(f *fixture) {
		f.stopsIn(f.hold(f.locker, "a", baton.TTL(time.Hour), baton.MaxHold(time.Minute)), 5*time.Minute)
		time.Sleep(2 * time.Minute)
		f.ok(f.rival.Break(f.ctx, "a"))
		f.between(6*time.Minute, 6*time.Minute+lookEvery)
	})
}

func TestAHolderThatIsToldLateHasOnlyTheRestOfTheWaitUnlessItIsRevoked(t *testing.T) {
	run(t, func(f *fixture) {
		events := make(chan baton.Event, 100)
		f.hold(f.locker, "a", baton.TTL(time.Hour), baton.Observe(func(_ context.Context, e baton.Event) {
			if !e.StopBy.IsZero() {
				events <- e
			}
		}))
		f.link.on("Renew", slowRequest(4*time.Second))
		f.breakLater("a")
		lost := <-events
		if lost.Kind != baton.EventLost || lost.StopBy.Sub(f.began) != 9*time.Second {
			f.Errorf("event %d says to stop %v after the break", lost.Kind, lost.StopBy.Sub(f.began))
		}
		if e := <-events; e.Kind != baton.EventRevoked || time.Until(lost.StopBy) < time.Second || !e.StopBy.After(lost.StopBy) {
			f.Errorf("%v before that came %+v", time.Until(lost.StopBy), e)
		}
		f.evict("a")
	})
}
