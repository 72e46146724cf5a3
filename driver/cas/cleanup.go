package cas

import (
	"context"
	"time"
)

const (
	// lineLife is how long a client remembers a name that it no longer uses.
	// The record can be removed by then, if it is still idle.
	lineLife = retention + 2*time.Second
	// sweepInterval is the least time between a client's sweeps.
	sweepInterval = 5 * time.Minute
)

func (s *Store) useLine(name string) *line {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lines[name]
	if l == nil {
		l = newLine(s, name)
		s.lines[name] = l
	}
	l.users++
	return l
}

func (s *Store) leaveLine(l *line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch l.users--; {
	case l.users > 0 || s.workers.Life().Err() != nil:
	case l.idle == nil:
		l.idle = time.AfterFunc(lineLife, func() { s.dropLine(l) })
	default:
		l.idle.Reset(lineLife)
	}
}

// dropLine forgets a name that nobody here waits for, and removes its record if
// that is no longer needed.
func (s *Store) dropLine(l *line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.users > 0 || s.lines[l.name] != l || s.workers.Life().Err() != nil:
	case len(l.waiters) > 0:
		l.idle.Reset(lineLife)
	default:
		delete(s.lines, l.name)
		if r := l.latest; r != nil {
			s.workers.Go(func(ctx context.Context) { s.remove(ctx, l.key, r) })
		}
	}
}

// remove ignores a failure, since a later sweep finds what is left.
func (s *Store) remove(ctx context.Context, key string, r *record) {
	if deleter, ok := s.backend.(Deleter); ok && r.removable(s.clock.now()) {
		ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
		defer cancel()
		_ = deleter.Delete(ctx, key, r.version)
	}
}

// sweepIfDue removes, in the background, expired responses and the records of
// clients that ended too soon to remove their own.
func (s *Store) sweepIfDue() {
	if _, ok := s.backend.(Deleter); !ok {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.swept.IsZero() && time.Since(s.swept) < sweepInterval {
		return
	}
	s.swept = time.Now()
	s.workers.Go(func(life context.Context) {
		ctx, cancel := context.WithTimeout(life, sweepInterval)
		defer cancel()
		listed, _ := s.list(ctx, "") // the next sweep tries again
		for _, stored := range listed {
			if r, err := s.complete(ctx, stored); err == nil && ctx.Err() == nil {
				s.remove(life, stored.Key, r)
			}
		}
	})
}
