package baton

import (
	"maps"
	"slices"
	"sync"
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

// of returns a channel for each of the name's leftovers, closed when it is gone.
func (s *leftovers) of(name string) []chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.byName[name]))
}
