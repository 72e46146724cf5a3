package session

import (
	"context"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
)

const (
	// pollPause is how long waiters sleep before they ask again if a watch failed.
	pollPause = 250 * time.Millisecond
	// ownWatchDelay puts off the watch on one of the session's own nodes. It is
	// needed only if another client breaks the claim, and most holds are shorter.
	ownWatchDelay = 100 * time.Millisecond
)

// A watch waits for one node to go.
type watch struct {
	stop    context.CancelFunc
	planned moment // when it was last found to be needed
}

// behindFrontLocked reports whether the claim cannot hold before an earlier own
// waiter does. It then needs no watch, and need not know what else is ahead.
func (q *knownQueue[S]) behindFrontLocked(c *claim[S]) bool {
	return slices.ContainsFunc(q.fronts, func(front *claim[S]) bool {
		return front.token < c.token && (front.Mode != driver.Counted || c.Mode != driver.Counted || front.Limit >= c.Limit)
	})
}

// planLocked follows each change of the queue. It wakes the waiters that nothing
// known blocks, and watches the nodes that block the next ones.
func (q *knownQueue[S]) planLocked() {
	now := q.nowLocked()
	q.fronts = q.fronts[:0]
	var walk queue.Walk
	for i, left := 0, q.waiters; i < len(q.entries) && left > 0; i++ {
		c := q.entries[i].claim
		if c == nil || !c.state.waits() {
			walk.Next(q.entries[i].Mode, 0)
			continue
		}
		left--
		if walk.Next(c.Mode, c.Limit) == driver.Holding {
			c.wakeLocked()
			continue
		}
		if !q.behindFrontLocked(c) {
			q.fronts = append(q.fronts, c)
			q.watchLocked(c, blockers(c.Claim, q.entries[:i]), now)
		}
		if c.Mode != driver.Counted { // only a higher limit can pass a waiter
			break
		}
	}
	for key, w := range q.watches {
		if w.planned != now {
			w.stop()
			delete(q.watches, key)
		}
	}
}

// watchLocked starts no watch for a woken claim, which is about to ask.
func (q *knownQueue[S]) watchLocked(c *claim[S], blocking []*entry[S], now moment) {
	for _, e := range blocking {
		if w := q.watches[e.Key]; w != nil {
			w.planned = now
		} else if c.state != woken && q.on.ctx.Err() == nil {
			q.startWatchLocked(e, now)
		}
	}
}

func (q *knownQueue[S]) startWatchLocked(e *entry[S], now moment) {
	s, key, own := q.on, e.Key, e.claim != nil
	ctx, stop := context.WithCancel(s.ctx)
	w := &watch{stop: stop, planned: now}
	if q.watches == nil {
		q.watches = map[string]*watch{}
	}
	q.watches[key] = w
	s.pool.workers.Go(func(context.Context) {
		defer stop()
		if own && !storekit.Pause(ctx, ownWatchDelay) {
			return
		}
		err := s.session.Await(ctx, key)
		if err != nil && (s.endIfExpired(err) || !storekit.Pause(ctx, pollPause)) {
			return
		}
		s.pool.mu.Lock()
		defer s.pool.unlock()
		if q.watches[key] != w {
			return
		}
		delete(q.watches, key)
		fronts := slices.Clone(q.fronts)
		if e := q.findLocked(key); e != nil && err == nil {
			q.deleteLocked(e) // first, so that an own holder hears of its loss before the next begins
		}
		for _, c := range fronts {
			c.wakeLocked()
		}
		q.planLocked()
	})
}
