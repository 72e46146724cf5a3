package baton

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
)

// briefHold is how short a hold must be for its heir's release to be worth waiting for.
const briefHold = 500 * time.Microsecond

// successors are a Locker's exclusive waiters, by the ID of the claim that the
// store showed directly ahead of each. If that is an exclusive hold of the same
// Locker, its Unlock grants the waiter without a round trip: no claim is ahead of
// the hold, and none can come between the two. No driver hands off by itself.
type successors struct {
	count atomic.Int64 // spares an uncontended Unlock the mutex
	mu    sync.Mutex   // taken after a claim's
	after map[string]successor
}

type successor struct {
	*claim
	shown int64 // the token with which the store showed it there
}

// add notes the claim that is ahead of c.
func (s *successors) add(c *claim, token int64, ahead string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.waited && c.mode() == driver.Exclusive {
		s.moveLocked(successor{c, token}, ahead)
	}
}

// remove is for a claim that waits no longer. A late notice cannot add it again.
func (s *successors) remove(c *claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waited = true
	s.moveLocked(successor{claim: c}, "")
}

// moveLocked needs the claim's mutex.
func (s *successors) moveLocked(next successor, ahead string) {
	if ahead == next.ahead {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.after[next.ahead].claim == next.claim {
		delete(s.after, next.ahead)
	}
	if ahead != "" {
		s.after[ahead] = next
	}
	next.ahead = ahead
	s.count.Store(int64(len(s.after)))
}

// handOff offers the lock to the waiter behind a hold that was unlocked in good
// time, and returns it, or nil.
func (s *successors) handOff(from *claim) *claim {
	if s.count.Load() == 0 || from.mode() != driver.Exclusive {
		return nil
	}
	s.mu.Lock()
	next := s.after[from.id]
	s.mu.Unlock()
	if next.claim == nil || next.name != from.name {
		return nil
	}
	next.inherited.Store(true)
	next.onNotice(driver.Notice{State: driver.Holding, Token: next.shown})
	return next.claim
}

// doubt follows a hand-off from a hold that turned out to be lost. The store may
// have forgotten the whole queue, so the heir asks at once, and those behind it
// wait for the store's word.
func (s *successors) doubt(heir *claim) {
	s.mu.Lock()
	maps.DeleteFunc(s.after, func(_ string, next successor) bool { return next.name == heir.name })
	s.count.Store(int64(len(s.after)))
	s.mu.Unlock()

	heir.mu.Lock()
	defer heir.mu.Unlock()
	if heir.doubted = true; heir.timer != nil && heir.err == nil {
		heir.timer.Reset(0)
	}
}
