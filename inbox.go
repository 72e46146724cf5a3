package baton

import (
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// An inbox is what other goroutines tell a claim's waiter. It is guarded by
// claim.mu, except for wake, which never changes.
type inbox struct {
	wake chan struct{} // signalled after each change of the rest

	sent     time.Time // when the latest request was
	answer   answer    // to that request
	answered bool
	noticed  bool  // a notice has come since the latest request was sent
	offered  int64 // the token of the latest notice that grants the lock
}

type answer struct {
	driver.Status
	err  error
	sent time.Time
}

func (in *inbox) signal() { storekit.Signal(in.wake) }

// startRequest sends the claim's Enqueue or Renew, and returns at once. more says
// that another claim's follows.
func (c *claim) startRequest(more bool) {
	c.mu.Lock()
	c.inbox.sent, c.inbox.noticed, c.inbox.offered = time.Now(), false, 0
	c.mu.Unlock()
	l, ctx, dc := c.locker, c.locker.deadlines.forCall(c.ttl), c.forDriver(false)
	if c.trip != nil {
		dc.Cargo = c.trip.Out
	}
	switch {
	case c.token != 0:
		go func() { c.onAnswer(l.driver.Renew(ctx, dc)) }()
	case l.starter != nil:
		dc.More = more
		l.starter.StartEnqueue(ctx, dc, c.onAnswer)
	default:
		go func() { c.onAnswer(l.driver.Enqueue(ctx, dc)) }()
	}
}

func (c *claim) onAnswer(st driver.Status, err error) {
	c.locker.grace.note(st.Grace)
	c.mu.Lock()
	c.inbox.answer, c.inbox.answered = answer{st, err, c.inbox.sent}, true
	c.mu.Unlock()
	c.inbox.signal()
}

func (c *claim) takeAnswer() (a answer, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, ok = c.inbox.answer, c.inbox.answered
	c.inbox.answer, c.inbox.answered = answer{}, false
	return a, ok
}

func (c *claim) onNotice(n driver.Notice) {
	switch {
	case n.Grace != nil:
		c.locker.grace.note(n.Grace)
		return
	case n.Ahead != "":
		c.locker.successors.add(c, n.Token, n.Ahead)
		return
	case n.State == driver.Gone:
		_ = c.end(errGone)
	}
	c.mu.Lock()
	c.inbox.noticed = true
	if n.State == driver.Holding {
		c.inbox.offered = n.Token
	}
	c.mu.Unlock()
	c.inbox.signal()
}

// rearm returns a channel that is ready once there is a notice that the latest
// answer may not reflect.
func (c *claim) rearm() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.inbox.wake:
	default:
	}
	if c.inbox.noticed {
		c.inbox.signal()
	}
	return c.inbox.wake
}

// acceptGrant reports whether a notice has granted the lock, with enough of the
// lease left for the next renewal.
func (c *claim) acceptGrant() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.token != 0 && c.inbox.offered == c.token && c.err == nil && c.lease.fresh(time.Now()) && !c.locker.grace.running()
}
