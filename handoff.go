package baton

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/baton/baton/driver"
)

// successors are a Locker's exclusive waiters, by the ID of the claim that a
// confirmed reply showed directly ahead of each. If that is an exclusive hold
// of the same Locker, its Unlock grants the waiter without a round trip: no
// claim is ahead of the hold, and none can come between the two.
type successors struct {
	count atomic.Int64 // spares an uncontended Unlock the mutex
	mu    sync.Mutex
	after map[string]*claim
}

// set notes the claim that is ahead of c, or that there is none to go by. Only
// c's waiter calls it.
func (s *successors) set(c *claim, ahead string) {
	if ahead == c.ahead || c.mode() != driver.Exclusive {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.after[c.ahead] == c {
		delete(s.after, c.ahead)
	}
	if ahead != "" {
		s.after[ahead] = c
	}
	c.ahead = ahead
	s.count.Store(int64(len(s.after)))
}

// handOff grants the waiter behind a hold that was unlocked in good time, and
// returns it, or nil.
func (s *successors) handOff(from *claim) *claim {
	if s.count.Load() == 0 || from.mode() != driver.Exclusive {
		return nil
	}
	s.mu.Lock()
	next := s.after[from.id]
	s.mu.Unlock()
	if next == nil || next.name != from.name {
		return nil
	}
	next.inherited.Store(true)
	next.onNotice(driver.Notice{State: driver.Holding, Token: next.token})
	return next
}

// doubt follows a hand-off from a hold that turned out to be lost. The store may
// have forgotten the whole queue, so the heir asks at once, and those behind it
// wait for the store's word.
func (s *successors) doubt(heir *claim) {
	s.mu.Lock()
	maps.DeleteFunc(s.after, func(_ string, c *claim) bool { return c.name == heir.name })
	s.count.Store(int64(len(s.after)))
	s.mu.Unlock()

	heir.mu.Lock()
	defer heir.mu.Unlock()
	if heir.doubted = true; heir.timer != nil && heir.err == nil {
		heir.timer.Reset(0)
	}
}
