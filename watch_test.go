package baton_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

func (l *link) List(ctx context.Context, q driver.Query) (entries []driver.Entry, err error) {
	err = l.pass(ctx, "List", func() (err error) {
		entries, err = l.Driver.List(ctx, q)
		return err
	})
	return entries, err
}

// watch sends the owners of each change, or its error, and is closed at the end.
func (f *fixture) watch(ctx context.Context, name string) <-chan string {
	seen := make(chan string, 100)
	go func() {
		defer close(seen)
		for holders, err := range f.locker.Watch(ctx, name) {
			var owners []string
			for _, h := range holders {
				owners = append(owners, h.Owner)
			}
			if err != nil {
				seen <- err.Error()
			} else {
				seen <- fmt.Sprint(owners)
			}
		}
	}()
	return seen
}

// sees checks what a watcher yields within the next second.
func (f *fixture) sees(seen <-chan string, want ...string) {
	f.Helper()
	time.Sleep(time.Second)
	var got []string
	for len(seen) > 0 {
		got = append(got, <-seen)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.Fatalf("the watcher saw %q, want %q", got, want)
	}
}

func TestWatchYieldsEachChangeOfHoldersAndNothingElse(t *testing.T) {
	run(t, func(f *fixture) {
		seen := f.watch(f.ctx, "x")
		f.sees(seen, "[]")
		first := f.hold(f.rival, "x", baton.Owner("a"))
		f.sees(f.watch(f.ctx, "x"), "[a]") // not the look that the first watcher had
		f.sees(seen, "[a]")
		f.later(f.rival, "x", baton.Owner("b"), baton.Shared())
		f.later(f.rival, "x", baton.Owner("c"), baton.Shared())
		f.hold(f.rival, "x/y")
		time.Sleep(3 * ttl)
		f.sees(seen)
		f.ok(first.Unlock(f.ctx))
		f.sees(seen, "[b c]")
		f.ok(f.locker.Close())
		f.sees(seen, `baton: watch "x": locker closed`)
		if _, open := <-seen; open {
			f.Error("the watch goes on")
		}
	})
}

func TestWatchYieldsAHolderAgainOnceItHasFinished(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.rival, "x", baton.MinHold(time.Hour))
		seen := f.watch(f.ctx, "x")
		f.sees(seen, "[rival]")
		f.ok(lock.Unlock(f.ctx))
		f.sees(seen, "[rival]")
	})
}

func TestWatchGoesOnThroughOutagesAndReportsALongOne(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "x")
		seen := f.watch(f.ctx, "x")
		f.sees(seen, "[rival]")
		f.link.on("List", reset)
		time.Sleep(ttl / 2)
		f.link.on("List", nil)
		f.sees(seen)
		f.link.on("List", reset)
		time.Sleep(5 * ttl)
		f.link.on("List", nil)
		f.sees(seen, `baton: watch "x": store unavailable: connection reset`, "[rival]")
	})
}

func TestAThousandWatchersShareTheirLooks(t *testing.T) {
	run(t, func(f *fixture) {
		looks := func(watchers int) int {
			before := f.link.count("List")
			ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
			defer cancel()
			for range watchers {
				f.watch(ctx, "x")
			}
			time.Sleep(time.Hour) // the looks end with the watchers
			return f.link.count("List") - before
		}
		if one, many := looks(1), looks(1000); one > 200 || many > one+2 {
			f.Errorf("one watcher took %d looks, and a thousand %d", one, many)
		}
	})
}

func TestBreakTokenNeverHitsTheSuccessor(t *testing.T) {
	run(t, func(f *fixture) {
		stuck, waiting := f.hold(f.rival, "x"), f.later(f.rival, "x")
		holders, err := f.locker.Holders(f.ctx, "x")
		if f.ok(err); len(holders) != 1 || holders[0].Token != stuck.Token() {
			f.Fatalf("the holders are %+v", holders)
		}
		if removed, err := f.locker.BreakToken(f.ctx, "x", f.queued(2)[1].Token); removed || err != nil {
			f.Fatalf("for the waiter, removed = %v, %v", removed, err)
		}
		for _, want := range []bool{true, false} {
			if removed, err := f.locker.BreakToken(f.ctx, "x", stuck.Token()); err != nil || removed != want {
				f.Fatalf("removed = %v, %v; want %v", removed, err, want)
			}
		}
		f.ok((<-waiting).Unlock(f.ctx))
		_, err = f.locker.BreakToken(f.ctx, "x", 0)
		f.is(err, baton.ErrInvalid)
	})
}

func TestBusyErrorNamesTheLockAndItsHolder(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "x")
		for _, wait := range []time.Duration{0, time.Second} {
			_, err := f.locker.Lock(f.ctx, "x", baton.Wait(wait))
			f.is(err, baton.ErrBusy)
			if busy, ok := errors.AsType[*baton.BusyError](err); !ok || *busy != (baton.BusyError{Name: "x", Holder: "rival"}) {
				f.Errorf("got %v", err)
			}
			synctest.Wait()
		}
	})
}
