// Package password carries a source of passwords from the command to the store
// that it opens, which asks the source for each new connection. It also runs the
// programs that print passwords and tokens.
package password

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/baton/baton/driver"
)

const (
	// fresh is how long one answer, or one failure, serves every caller. So the
	// connections that open together share a run.
	fresh = time.Second
	// reusable is how long [Source.Recent] gives a password that nobody has rejected.
	reusable = 30 * time.Second
	// patience is how long a run is waited for while the password before it may still work.
	patience = 500 * time.Millisecond
)

// A Source fetches passwords, one at a time.
type Source struct {
	fetch func() (string, error)

	mu     sync.Mutex
	latest *answer
	good   *answer // the latest that has a password
}

type answer struct {
	done     chan struct{} // closed once the next three are set
	password string
	err      error
	at       time.Time

	rejected bool // guarded by Source.mu
}

// NewSource takes a function that returns within a time limit of its own, and
// whose errors have no secret.
func NewSource(fetch func() (string, error)) *Source { return &Source{fetch: fetch} }

// Fresh returns a password that has just been fetched. A failure is a
// [driver.NotNow], since the command has checked that the source can work.
func (s *Source) Fresh(ctx context.Context) (string, error) { return s.get(ctx, fresh) }

// Recent is Fresh for a client that connects often, and that calls Rejected.
func (s *Source) Recent(ctx context.Context) (string, error) { return s.get(ctx, reusable) }

// Rejected says that a login has failed. It does nothing for a nil Source.
func (s *Source) Rejected() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.good != nil {
		s.good.rejected = true
	}
}

// get leaves the fetch running when ctx ends, for the caller's next attempt. If the fetch
// is slow or fails, it gives the last password, unless that was rejected.
func (s *Source) get(ctx context.Context, age time.Duration) (string, error) {
	s.mu.Lock()
	if s.latest == nil || s.latest.olderThan(age) {
		next := &answer{done: make(chan struct{})}
		s.latest = next
		go func() {
			defer close(next.done)
			next.password, next.err = s.fetch()
			if next.at = time.Now(); next.err == nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.good = next
			}
		}()
	}
	a, before := s.latest, s.good
	var slow <-chan time.Time
	if before != nil && before.rejected {
		before = nil
	} else if before != nil {
		slow = time.After(patience)
	}
	s.mu.Unlock()
	select {
	case <-a.done:
	case <-slow:
		return before.password, nil
	case <-ctx.Done():
		return "", fmt.Errorf("waiting for the password command: %w", ctx.Err())
	}
	if a.err != nil && before != nil {
		return before.password, nil
	} else if a.err != nil {
		return "", &driver.NotNow{After: fresh, Err: a.err}
	}
	return a.password, nil
}

func (a *answer) olderThan(age time.Duration) bool {
	select {
	case <-a.done:
	default:
		return false
	}
	if a.rejected || a.err != nil {
		age = fresh
	}
	return time.Since(a.at) >= age
}

type sourceKey struct{}

// With returns a context for driver.Open, whose store then ignores the password in its address.
func With(ctx context.Context, s *Source) context.Context {
	return context.WithValue(ctx, sourceKey{}, s)
}

// From returns the context's Source, or nil.
func From(ctx context.Context) *Source {
	s, _ := ctx.Value(sourceKey{}).(*Source)
	return s
}
