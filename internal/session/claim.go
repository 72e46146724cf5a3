package session

import (
	"context"
	"time"

	"github.com/baton/baton/driver"
)

var gone = driver.Status{State: driver.Gone}

// A claim is what the client knows about one of its own claims.
type claim[S Session] struct {
	driver.Claim
	lease *lease[S]
	added attempt // finishes when the one call of Add has returned

	ticket   Ticket
	holding  bool
	woken    bool
	watches  []*watch[S]
	deadline time.Time
	timer    *time.Timer // drops the claim at its deadline

	// A dropped claim never holds again: a request to remove it may be on its
	// way. Its node may stay until keep.
	dropped bool
	keep    time.Time

	// A claim is remembered until it is removed and its caller knows. Else a
	// repeated Enqueue would add it anew, for a late removal to take away.
	removed, told bool
}

// Enqueue implements driver.Driver.
func (p *Pool[S]) Enqueue(ctx context.Context, dc driver.Claim) (driver.Status, error) {
	st, err := p.enqueue(ctx, dc)
	if err == nil && (st.State == driver.Gone || st.State == driver.Busy) {
		p.tell(dc.ID)
	}
	return st, err
}

func (p *Pool[S]) enqueue(ctx context.Context, dc driver.Claim) (driver.Status, error) {
	began := time.Now()
	if c := p.find(dc.ID); c != nil {
		return c.renew(ctx, began)
	}
	var until time.Time
	l, err := p.acquire(ctx, dc.TTL, func(l *lease[S]) (err error) {
		until, err = l.renew(ctx, began)
		return err
	})
	if err != nil {
		return driver.Status{}, err
	}
	c, isNew := l.admit(dc)
	if !isNew {
		return c.renew(ctx, began)
	}
	view, err := l.session.Add(ctx, dc)
	close(c.added.done)
	if err != nil {
		if refused(err) { // perhaps after the node was made
			c.doom()
		}
		return c.failed(err)
	}
	return c.settle(ctx, view, Left(until, began))
}

// Renew implements driver.Driver.
func (p *Pool[S]) Renew(ctx context.Context, dc driver.Claim) (driver.Status, error) {
	c := p.find(dc.ID)
	if c == nil {
		return gone, nil
	}
	st, err := c.renew(ctx, time.Now())
	if err == nil && (st.State == driver.Gone || st.State == driver.Busy) {
		p.tell(dc.ID)
	}
	return st, err
}

// Release implements driver.Driver. If it fails for a claim of this client, the
// removal is tried again in the background.
func (p *Pool[S]) Release(ctx context.Context, r driver.Release) error {
	c := p.find(r.ID)
	if c == nil {
		return p.With(ctx, func(s S) error { return s.Remove(ctx, r, "") })
	}
	defer p.tell(r.ID)
	return c.release(ctx, r.After)
}

// tell notes that the caller will not ask about the claim again.
func (p *Pool[S]) tell(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.claims[id]; c != nil {
		if c.told = true; c.removed {
			delete(p.claims, id)
		}
	}
}

func (p *Pool[S]) find(id string) *claim[S] {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.claims[id]
}

// admit makes the claim the user of the session that the caller was.
func (l *lease[S]) admit(dc driver.Claim) (c *claim[S], isNew bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if c = l.pool.claims[dc.ID]; c != nil {
		l.unuse()
		return c, false
	}
	c = &claim[S]{Claim: dc, lease: l, added: attempt{done: make(chan struct{})}, deadline: time.Now().Add(dc.TTL)}
	c.timer = time.AfterFunc(dc.TTL, func() { c.lapsed() })
	l.pool.claims[c.ID] = c
	if l.ctx.Err() != nil { // given up since it was acquired
		c.forget()
	}
	return c, true
}

func (c *claim[S]) renew(ctx context.Context, began time.Time) (driver.Status, error) {
	if c.lapsed() {
		return gone, nil
	}
	if err := c.added.wait(ctx); err != nil {
		return driver.Status{}, err
	}
	until, err := c.lease.renew(ctx, began)
	if err != nil {
		return c.failed(err)
	}
	mu := &c.lease.pool.mu
	mu.Lock()
	probe := Probe{Claim: c.Claim, Ticket: c.ticket, Holding: c.holding, Woken: c.woken}
	c.woken = false
	mu.Unlock()

	view, err := c.lease.session.Look(ctx, probe)
	if err != nil {
		return c.failed(err)
	}
	return c.settle(ctx, view, Left(until, began))
}

func (c *claim[S]) failed(err error) (driver.Status, error) {
	if c.lease.expired(err) {
		return gone, nil
	}
	return driver.Status{}, err
}

// settle acts on what the store showed, for a session that is good for lease.
func (c *claim[S]) settle(ctx context.Context, view View, lease time.Duration) (driver.Status, error) {
	st := c.record(view, min(lease, c.TTL))
	if st.State == driver.Busy {
		return st, c.release(ctx, 0)
	}
	return st, nil
}

func (c *claim[S]) record(view View, lease time.Duration) driver.Status {
	mu := &c.lease.pool.mu
	mu.Lock()
	defer mu.Unlock()
	switch {
	case c.dropped:
		return gone
	case view.Token == 0:
		c.forgetRemoved(c.ticket)
		return gone
	}
	c.ticket = view.Ticket
	st := driver.Status{State: driver.Holding, Token: view.Token, Lease: lease}
	blocking := blockers(c.Claim, view.Ahead)
	switch {
	case c.holding || len(blocking) == 0:
		c.holding, blocking = true, nil
	case c.Try:
		c.drop(0)
		return driver.Status{State: driver.Busy, Holder: view.Holder}
	default:
		st.State, st.Holder = driver.Waiting, view.Holder
	}
	c.watch(blocking)
	c.deadline = time.Now().Add(c.TTL)
	c.timer.Reset(c.TTL)
	return st
}

// lapsed reports whether the claim is dropped, and drops it if its time is up.
func (c *claim[S]) lapsed() bool {
	mu := &c.lease.pool.mu
	mu.Lock()
	defer mu.Unlock()
	if !c.dropped && !time.Now().Before(c.deadline) {
		c.drop(0)
		c.reapLater()
	}
	return c.dropped
}

// doom drops the claim and leaves its removal to the background.
func (c *claim[S]) doom() {
	mu := &c.lease.pool.mu
	mu.Lock()
	defer mu.Unlock()
	c.drop(0)
	c.reapLater()
}

func (c *claim[S]) release(ctx context.Context, after time.Duration) error {
	mu := &c.lease.pool.mu
	mu.Lock()
	c.drop(after)
	removed := c.removed
	mu.Unlock()
	if removed {
		return nil
	}
	err := c.remove(ctx)
	if err == nil || c.lease.expired(err) {
		return nil
	}
	mu.Lock()
	defer mu.Unlock()
	c.reapLater()
	return err
}

// remove makes one try at removing a dropped claim.
func (c *claim[S]) remove(ctx context.Context) error {
	mu := &c.lease.pool.mu
	mu.Lock()
	r, ticket := driver.Release{Name: c.Name, ID: c.ID, After: max(0, time.Until(c.keep))}, c.ticket
	mu.Unlock()
	if err := c.lease.session.Remove(ctx, r, ticket.Key); err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	c.forgetRemoved(ticket)
	return nil
}

// drop needs the pool's mutex, as do the methods below. A claim that has lapsed
// or was released at once cannot be kept any more.
func (c *claim[S]) drop(after time.Duration) {
	if after <= 0 {
		c.keep = time.Time{}
	} else if !c.dropped {
		c.keep = time.Now().Add(after)
	}
	c.dropped = true
	c.timer.Stop()
	c.watch(nil)
}

func (c *claim[S]) reapLater() {
	if !c.removed {
		c.lease.doomed[c] = struct{}{}
		c.lease.wake()
	}
}

// forgetRemoved takes the ticket that the claim had before the store showed it
// to be gone. With none it becomes a stray, and its session is retired so that
// strays do not pile up.
func (c *claim[S]) forgetRemoved(ticket Ticket) {
	if l := c.lease; ticket.Token == 0 && !c.removed {
		l.strays = append(l.strays, driver.Release{Name: c.Name, ID: c.ID})
		l.retire()
	}
	c.forget()
}

func (c *claim[S]) forget() {
	if !c.removed {
		c.drop(0)
		if c.removed = true; c.told {
			delete(c.lease.pool.claims, c.ID)
		}
		delete(c.lease.doomed, c)
		c.lease.unuse()
	}
}
