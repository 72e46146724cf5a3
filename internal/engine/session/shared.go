package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// maxRoutine is how many joins and waiters' renewals a session has in flight.
// The rest wait in the client, where holders' renewals and releases pass them.
const maxRoutine = 128

// A sharedSession is a session with the claims that live on it.
type sharedSession[S Session] struct {
	pool       *Pool[S]
	session    S
	ttl        time.Duration
	opened     time.Time
	ctx        context.Context // ends when the session is given up
	cancel     context.CancelFunc
	reaperWake chan struct{}
	routine    chan struct{} // has an element for each routine request in flight

	users    int       // claims that are not known to be gone, and calls about none
	size     int       // of those claims, by Config.Size
	lastUsed time.Time // when users last fell
	until    time.Time // the latest confirmed life of the session
	renewal  *attempt  // the latest
	retired  bool      // it takes no new claims
	cutShort bool      // the store ended it before until
	queues   map[string]*knownQueue[S]

	// pendingRemovals are claims that must go from the store.
	pendingRemovals map[*claim[S]]struct{}
	// unconfirmedAdds were removed, but never seen. The request that adds one
	// may still be on its way, and would leave a node that lives as long as
	// the session.
	unconfirmedAdds []driver.Release
}

func newSharedSession[S Session](p *Pool[S], opened S, ttl time.Duration) *sharedSession[S] {
	s := &sharedSession[S]{
		pool: p, session: opened, ttl: ttl, opened: time.Now(), lastUsed: time.Now(),
		reaperWake: make(chan struct{}, 1), routine: make(chan struct{}, maxRoutine),
		queues: map[string]*knownQueue[S]{}, pendingRemovals: map[*claim[S]]struct{}{},
	}
	s.ctx, s.cancel = context.WithCancel(p.Life())
	return s
}

// renew returns a time until which the session lives. It shares a recent
// renewal, even one that is still in flight. An older one may be stuck on a dead
// server, and does not hold up the next.
//
// However long the session is, recent means about a second. Only a renewal shows
// a loss of data, and that the server which answers reads still has its quorum.
func (s *sharedSession[S]) renew(ctx context.Context, began time.Time) (time.Time, error) {
	length := min(s.ttl, s.session.Timeout())
	for {
		s.pool.mu.Lock()
		a := s.renewal
		mine := a == nil || storekit.Left(a.sent.Add(min(length, storekit.DefaultGrace)/8), began) <= 0 ||
			a.finished() && (a.err != nil || storekit.Left(a.until, began) < length*2/3)
		if mine {
			a = newAttempt()
			s.renewal = a
		}
		s.pool.unlock()

		if mine {
			a.until, a.err = s.session.Renew(ctx)
			s.pool.mu.Lock()
			if a.err == nil && a.until.After(s.until) {
				s.until = a.until
			}
			s.pool.unlock()
			close(a.done)
		}
		if err := a.wait(ctx); err != nil {
			return time.Time{}, err
		}
		if mine || storekit.Left(a.until, began) >= length*2/3 {
			return a.until, nil
		}
	}
}

// beginRoutine waits until a routine request may be sent.
func (s *sharedSession[S]) beginRoutine(ctx context.Context) error {
	select {
	case s.routine <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *sharedSession[S]) endRoutine() { <-s.routine }

func (s *sharedSession[S]) leave(size int) {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	s.leaveLocked(size)
}

func (s *sharedSession[S]) leaveLocked(size int) {
	s.users--
	s.size -= size
	s.lastUsed = time.Now()
	if s.retired && s.users == 0 {
		s.wakeReaper()
	}
}

func (s *sharedSession[S]) retireLocked() {
	if s.retired {
		return
	}
	s.retired = true
	current := s.pool.current
	current[s.ttl] = slices.DeleteFunc(current[s.ttl], func(other *sharedSession[S]) bool { return other == s })
	if len(current[s.ttl]) == 0 {
		delete(current, s.ttl)
	}
	s.wakeReaper()
}

// endIfExpired reports whether err says that the session has expired, and then
// gives it up and tells its claims.
func (s *sharedSession[S]) endIfExpired(err error) bool {
	if !errors.Is(err, ErrExpired) {
		return false
	}
	s.pool.mu.Lock()
	defer s.pool.unlock()
	if s.ctx.Err() == nil && storekit.Left(s.until, time.Now()) > 0 {
		// The store broke its word, so others may hold claims that it forgot.
		s.cutShort = true
		s.pool.startGraceLocked()
	}
	s.giveUpLocked((*claim[S]).loseLocked)
	return true
}

// giveUpLocked stops using the session, and calls end for each of its claims.
func (s *sharedSession[S]) giveUpLocked(end func(*claim[S])) {
	s.retireLocked()
	s.cancel()
	for _, q := range s.queues {
		q.clearLocked()
	}
	for _, c := range s.pool.claims {
		if c.on == s {
			end(c)
		}
	}
}
