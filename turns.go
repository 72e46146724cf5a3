package baton

import (
	"context"
	"fmt"
	"runtime"
	"time"
)

// A level is one step in the nesting of a hold. The grant is the lowest, and each
// goroutine that re-enters stands on the level of the context that it used. Only
// one level stands on another at a time, so a claim's levels form a stack.
//
// Levels are guarded by claim.mu.
type level struct {
	below     *level
	goroutine uint64        // that re-entered; zero for the grant
	locks     int           // that are on it and not unlocked yet
	turn      chan struct{} // full while a level stands on this one; senders are served in order
}

// takeTurn returns the level for a re-entry of k, or nil if k was unlocked first.
func (k *Lock) takeTurn(ctx context.Context, s *settings, wait time.Duration) (*level, error) {
	c, me := k.claim, goroutineID()
	c.mu.Lock()
	if k.unlocked {
		c.mu.Unlock()
		return nil, nil
	}
	if c.top == nil { // so k is the grant
		c.top = &level{locks: 1, turn: make(chan struct{}, 1)}
		k.level = c.top
	}
	for at := c.top; at != k.level; at = at.below {
		if at.goroutine == me {
			at.locks++
			c.mu.Unlock()
			return at, nil
		}
	}
	c.mu.Unlock()

	if got, err := k.awaitTurn(ctx, s, wait); !got {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.unlocked {
		<-k.level.turn
		return nil, nil
	}
	c.top = &level{below: k.level, goroutine: me, locks: 1, turn: make(chan struct{}, 1)}
	return c.top, nil
}

// awaitTurn fills the turn of k's level, unless k or the wait ends first.
func (k *Lock) awaitTurn(ctx context.Context, s *settings, wait time.Duration) (got bool, _ error) {
	select {
	case k.level.turn <- struct{}{}:
		return true, nil
	default:
	}
	c := k.claim
	long := time.AfterFunc(longWait, func() {
		s.log.WarnContext(ctx, "baton: waiting for another goroutine that has re-entered the same hold", "lock", c.name)
	})
	defer long.Stop()
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	select {
	case k.level.turn <- struct{}{}:
		return true, nil
	case <-timeout.C:
		return false, lockError(c.name, fmt.Errorf("%w, where another goroutine has re-entered it", &BusyError{Name: c.name, Holder: c.owner}))
	case <-ctx.Done():
	case <-k.ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		return false, lockError(c.name, contextError(ctx))
	case k.isUnlocked():
		return false, nil
	}
	return false, context.Cause(k.ctx)
}

// leaveLocked takes a Lock off its level, if it has one. A level that is empty
// stays until those above it are, so that their work still excludes its siblings'.
func (c *claim) leaveLocked(at *level) {
	if at == nil {
		return
	}
	for at.locks--; c.top.locks == 0 && c.top.below != nil; {
		c.top = c.top.below
		<-c.top.turn
	}
}

// goroutineID reads the number in "goroutine 7 [running]:". Nothing else tells one
// goroutine that re-enters twice from two that were given the same context.
func goroutineID() (id uint64) {
	var header [32]byte
	_, _ = fmt.Sscanf(string(header[:runtime.Stack(header[:], false)]), "goroutine %d", &id)
	return id
}
