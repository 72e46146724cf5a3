package session

import (
	"context"
	"slices"
	"time"

	"github.com/baton/baton/driver"
)

const (
	// maxChecks is the most nodes that a claim asks about one by one.
	maxChecks = 48
	// maxRechecks is the most blockers that a renewal asks about, though they
	// are watched.
	maxRechecks = 4
)

// A step is the request that a claim needs before it knows where it stands.
type step[S Session] struct {
	check  []*entry[S] // nil to read the whole queue
	urgent bool

	// follows, if set, is an entry among those checked that is placed, and has
	// the place just before the claim's own.
	follows *entry[S]

	sent, lastRead moment
}

// look finds out where the claim stands, from requests sent since that moment.
// The session is good for lease.
func (c *claim[S]) look(ctx context.Context, since moment, lease time.Duration) (driver.Status, error) {
	p, q := c.on.pool, c.queue
	var asked []*entry[S]
	for round := 0; ; round++ {
		p.mu.Lock()
		st, next, err := c.decideLocked(since, round, asked)
		if next != nil {
			asked = next.check
			next.sent, next.lastRead = q.nowLocked(), q.readAt
		}
		p.unlock()

		switch {
		case err != nil, next == nil && st.State == driver.Gone:
			return st, err
		case next == nil && st.State == driver.Busy:
			_, err = c.release(ctx, driver.Release{Name: c.Name, ID: c.ID})
			return st, err
		case next == nil:
			st.Lease = min(lease, c.TTL)
			return st, nil
		case next.check == nil:
			err = q.read(ctx, next.lastRead)
		default:
			err = c.check(ctx, next)
		}
		if err != nil {
			return c.failed(err)
		}
	}
}

// decideLocked returns the claim's status, or the step that it needs first. The
// step before has asked about these entries.
func (c *claim[S]) decideLocked(since moment, round int, asked []*entry[S]) (driver.Status, *step[S], error) {
	if c.state.ended() {
		return gone, nil, nil
	}
	own, q := c.entry, c.queue
	checkOwn := &step[S]{check: []*entry[S]{own}, urgent: c.state.holds() || c.state == woken}
	marks := c.on.pool.config.Marks
	mayBeRevoked := own.seen < since || marks && c.checked < since
	if c.state.holds() {
		if mayBeRevoked {
			return driver.Status{}, checkOwn, nil
		}
		return c.confirmLocked(driver.Status{State: driver.Holding}), nil, nil
	}

	ahead := q.aheadLocked(own)
	if i := slices.IndexFunc(ahead, func(e *entry[S]) bool { return e.Err != nil && e.seen >= since }); i >= 0 {
		err := ahead[i].Err
		c.endLocked(lost, 0)
		c.reapLaterLocked()
		return driver.Status{}, nil, err
	}
	blocking := blockers(c.Claim, ahead)
	doubtful := c.doubtfulLocked(blocking, since)
	switch {
	case len(blocking) == 0 && !own.placed:
		return driver.Status{}, c.placeStepLocked(ahead, round), nil
	case len(doubtful) > 0:
		return driver.Status{}, c.blockerStepLocked(ahead, doubtful, since, round), nil
	case own.seen < since, len(blocking) == 0 && mayBeRevoked:
		return driver.Status{}, checkOwn, nil
	case c.Try && marks && mayBeOverdue(blocking, asked):
		return driver.Status{}, &step[S]{check: slices.Clone(blocking)}, nil
	}
	return c.recordLocked(ahead, len(blocking) > 0, since), nil, nil
}

// mayBeOverdue reports whether another session's blocker has not been asked about.
// It may have been released with a delay that is over. A waiter's watch sees to that.
func mayBeOverdue[S Session](blocking, asked []*entry[S]) bool {
	sameKey := func(a, b *entry[S]) bool { return a.Key == b.Key }
	return slices.ContainsFunc(blocking, func(e *entry[S]) bool { return e.claim == nil }) && !slices.EqualFunc(blocking, asked, sameKey)
}

// doubtfulLocked returns the blockers that may have gone unnoticed.
func (c *claim[S]) doubtfulLocked(blocking []*entry[S], since moment) (doubtful []*entry[S]) {
	if !c.Try && c.queue.behindFrontLocked(c) {
		return nil
	}
	trustWatches := c.state.waits() && len(blocking) > maxRechecks
	for _, e := range blocking {
		if e.seen < since && (!trustWatches || c.queue.watches[e.Key] == nil) {
			doubtful = append(doubtful, e)
		}
	}
	return doubtful
}

// placeStepLocked is for a claim that nothing known blocks, but that may have
// unknown nodes ahead.
func (c *claim[S]) placeStepLocked(ahead []*entry[S], round int) *step[S] {
	if len(ahead) > shortQueue && round == 0 {
		// A place can be used again once its queue has been empty, so the
		// node before must still be there.
		if last := ahead[len(ahead)-1]; last.placed && last.Place+1 == c.entry.Place {
			return &step[S]{check: []*entry[S]{last}, follows: last}
		}
	}
	return &step[S]{}
}

// blockerStepLocked asks about the doubtful blockers, or reads the queue where
// that is cheaper.
func (c *claim[S]) blockerStepLocked(ahead, doubtful []*entry[S], since moment, round int) *step[S] {
	q := c.queue
	if c.state == woken || round > 0 {
		// One blocker has gone, so those before it have probably gone too.
		var rest []*entry[S]
		for _, e := range ahead {
			if e.seen < since && (c.Mode != driver.Shared || e.Mode != driver.Shared) &&
				q.watches[e.Key] == nil && !slices.Contains(doubtful, e) {
				if rest = append(rest, e); len(rest) > maxChecks {
					break
				}
			}
		}
		if len(doubtful)+len(rest) < maxChecks {
			doubtful = append(doubtful, rest...)
		} else if round > 0 {
			return &step[S]{}
		}
	}
	checks, renewal := len(doubtful)+1, c.state == waiting && round == 0
	if round > 1 || checks > maxChecks || !renewal && checks*q.on.pool.config.CheckCost > max(q.length, len(q.entries)) {
		return &step[S]{}
	}
	return &step[S]{check: append(doubtful, c.entry), urgent: c.state == woken || round > 0}
}

// check asks which of a step's nodes are still there.
func (c *claim[S]) check(ctx context.Context, next *step[S]) error {
	s, q := c.on, c.queue
	keys := make([]string, len(next.check))
	for i, e := range next.check {
		keys[i] = e.Key
	}
	if !next.urgent {
		if err := s.beginRoutine(ctx); err != nil {
			return err
		}
		defer s.endRoutine()
	}
	answers, err := s.session.Check(ctx, keys, next.urgent)
	if err != nil {
		return err
	}

	s.pool.mu.Lock()
	defer s.pool.unlock()
	changed := false
	for i, e := range next.check {
		if q.readAt != next.lastRead && e.claim == nil { // a reading has replaced the entry
			if e = q.findLocked(e.Key); e == nil {
				continue
			}
		}
		e.seen = max(e.seen, next.sent)
		switch own := e.claim; {
		case answers[i] == Absent:
			q.deleteLocked(e)
			changed = true
		case own == nil:
		case answers[i] == Elsewhere:
			own.letNodeStayLocked()
			own.loseLocked()
		default:
			own.checked = max(own.checked, next.sent)
		}
	}
	if next.follows != nil && answers[0] != Absent && c.entry != nil {
		if ahead := q.aheadLocked(c.entry); len(ahead) > 0 && ahead[len(ahead)-1] == next.follows && next.follows.placed {
			c.entry.placed = true
		}
	}
	if changed {
		if c.state == waiting {
			c.state = woken // it is about to decide, and needs no notice
		}
		q.planLocked()
	}
	return nil
}

// recordLocked settles the state of a claim that did not hold before.
func (c *claim[S]) recordLocked(ahead []*entry[S], blocked bool, since moment) driver.Status {
	if !blocked {
		c.setLocked(holding)
		return c.confirmLocked(driver.Status{State: driver.Holding})
	}
	st := driver.Status{State: driver.Waiting}
	if len(ahead) > 0 && ahead[0].placed && (ahead[0].seen >= since || ahead[0].claim != nil) {
		st.Holder = ahead[0].Owner
	}
	if c.Try {
		c.endLocked(lost, 0)
		st.State = driver.Busy
		return st
	}
	if len(ahead) > 0 && c.entry.placed {
		c.ahead = ahead[len(ahead)-1].ID
		st.Ahead = c.ahead
	}
	c.setLocked(waiting)
	return c.confirmLocked(st)
}

// confirmLocked restarts the claim's own lease.
func (c *claim[S]) confirmLocked(st driver.Status) driver.Status {
	c.deadline = time.Now().Add(c.TTL)
	c.timer.Reset(c.TTL)
	st.Token, st.Grace = c.token, c.on.pool.graceLocked()
	return st
}
