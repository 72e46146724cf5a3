package baton_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

// A joinLog notes where each request of a Starter would end.
type joinLog struct {
	*link
	mu   sync.Mutex
	more []bool
}

func (j *joinLog) StartEnqueue(ctx context.Context, c driver.Claim, done func(driver.Status, error)) {
	j.mu.Lock()
	j.more = append(j.more, c.More)
	j.mu.Unlock()
	done(j.Enqueue(ctx, c))
}

func (f *fixture) owners(want ...string) {
	f.Helper()
	var got []string
	for _, c := range f.queued(len(want)) {
		got = append(got, c.Owner)
	}
	if !slices.Equal(got, want) {
		f.Fatalf("the queue is %q, want %q", got, want)
	}
}

func TestWaitersGatherAndJoinTogetherWithin10ms(t *testing.T) {
	run(t, func(f *fixture) {
		joins := &joinLog{link: f.link}
		locker := f.open(joins)
		f.hold(f.rival, "x")
		f.later(locker, "x", baton.Owner("a"))
		f.owners("rival", "a")

		f.later(locker, "x", baton.Owner("b"))
		time.Sleep(5 * time.Millisecond)
		f.later(f.rival, "x")
		f.later(locker, "x", baton.Owner("c"))
		f.later(locker, "x", baton.Owner("d"))
		f.owners("rival", "a", "rival")
		time.Sleep(5 * time.Millisecond)
		f.owners("rival", "a", "rival", "b", "c", "d")
		if want := []bool{false, true, true, false}; !slices.Equal(joins.more, want) {
			f.Errorf("More was %v, want %v", joins.more, want)
		}
	})
}

func TestGatheredWaitersJoinWhenTheLastQueuedOneHoldsOrLeaves(t *testing.T) {
	run(t, func(f *fixture) {
		held := f.hold(f.rival, "x")
		ctx, leave := context.WithCancel(f.ctx)
		go func() { _, _ = f.locker.Lock(ctx, "x") }()
		synctest.Wait()
		first := f.later(f.locker, "x", baton.Owner("a"))
		leave()
		f.owners("rival", "a")

		f.later(f.locker, "x", baton.Owner("b"))
		f.owners("rival", "a")
		f.ok(held.Unlock(f.ctx))
		<-first
		f.owners("a", "b")
		f.at(0)
	})
}

func TestOnlyAFurtherExclusiveWaiterWithTimeToSpareGathers(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.locker, "x")
		f.later(f.locker, "x")
		f.queued(2)
		_, err := f.locker.TryLock(f.ctx, "x")
		f.is(err, baton.ErrBusy)
		f.hold(f.locker, "y")
		f.later(f.locker, "x", baton.Shared())
		f.later(f.locker, "x", baton.Limit(2))
		f.later(f.locker, "x", baton.Wait(5*time.Millisecond))
		f.queued(6)
		f.at(0)
	})
}

func TestAWaiterThatLeavesWhileItGathersCostsTheStoreNothing(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "x")
		f.later(f.locker, "x")
		ctx, cancel := context.WithTimeout(f.ctx, time.Millisecond)
		defer cancel()
		_, err := f.locker.Lock(ctx, "x")
		f.is(err, context.DeadlineExceeded)
		time.Sleep(time.Second)
		if f.queued(2); f.link.count("Enqueue") != 1 || f.link.count("Release") != 0 {
			f.Errorf("the calls were %v", f.link.calls)
		}
	})
}

func TestCloseEndsAGatheredWait(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.rival, "x")
		f.later(f.locker, "x")
		time.AfterFunc(time.Millisecond, func() { _ = f.locker.Close() })
		_, err := f.locker.Lock(f.ctx, "x")
		f.is(err, baton.ErrClosed)
		time.Sleep(time.Second)
		f.queued(1)
	})
}
