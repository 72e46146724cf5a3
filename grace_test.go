package baton_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

// withGrace has every reply to the fixture's locker report a wait, in a span of the test's time.
func (f *fixture) withGrace(from, to time.Duration) {
	f.link.status = func(st *driver.Status) {
		if now := time.Since(f.began); from <= now && now < to {
			st.Grace = &driver.Grace{Left: to - now, Reason: "amnesia"}
		}
	}
}

func TestNoHoldBeginsUntilTheWaitIsOver(t *testing.T) {
	const from, to = time.Second, 9 * time.Second
	// Each case prepares before the wait, and returns what tries to begin a hold in it.
	for name, prepare := range map[string]func(*fixture) func(){
		"Reply": func(f *fixture) func() { return func() { f.hold(f.locker, "x") } },
		"Try": func(f *fixture) func() {
			return func() {
				_, err := f.locker.TryLock(f.ctx, "x")
				f.ok(err)
			}
		},
		"Notice": func(f *fixture) func() {
			first, second := f.hold(f.rival, "x"), f.later(f.locker, "x")
			return func() { f.ok(first.Unlock(f.ctx)); <-second }
		},
		"HandOff": func(f *fixture) func() {
			first, second := f.hold(f.locker, "x"), f.later(f.locker, "x")
			return func() { f.ok(first.Unlock(f.ctx)); <-second }
		},
		"Attach": func(f *fixture) func() {
			handle, err := f.hold(f.rival, "x", baton.TTL(time.Minute)).Detach(f.ctx)
			f.ok(err)
			return func() {
				_, err := f.locker.Attach(f.ctx, handle)
				f.ok(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				f.withGrace(from, to)
				kept, begin := f.hold(f.locker, "kept"), prepare(f)
				time.Sleep(ttl / 2)
				begin()
				if at := time.Since(f.began); at < to || at > to+time.Second/2 {
					f.Errorf("the hold began at %v, want %v", at, to)
				}
				f.ok(kept.Err())
			})
		})
	}
}

func TestNoHandOffFromTheFirstNewsOfAWait(t *testing.T) {
	wait := &driver.Grace{Left: time.Hour}
	for name, tell := range map[string]func(*fixture, driver.Claim){
		"Notice": func(_ *fixture, c driver.Claim) { c.Notify(driver.Notice{Grace: wait}) },
		"Detach": func(f *fixture, _ driver.Claim) {
			other := f.hold(f.locker, "y")
			f.link.status = func(st *driver.Status) { st.Grace = wait }
			_, err := other.Detach(f.ctx)
			f.ok(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				var latest driver.Claim
				f.link.claim = func(c *driver.Claim) { latest = *c }
				first, second := f.hold(f.locker, "x"), f.later(f.locker, "x")
				tell(f, latest)
				f.link.on("Release", reset)
				f.ok(first.Unlock(f.ctx))
				if synctest.Wait(); len(second) > 0 {
					f.Fatal("the waiter holds")
				}
			})
		})
	}
}

func TestAWaiterKeepsItsPlaceThroughAWaitLongerThanItsLease(t *testing.T) {
	run(t, func(f *fixture) {
		f.withGrace(0, 3*ttl)
		first, second := f.later(f.locker, "x"), f.later(f.rival, "x")
		<-first
		if f.at(3 * ttl); len(second) > 0 || f.link.count("Renew") > 10 {
			f.Errorf("the waiter was passed, or made %d renewals", f.link.count("Renew"))
		}
	})
}

func TestACallThatEndsDuringTheWaitSaysWhy(t *testing.T) {
	run(t, func(f *fixture) {
		f.withGrace(0, time.Hour)
		_, err := f.locker.Lock(f.ctx, "x", baton.Wait(time.Second))
		if f.is(err, baton.ErrUnavailable); !strings.Contains(err.Error(), "amnesia, so nothing new is granted for another 1h") {
			f.Errorf("the error is %q", err)
		}
		f.queued(0)
	})
}
