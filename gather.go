package baton

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// gatherLimit keeps the promise of 10 ms, since a timer fires up to a millisecond late.
const gatherLimit = 9 * time.Millisecond

// gatherings hold back a Locker's new exclusive waiters on a name while it has
// others in that queue, and then send them together. They get places next to
// each other, so the lock passes between them without a round trip.
type gatherings struct {
	count  atomic.Int64 // spares an uncontended lock the mutex
	mu     sync.Mutex
	byName map[string]*gathering
}

// A gathering exists while queued is above zero.
type gathering struct {
	queued int         // exclusive claims that the store has shown as waiting
	unsent []*claim    // in the order of their calls
	timer  *time.Timer // runs from the first of those
}

// noteQueued is called once for a claim, when the store shows that it waits.
func (gs *gatherings) noteQueued(c *claim) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := gs.byName[c.name]
	if g == nil {
		g = new(gathering)
		gs.byName[c.name] = g
		gs.count.Add(1)
	}
	g.queued++
}

// noteLeft follows noteQueued, when the claim holds or its waiter has given up.
func (gs *gatherings) noteLeft(c *claim) {
	gs.mu.Lock()
	g := gs.byName[c.name]
	g.queued--
	last := g.queued == 0
	if last {
		delete(gs.byName, c.name)
		gs.count.Add(-1)
	}
	gs.mu.Unlock()
	if last {
		gs.send(g)
	}
}

// add returns the gathering that will send a new claim's Enqueue, or nil if there is none.
func (gs *gatherings) add(c *claim) *gathering {
	if gs.count.Load() == 0 {
		return nil
	}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := gs.byName[c.name]
	if g == nil {
		return nil
	}
	if g.unsent = append(g.unsent, c); g.timer == nil {
		g.timer = time.AfterFunc(gatherLimit, func() { gs.send(g) })
	}
	return g
}

// withdraw reports whether the claim was still unsent. It then never will be.
func (gs *gatherings) withdraw(g *gathering, c *claim) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	i := slices.Index(g.unsent, c)
	if i >= 0 {
		g.unsent = slices.Delete(g.unsent, i, i+1)
	}
	return i >= 0
}

func (gs *gatherings) send(g *gathering) {
	gs.mu.Lock()
	claims := g.unsent
	if g.timer != nil {
		g.timer.Stop()
	}
	g.unsent, g.timer = nil, nil
	gs.mu.Unlock()
	for i, c := range claims {
		c.startRequest(i < len(claims)-1)
	}
}
