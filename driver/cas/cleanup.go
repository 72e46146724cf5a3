package cas

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// lineLife is how long a client remembers a name that it no longer uses.
	// The record can be removed by then, if it is still idle.
	lineLife = retention + 2*time.Second
	// sweepInterval is the least time between a client's sweeps.
	sweepInterval = 5 * time.Minute
	// sweepWait is how long after its start Close waits for a sweep's first page. A command then
	// removes more than it leaves, however soon it exits.
	sweepWait = time.Second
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
	switch {
	case l.users > 0 || s.lines[l.name] != l || s.workers.Life().Err() != nil:
	case s.waiters.Waits(l.name):
		l.idle.Reset(lineLife)
	default:
		delete(s.lines, l.name)
		if r := l.known(); r != nil {
			s.workers.Go(func(ctx context.Context) { s.remove(ctx, background, l.key, r) })
		}
	}
}

// remove ignores a failure, since a later sweep finds what is left.
func (s *Store) remove(ctx context.Context, rank rank, key string, r *record) {
	now, checked := s.clock.now()
	if deleter, ok := s.backend.(Deleter); ok && checked && r.removable(now) {
		_ = s.tidy(ctx, rank, func(ctx context.Context) error { return deleter.Delete(ctx, key, r.version) })
	}
}

// tidy makes a request whose outcome no call depends on.
func (s *Store) tidy(ctx context.Context, r rank, request func(context.Context) error) error {
	return s.admit(ctx, r, func() error {
		ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
		defer cancel()
		return request(ctx)
	})
}

// sweepIfDue removes, in the background, expired responses and the records of
// clients that ended too soon to remove their own.
func (s *Store) sweepIfDue() {
	if _, ok := s.backend.(Deleter); !ok || !s.clock.checked() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.swept.IsZero() && time.Since(s.swept) < sweepInterval {
		return
	}
	begun, firstPage := context.WithTimeout(s.workers.Life(), sweepWait)
	s.swept, s.sweepBegun = time.Now(), begun.Done()
	s.workers.Go(func(life context.Context) {
		defer firstPage()
		ctx, cancel := context.WithTimeout(life, sweepInterval)
		defer cancel()
		for page, more := "", true; more; more = page != "" {
			var listed []Record
			listed, page = s.stale(ctx, page)
			var tidying errgroup.Group
			tidying.SetLimit(parallelLoads)
			for _, stored := range listed {
				tidying.Go(func() error { return s.sweep(ctx, stored) })
			}
			if _ = tidying.Wait(); len(listed) > 0 { // the next sweep tries again
				firstPage()
			}
		}
	})
}

// stale returns no records and no next page after a failure.
func (s *Store) stale(ctx context.Context, page string) (listed []Record, next string) {
	sweeper, ok := s.backend.(Sweeper)
	if !ok {
		listed, _ = s.list(ctx, background, "")
		return listed, ""
	}
	if s.tidy(ctx, background, func(ctx context.Context) (err error) {
		now, _ := s.clock.now()
		listed, next, err = sweeper.Stale(ctx, time.UnixMicro(now.earliest), page)
		return err
	}) != nil {
		return nil, ""
	}
	return listed, next
}

// sweep removes a record if it can go. A live response that a Sweeper has returned is
// written again, so that it learns the time and does not return it to every client.
func (s *Store) sweep(ctx context.Context, stored Record) error {
	r, err := s.complete(ctx, background, stored)
	if err != nil {
		return err
	}
	if _, ok := s.backend.(Sweeper); !ok || !s.hasValue(r) {
		s.remove(ctx, background, stored.Key, r)
		return nil
	}
	return s.tidy(ctx, background, func(ctx context.Context) error {
		_, err := s.swap(ctx, stored.Key, r, false)
		return err
	})
}
