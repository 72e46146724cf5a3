package session

import (
	"context"
	"slices"
	"time"

	"github.com/baton/baton/driver"
)

// Package baton hands a lock on inside a process if a waiter's reply named the
// holder in Status.Ahead. Here that covers only short queues. A claim joins a long
// one without reading it, so its place is known only from a later reading, which
// serves all the session's waiters and answers one. For the rest to learn their
// places, each would have to be woken and make a request. So the session hands
// off too, by the same rules.

// handOffLocked grants the lock to the session's own waiter that is directly
// behind an exclusive holder, when that is unlocked. It returns the waiter, or nil.
func (c *claim[S]) handOffLocked() *claim[S] {
	q := c.queue
	i := slices.Index(q.entries, c.entry) + 1
	if !c.holding || c.Mode != driver.Exclusive || i == len(q.entries) || time.Now().Before(c.on.pool.graceEnd) {
		return nil
	}
	e := q.entries[i]
	next := e.claim
	if next == nil || !next.waiting || next.Mode != driver.Exclusive || !e.placed || e.seen < q.doubtedAt {
		return nil
	}
	next.holding = true
	q.setWaitingLocked(next, false)
	next.notifyLocked(driver.Notice{State: driver.Holding, Token: next.token})
	return next
}

// doubt follows a release that found its claim gone. The whole queue may have gone
// with it, so no waiter is handed the lock until the store has shown its node
// again. The one that has just got it, if any, is checked now.
func (q *knownQueue[S]) doubt(ctx context.Context, heir *claim[S]) {
	p := q.on.pool
	p.mu.Lock()
	q.doubtedAt = q.nowLocked()
	if heir == nil || heir.dropped {
		p.unlock()
		return
	}
	check := &step[S]{check: []*entry[S]{heir.entry}, urgent: true, sent: q.nowLocked(), lastRead: q.readAt}
	p.unlock()
	q.on.endIfExpired(heir.check(ctx, check)) // after another failure, its next renewal tells
}
