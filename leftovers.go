package baton

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// leftovers are the claims that a Locker is removing in the background. A try
// lets them go first, or it could be busy because of a claim that nobody wants.
type leftovers struct {
	mu     sync.Mutex
	byName map[string]map[chan struct{}]struct{}
}

// add notes a leftover until removed is called.
func (s *leftovers) add(name string) (removed func()) {
	gone := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[name] == nil {
		s.byName[name] = map[chan struct{}]struct{}{}
	}
	s.byName[name][gone] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.byName[name], gone); len(s.byName[name]) == 0 {
			delete(s.byName, name)
		}
		close(gone)
	}
}

// await returns true when the name's present leftovers are gone or limit has
// passed, and false if it waits until quit is closed.
func (s *leftovers) await(name string, limit time.Duration, quit <-chan struct{}) bool {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.byName[name]))
	s.mu.Unlock()
	if len(all) == 0 {
		return true
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for _, gone := range all {
		select {
		case <-gone:
		case <-timer.C:
			return true
		case <-quit:
			return false
		}
	}
	return true
}
