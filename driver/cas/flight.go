package cas

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// longestRequest bounds the requests of a caller that has set no deadline.
const longestRequest = time.Minute

var (
	errOvertaken = errors.New("the store took too long to answer")
	errOutrun    = errors.New("other clients keep changing the lock")
	errRepeated  = errors.New("the store is slow, and has only now answered the renewal before this one")
	errClosed    = errors.New("the store is closed")
)

// A flight is the requests that carry a name's pending calls to the store. A line
// has one at a time, since two writes of one record would conflict. Only a flight
// that is overdue is overtaken, and it then begins no further request.
type flight struct {
	calls []*call
	over  chan struct{} // closed when it is no longer the line's

	// These are guarded by line.mu.
	asked    time.Time // when its latest request began
	from     *record   // what it is replacing, or nil while it reads
	skipRead func()    // set while it reads, if that is for no holder
}

// do returns the call's result, or an error once its context has ended. The
// request goes on then, so that the next call knows its outcome.
func (l *line) do(c *call) (driver.Status, error) {
	c.allowed, c.done = longestRequest, make(chan struct{})
	if deadline, ok := c.ctx.Deadline(); ok {
		c.allowed = time.Until(deadline)
	}
	pending, taken := context.WithCancel(c.ctx)
	defer taken()
	c.taken = taken
	l.mu.Lock()
	l.pending = append(l.pending, c)
	l.mu.Unlock()
	if c.claim.Held {
		storekit.Signal(l.hurry)
	}
	if err := l.board(pending, c); l.withdraw(c) {
		return driver.Status{}, err
	}
	select {
	case <-c.done:
		return c.status, c.err
	case <-c.ctx.Done():
		if c.release.Revoke && c.conflicted.Load() { // the store is up, and a slow holder leaves few gaps between its writes
			return driver.Status{}, &driver.NotNow{Err: errOutrun}
		}
		return driver.Status{}, c.ctx.Err()
	}
}

// board begins a flight when the line and the gate allow, unless another takes the call first.
func (l *line) board(pending context.Context, c *call) error {
	s := l.store
	for pending.Err() == nil {
		l.mu.Lock()
		wait, over := l.waitLocked(c)
		l.mu.Unlock()
		if wait > 0 {
			storekit.Sleep(pending, wait, over)
			continue
		}
		if err := s.gate.enter(pending, c.rank()); err != nil {
			return err
		}
		f := l.begin(pending, c)
		if f == nil {
			s.gate.leave(c.rank())
		} else if !s.workers.Go(func(life context.Context) { l.end(f, c.rank(), l.send(life, f)) }) {
			l.end(f, c.rank(), errClosed)
		}
	}
	return pending.Err()
}

// waitLocked returns how long the call waits for the line, unless over is closed sooner.
func (l *line) waitLocked(c *call) (wait time.Duration, over <-chan struct{}) {
	if f := l.flight; f != nil {
		// A holder has no time for a slow read before its write.
		if c.claim.Held && f.skipRead != nil && l.reusableLocked() != nil {
			if wait := c.patience()/8 - time.Since(f.asked); wait > 0 {
				return wait, f.over
			}
			f.skipRead()
		}
		return c.patience()*9/8 - time.Since(f.asked), f.over
	}
	// A holder tries again during a pause, since its lease may end first, but only now and then.
	if notNow, ok := errors.AsType[*driver.NotNow](l.store.gate.paused()); ok && c.claim.Held {
		return min(notNow.After, c.patience()/3-time.Since(l.failedAt)), nil
	}
	return 0, nil
}

// begin returns nil if things have changed while the call was at the gate.
func (l *line) begin(pending context.Context, c *call) *flight {
	l.mu.Lock()
	defer l.mu.Unlock()
	if wait, _ := l.waitLocked(c); wait > 0 || pending.Err() != nil {
		return nil
	}
	l.freeLocked()
	l.flight = &flight{over: make(chan struct{})}
	l.gatherLocked(nil)
	return l.flight
}

func (l *line) withdraw(c *call) (wasPending bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.pending, c)
	if i >= 0 {
		l.pending = slices.Delete(l.pending, i, i+1)
	}
	return i >= 0
}

func (l *line) freeLocked() {
	if l.flight != nil {
		close(l.flight.over)
		l.flight = nil
	}
}

func (l *line) gatherLocked(from *record) {
	for _, c := range l.pending {
		c.taken()
	}
	f := l.flight
	f.calls, f.asked, f.from, l.pending = append(f.calls, l.pending...), time.Now(), from, nil
}

// request adds the pending calls to a flight, and returns the context of its next step:
// a read if from is nil, and otherwise a write and the read that may have to follow it.
func (l *line) request(life context.Context, f *flight, from *record) (context.Context, context.CancelFunc, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flight != f {
		return nil, nil, errOvertaken
	}
	l.gatherLocked(from)
	var allowed time.Duration
	for _, c := range f.calls {
		if c.ctx.Err() == nil {
			allowed = max(allowed, c.allowed)
		}
	}
	if allowed == 0 { // all have left
		return nil, nil, context.DeadlineExceeded
	}
	if from != nil {
		allowed *= 2
	}
	ctx, cancel := context.WithTimeout(life, allowed)
	if f.skipRead = nil; from == nil && !slices.ContainsFunc(f.calls, func(c *call) bool { return c.claim.Held }) {
		f.skipRead = cancel
	}
	return ctx, cancel, nil
}

// end gives the calls their results, or err.
func (l *line) end(f *flight, admitted rank, err error) {
	l.mu.Lock()
	// A flight that overtook this one cannot win now, and is not worth waiting for.
	if next := l.flight; next == f || next != nil && err == nil && next.from == f.from && next.from != l.latest {
		l.freeLocked()
	}
	if err != nil {
		l.failedAt = time.Now()
	} else {
		l.dropRepeatsLocked(f)
	}
	l.mu.Unlock()
	l.store.gate.leave(admitted)
	f.finish(len(f.calls), err)
}

// dropRepeatsLocked turns away the renewals that were repeated during a slow flight. Sent
// now, they would confirm an old lease and make the next renewal wait.
func (l *line) dropRepeatsLocked(f *flight) {
	l.pending = slices.DeleteFunc(l.pending, func(c *call) bool {
		if time.Since(f.asked) < c.patience()/3 || !slices.ContainsFunc(f.calls, c.repeats) {
			return false
		}
		c.err = errRepeated
		c.taken()
		close(c.done)
		return true
	})
}

// finish lets the first n calls return.
func (f *flight) finish(n int, err error) {
	for _, c := range f.calls[:n] {
		if err != nil {
			c.err = err
		}
		close(c.done)
	}
	f.calls = f.calls[n:]
}
