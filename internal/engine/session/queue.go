package session

import (
	"context"
	"slices"

	"github.com/baton/baton/driver"
)

// shortQueue is the length up to which each new claim reads the whole queue.
const shortQueue = 8

// A moment orders the requests about one queue by when they were sent.
type moment uint64

// A knownQueue is what a session remembers of one name's queue, for as long as
// it has claims there.
type knownQueue[S Session] struct {
	on     *sharedSession[S]
	name   string
	claims int // the session's own, seen or not
	clock  moment

	// entries are in queue order, and some may have gone. The placed ones come
	// first. The rest are own claims that joined after the last reading.
	entries []*entry[S]
	length  int      // of the queue at that reading
	readAt  moment   // when that reading was sent
	reading *attempt // nil unless one is under way

	waiters int         // own claims that wait
	fronts  []*claim[S] // those of them that can hold next
	watches map[string]*watch
}

// An entry is a node of a knownQueue.
type entry[S Session] struct {
	Node
	claim  *claim[S] // nil unless it is the session's own
	placed bool      // every node ahead of it is among the entries
	seen   moment    // the latest request that showed it was sent then or later
	known  moment    // when the session learnt of it
}

func (s *sharedSession[S]) joinQueueLocked(name string) *knownQueue[S] {
	q := s.queues[name]
	if q == nil {
		q = &knownQueue[S]{on: s, name: name}
		s.queues[name] = q
	}
	q.claims++
	return q
}

// leaveLocked disowns the claim's entry. Its node may still be in the store.
func (q *knownQueue[S]) leaveLocked(c *claim[S]) {
	if e := c.entry; e != nil {
		c.entry, e.claim = nil, nil
		if !e.placed {
			q.deleteLocked(e)
		}
	}
	if q.claims--; q.claims == 0 {
		delete(q.on.queues, q.name)
	}
	q.planLocked()
}

// clearLocked forgets all nodes, when the session is given up.
func (q *knownQueue[S]) clearLocked() { q.entries = nil }

func (q *knownQueue[S]) nowLocked() moment {
	q.clock++
	return q.clock
}

func (q *knownQueue[S]) findLocked(key string) *entry[S] {
	for _, e := range slices.Backward(q.entries) {
		if e.Key == key {
			return e
		}
	}
	return nil
}

func (q *knownQueue[S]) aheadLocked(e *entry[S]) []*entry[S] {
	return q.entries[:max(0, slices.Index(q.entries, e))]
}

// insertLocked notes an own claim's node, which a request sent at that moment
// has shown. A reading may have shown it first.
func (q *knownQueue[S]) insertLocked(c *claim[S], own Node, sent moment) {
	c.key, c.token = own.Key, own.Token
	if c.removed {
		return
	}
	e := q.findLocked(own.Key)
	if e == nil {
		i := len(q.entries)
		for i > 0 && !q.entries[i-1].placed && q.entries[i-1].Token > own.Token {
			i--
		}
		e = &entry[S]{Node: own}
		q.entries = slices.Insert(q.entries, i, e)
	}
	c.entry, e.claim, e.seen, e.known = e, c, max(e.seen, sent), q.nowLocked()
}

// deleteLocked drops the entry of a node that is gone.
func (q *knownQueue[S]) deleteLocked(e *entry[S]) {
	if i := slices.Index(q.entries, e); i >= 0 {
		q.entries = slices.Delete(q.entries, i, i+1)
		q.reportAheadLocked(i)
	}
	if c := e.claim; c != nil {
		c.entry, e.claim = nil, nil
		c.loseLocked()
	}
}

// replaceLocked takes in a reading of the whole queue that was sent at that
// moment.
func (q *knownQueue[S]) replaceLocked(nodes []Node, sent moment) {
	if sent < q.readAt || q.on.ctx.Err() != nil {
		return
	}
	own := make(map[string]*entry[S], q.claims)
	for _, e := range q.entries {
		if e.claim != nil {
			own[e.Key] = e
		}
	}
	entries, others := make([]*entry[S], len(nodes)), make([]entry[S], len(nodes))
	var lost []*claim[S]
	for i, n := range nodes {
		e := own[n.Key]
		if delete(own, n.Key); e == nil {
			e = &others[i]
			e.Node = n
		} else if n.Elsewhere {
			e.claim.letNodeStayLocked()
			lost = append(lost, e.claim)
		}
		entries[i], e.placed, e.seen = e, true, max(e.seen, sent)
	}
	for _, e := range q.entries {
		if own[e.Key] != e {
			continue
		}
		// It is newer than the reading, or else it is gone.
		e.placed = false
		entries = append(entries, e)
		if e.known < sent {
			lost = append(lost, e.claim)
		}
	}
	q.entries, q.length, q.readAt = entries, len(nodes), sent
	for _, c := range lost {
		c.loseLocked()
	}
	for i := range q.entries {
		q.reportAheadLocked(i)
	}
	q.planLocked()
}

// reportAheadLocked tells a waiter that another of the session's claims is directly
// ahead of it, so that package baton can hand the lock on. Its own reply may not
// have shown that: a claim joins a long queue without reading it.
func (q *knownQueue[S]) reportAheadLocked(i int) {
	if i == 0 || i == len(q.entries) {
		return
	}
	before, e := q.entries[i-1], q.entries[i]
	if c := e.claim; c != nil && c.state.waits() && e.placed && before.claim != nil && c.ahead != before.ID {
		c.ahead = before.ID
		c.notifyLocked(driver.Notice{Token: c.token, Ahead: c.ahead})
	}
}

// read reads the whole queue, or else waits for the reading that is under way.
// So all the claims that join during one reading share the next.
func (q *knownQueue[S]) read(ctx context.Context, last moment) error {
	p := q.on.pool
	p.mu.Lock()
	if q.readAt != last { // there is a newer reading than the caller knew
		p.unlock()
		return nil
	}
	if a := q.reading; a != nil {
		p.unlock()
		return a.wait(ctx)
	}
	a, sent := newAttempt(), q.nowLocked()
	q.reading = a
	p.unlock()
	defer close(a.done)

	nodes, err := q.on.session.Queue(ctx, q.name)
	p.mu.Lock()
	defer p.unlock()
	q.reading = nil
	if err == nil {
		q.replaceLocked(nodes, sent)
	}
	return err
}

// blockers returns entries of which at least one must go before the claim can
// hold, and none if it holds. The nearest are chosen, so that a release does not
// wake the whole queue.
func blockers[S Session](c driver.Claim, ahead []*entry[S]) []*entry[S] {
	for i := len(ahead) - 1; i >= 0; i-- {
		if c.Mode == driver.Exclusive || ahead[i].Mode != c.Mode {
			return ahead[i : i+1]
		}
	}
	if c.Mode == driver.Counted && len(ahead) >= c.Limit {
		return ahead[len(ahead)-c.Limit:]
	}
	return nil
}
