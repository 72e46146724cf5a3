package worker

import (
	"context"
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

// GatherLimit is the longest that a Locker may keep a waiter from the store's queue.
const GatherLimit = 10 * time.Millisecond

// A tap sees which claims have been passed to the driver.
type tap struct {
	driver.Driver
	unsent *sync.Map // by owner
}

// tapped keeps the optional interfaces that locks use.
func (w *worker) tapped(d driver.Driver) driver.Driver {
	t := tap{d, &w.unsent}
	if mover, ok := d.(driver.Mover); ok {
		return struct {
			tap
			driver.Mover
		}{t, mover}
	}
	return t
}

func (t tap) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	t.unsent.Delete(c.Owner)
	return t.Driver.Enqueue(ctx, c)
}

func (t tap) StartEnqueue(ctx context.Context, c driver.Claim, done func(driver.Status, error)) {
	t.unsent.Delete(c.Owner)
	if starter, ok := t.Driver.(driver.Starter); ok {
		starter.StartEnqueue(ctx, c, done)
	} else {
		go func() { done(t.Driver.Enqueue(ctx, c)) }()
	}
}

// timedJoin returns the options for one call, to report whether it joins its queue in time.
func (w *worker) timedJoin() []baton.Option {
	owner := w.newID()
	return []baton.Option{baton.Owner(owner), baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind != baton.EventAsked {
			w.unsent.Delete(owner)
			return
		}
		w.unsent.Store(owner, true)
		go w.timeJoin(owner)
	})}
}

// timeJoin sleeps in steps, so that the Locker's own timer gets its turn after
// the process was paused.
func (w *worker) timeJoin(owner string) {
	unsentAfter := func(pauses ...time.Duration) bool {
		for _, d := range pauses {
			time.Sleep(d)
		}
		_, unsent := w.unsent.Load(owner)
		return unsent
	}
	if step := time.Millisecond; unsentAfter(step) {
		w.tell(Report{Gathered: &Gathered{Late: unsentAfter(GatherLimit-step, step, step)}})
	}
}
