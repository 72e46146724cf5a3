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
	timer    *time.Timer // drops the claim at its deadline

	holding  bool
	waiting  bool // its caller was told so, and it is not dropped
	woken    bool // it was told to ask again, because it may hold
	deferred bool // it waits only for the end of the pool's grace

	// A dropped claim never holds again: a request to remove it may be on its
	// way. Its node may stay until keep.
	dropped  bool
	keep     time.Time
	lapsed   bool // it was dropped at its deadline
	released bool // Release was called
	moving   bool // Move was called

	// A claim is remembered until it is removed and its caller knows. Else a
	// repeated Enqueue would add it anew, for a late removal to take away.
	removed, callerKnows bool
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
	c.timer = time.AfterFunc(dc.TTL, func() { c.dropIfLapsed() })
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
	since, lastToken, read := q.nowLocked(), p.lastToken, q.claims <= shortQueue && q.length <= shortQueue
	p.unlock()

	own, nodes, err := c.on.session.Add(ctx, c.Claim, read)

	p.mu.Lock()
	defer p.unlock()
	switch {
	case storekit.IsFinal(err), err == nil && own.Key == "":
		c.forgetLocked()
	case err == nil:
		p.noteTokenLocked(own.Token, lastToken)
		q.insertLocked(c, own, since)
		if nodes != nil {
			q.replaceLocked(nodes, since)
		}
	}
	return since, err
}

func (c *claim[S]) renew(ctx context.Context, began time.Time, held bool) (driver.Status, error) {
	if c.dropIfLapsed() {
		return gone, nil
	}
	if err := c.added.wait(ctx); err != nil {
		return driver.Status{}, err
	}
	until, err := c.on.renew(ctx, began)
	if err != nil {
		return c.failed(err)
	}
	p := c.on.pool
	p.mu.Lock()
	since, unseen := c.queue.nowLocked(), c.key == ""
	if held && c.waiting { // by a hand-off inside the process
		c.holding = true
		c.queue.setWaitingLocked(c, false)
	}
	p.unlock()
	if unseen {
		if err := c.search(ctx, since); err != nil {
			return c.failed(err)
		}
	}
	return c.look(ctx, since, storekit.Left(until, began))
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
	if !c.woken {
		c.woken = true
		c.notifyLocked(driver.Notice{})
	}
}
