package session

import (
	"context"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

var gone = driver.Status{State: driver.Gone}

// A claim is what the client knows about one of its own claims.
type claim[S Session] struct {
	driver.Claim
	on    *sharedSession[S]
	queue *knownQueue[S]
	size  int
	added attempt // finishes when the one call of Add has returned

	key      string // with token, set once the store has shown its node
	token    int64
	entry    *entry[S] // from then on, until it is removed
	deadline time.Time
	timer    *time.Timer // ends the claim at its deadline

	state   state
	checked moment    // the latest request that showed its node unmarked was sent then
	ahead   string    // the ID that was last reported as directly ahead
	keep    time.Time // its node may stay until then, once it has ended

	// A claim is remembered until it is removed and its caller knows. Else a
	// repeated Enqueue would add it anew, for a late removal to take away.
	removed, callerKnows bool
	nodeStays            bool // it is removed only from the pool, so a release goes by its ID
}

// A state is where a claim stands for its caller. It only ever rises, except
// from woken to waiting.
type state uint8

const (
	joining state = iota // its caller has had no answer yet
	waiting              // its caller was told so
	woken                // it was told to ask again, because it may hold
	holding              // its caller was told so, or has said so after a hand-off
	moving               // it holds, and its node is being taken off the session

	// A claim that has ended never holds again: a request to remove it may be
	// on its way.
	lost     // the store does not have it on this session, or cannot grant it
	lapsed   // it was not renewed in time
	released // Release was called
)

func (s state) waits() bool { return s == waiting || s == woken }
func (s state) holds() bool { return s == holding || s == moving }
func (s state) ended() bool { return s >= lost }

// setLocked is the one way to a state in which the claim waits, or from it.
func (c *claim[S]) setLocked(next state) {
	waited := c.state.waits()
	c.state = next
	if waited {
		c.queue.waiters--
	}
	if next.waits() {
		c.queue.waiters++
	}
	if waited || next.waits() {
		c.queue.planLocked()
	}
}

// Enqueue implements driver.Driver.
func (p *Pool[S]) Enqueue(ctx context.Context, dc driver.Claim) (st driver.Status, err error) {
	if c := p.find(dc.ID); c != nil {
		st, err = c.renew(ctx, time.Now(), dc.Held)
	} else {
		st, err = p.add(ctx, dc)
	}
	return p.answer(dc.ID, st, err)
}

// Renew implements driver.Driver.
func (p *Pool[S]) Renew(ctx context.Context, dc driver.Claim) (driver.Status, error) {
	c := p.find(dc.ID)
	if c == nil {
		return gone, nil
	}
	st, err := c.renew(ctx, time.Now(), dc.Held)
	return p.answer(dc.ID, st, err)
}

func (p *Pool[S]) answer(id string, st driver.Status, err error) (driver.Status, error) {
	if err == nil && (st.State == driver.Gone || st.State == driver.Busy) || storekit.IsFinal(err) {
		p.noteCallerKnows(id)
	}
	return st, err
}

// noteCallerKnows notes that the caller will not enqueue the claim again.
func (p *Pool[S]) noteCallerKnows(id string) {
	p.mu.Lock()
	defer p.unlock()
	if c := p.claims[id]; c != nil {
		c.callerKnows = true
		if c.removed {
			delete(p.claims, id)
		}
	}
}

// Has reports whether the pool knows a claim with this ID.
func (p *Pool[S]) Has(id string) bool { return p.find(id) != nil }

func (p *Pool[S]) find(id string) *claim[S] {
	p.mu.Lock()
	defer p.unlock()
	return p.claims[id]
}

// add sends a new claim to the store.
func (p *Pool[S]) add(ctx context.Context, dc driver.Claim) (driver.Status, error) {
	began, size := time.Now(), 0
	if p.config.Size != nil {
		size = p.config.Size(dc)
	}
	var until time.Time
	s, err := p.acquire(ctx, dc.TTL, size, func(s *sharedSession[S]) (err error) {
		until, err = s.renew(ctx, began)
		return err
	})
	if err != nil {
		return driver.Status{}, err
	}
	if err := s.beginRoutine(ctx); err != nil {
		s.leave(size)
		return driver.Status{}, err
	}
	c, isNew := s.admit(dc, size)
	if !isNew {
		s.endRoutine()
		return c.renew(ctx, began, false)
	}
	since, err := c.send(ctx)
	s.endRoutine()
	if err != nil {
		return c.failed(err)
	}
	return c.look(ctx, since, storekit.Left(until, began))
}

// admit makes the claim the user of the session that the caller was.
func (s *sharedSession[S]) admit(dc driver.Claim, size int) (c *claim[S], isNew bool) {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	if c = s.pool.claims[dc.ID]; c != nil {
		s.leaveLocked(size)
		return c, false
	}
	c = &claim[S]{
		Claim: dc, on: s, queue: s.joinQueueLocked(dc.Name), size: size,
		added: attempt{done: make(chan struct{})}, deadline: time.Now().Add(dc.TTL),
	}
	c.timer = time.AfterFunc(dc.TTL, func() { c.endIfLapsed() })
	s.pool.claims[c.ID] = c
	if s.ctx.Err() != nil { // given up since it was acquired
		c.forgetLocked()
	}
	return c, true
}

// send makes the one call of Add, and returns the moment before it.
func (c *claim[S]) send(ctx context.Context) (moment, error) {
	defer close(c.added.done)
	p, q := c.on.pool, c.queue
	p.mu.Lock()
	since, read := q.nowLocked(), q.claims <= shortQueue && q.length <= shortQueue
	p.unlock()

	own, nodes, err := c.on.session.Add(ctx, c.Claim, read)

	p.mu.Lock()
	defer p.unlock()
	switch {
	case storekit.IsFinal(err), err == nil && own.Key == "":
		c.forgetLocked()
	case err == nil:
		c.checked = since
		q.insertLocked(c, own, since)
		if nodes != nil {
			q.replaceLocked(nodes, since)
		}
	}
	return since, err
}

func (c *claim[S]) renew(ctx context.Context, began time.Time, held bool) (driver.Status, error) {
	if c.endIfLapsed() {
		return gone, nil
	}
	if err := c.added.wait(ctx); err != nil {
		return driver.Status{}, err
	}
	until, since, err := c.renewSession(ctx, began, held)
	if err != nil {
		return c.failed(err)
	}
	p := c.on.pool
	p.mu.Lock()
	unseen := c.key == ""
	if held && c.state.waits() { // by a hand-off inside the process
		c.setLocked(holding)
	}
	p.unlock()
	if unseen {
		if err := c.search(ctx, since); err != nil {
			return c.failed(err)
		}
	}
	return c.look(ctx, since, storekit.Left(until, began))
}

// renewSession returns how long the session lives, and the moment from which answers about
// nodes count. If it is slow, a holder's node is asked about meanwhile, which saves a round trip.
func (c *claim[S]) renewSession(ctx context.Context, began time.Time, held bool) (until time.Time, since moment, err error) {
	p := c.on.pool
	var early *time.Timer
	var shown chan moment
	if held {
		shown = make(chan moment, 1)
		early = time.AfterFunc(min(c.on.ttl, storekit.DefaultGrace)/32, func() { shown <- c.confirmNode(ctx) })
	}
	until, err = c.on.renew(ctx, began)
	if held && !early.Stop() && err == nil {
		since = <-shown
	}
	if since == 0 {
		p.mu.Lock()
		defer p.unlock()
		since = c.queue.nowLocked()
	}
	return until, since, err
}

// confirmNode returns the moment before a request that has shown the claim's node, or zero.
func (c *claim[S]) confirmNode(ctx context.Context) moment {
	p := c.on.pool
	p.mu.Lock()
	own, key, sent := c.entry, c.key, c.queue.nowLocked()
	p.unlock()
	if own == nil {
		return 0
	}
	if found, err := c.on.session.Confirm(ctx, key); err != nil || found != Present {
		return 0
	}
	p.mu.Lock()
	defer p.unlock()
	own.seen, c.checked = max(own.seen, sent), max(c.checked, sent)
	return sent
}

// search looks for a claim whose Add was not answered.
func (c *claim[S]) search(ctx context.Context, since moment) error {
	p := c.on.pool
	own, err := c.on.session.Find(ctx, c.Claim)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.unlock()
	switch {
	case c.key != "": // another call was first
	case own.Key == "":
		c.forgetUnseenLocked()
	case own.Elsewhere:
		c.letNodeStayLocked()
		c.forgetLocked()
	default:
		c.queue.insertLocked(c, own, since)
	}
	return nil
}

func (c *claim[S]) failed(err error) (driver.Status, error) {
	if c.on.endIfExpired(err) {
		return gone, nil
	}
	return driver.Status{}, err
}

func (c *claim[S]) notifyLocked(n driver.Notice) {
	c.on.pool.notices = append(c.on.pool.notices, notice{c.Notify, n})
}

// wakeLocked has a waiter ask again, because it may hold.
func (c *claim[S]) wakeLocked() {
	if c.state == waiting {
		c.state = woken
		c.notifyLocked(driver.Notice{})
	}
}
