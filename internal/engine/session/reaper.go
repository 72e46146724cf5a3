package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

const (
	// idleTime is how long a session without claims is kept for the next one.
	idleTime = time.Minute
	// reapTime is how long removals may fail before a session that has no
	// other use is left to expire, which removes the claims too.
	reapTime = time.Minute
	// reapPause is the least time between two rounds of removals.
	reapPause = 100 * time.Millisecond
	// failurePause is added to it for each removal that failed, up to
	// maxReapPause, so that a heap of refused ones does not load the store.
	failurePause = 10 * time.Millisecond
	maxReapPause = 5 * time.Second
)

func (s *sharedSession[S]) wakeReaper() { storekit.Signal(s.reaperWake) }

// runReaper is the session's one goroutine. It removes what must go, and closes
// the session when it has no more use.
func (s *sharedSession[S]) runReaper(context.Context) {
	rest := min(s.ttl/2, idleTime)
	for reaped := time.Now(); s.ctx.Err() == nil; {
		failures := s.reap()
		pause := min(reapPause+time.Duration(failures)*failurePause, maxReapPause)
		if failures == 0 {
			reaped, pause = time.Now(), rest
		}
		if s.retireIfUnused(time.Since(reaped) > reapTime+rest) {
			break
		}
		storekit.Sleep(s.ctx, pause, s.reaperWake)
	}
	s.pool.mu.Lock()
	empty := s.users == 0
	s.giveUpLocked((*claim[S]).forgetLocked)
	s.pool.unlock()
	s.session.Close(empty)
}

func (s *sharedSession[S]) retireIfUnused(removalsAreStuck bool) bool {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	unused := s.users == 0 && (s.retired || time.Since(s.lastUsed) > idleTime) ||
		s.users == len(s.pendingRemovals) && removalsAreStuck
	if unused {
		s.retireLocked()
	}
	return unused
}

// reap makes one round of removals, and returns how many failed. One that fails
// does not hold up the others, unless the store does not answer at all.
func (s *sharedSession[S]) reap() (failures int) {
	s.pool.mu.Lock()
	pending, unconfirmed := slices.Collect(maps.Keys(s.pendingRemovals)), s.unconfirmedAdds
	s.pool.unlock()

	answered := func(remove func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(s.ctx, min(max(s.ttl/2, time.Second), 5*time.Second))
		defer cancel()
		if err := remove(ctx); err != nil && !errors.Is(err, driver.ErrGone) && !s.endIfExpired(err) {
			failures++
		}
		return ctx.Err() == nil
	}
	for _, c := range pending {
		if !answered(c.remove) {
			return failures + 1
		}
	}
	for _, r := range unconfirmed {
		if !answered(func(ctx context.Context) error { return s.session.Remove(ctx, r, "") }) {
			return failures + 1
		}
	}
	return failures
}
