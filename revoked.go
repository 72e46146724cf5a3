package baton

import (
	"errors"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// stopping returns when a holder that is lost now must have stopped, and until when
// it may put that off by lingering, or zero.
//
// If the store has revoked or forgotten the claim, its wait began after the holder's
// last check-in, which is usually a third of that wait ago. A holder that is past its MaxHold checks in
// no more, so it cannot rely on the rest of a long lease either.
func (c *claim) stopping(now time.Time) (stopBy, limit time.Time) {
	const wait = storekit.DefaultGrace
	end := c.lease.sent.Add(c.lease.length)
	soon := now.Add(min(wait/2, max(storekit.Left(c.lease.heard.Add(wait-wait/10), now), wait/20)))
	switch {
	case errors.Is(c.err, errGone):
		limit = now.Add(c.ttl)
	case errors.Is(c.err, errOverstayed) && c.locker.features.Revoke && end.Sub(now) > wait:
		limit = end
	default:
		return end, time.Time{}
	}
	if end.Before(soon) {
		return end, limit
	}
	return soon, limit
}

// linger keeps a lost claim in the way until its holder unlocks, or until the
// limit, also if it is revoked. A renewal cannot tell a revoked claim from one that is gone, but the
// answer to this release can.
func (c *claim) linger(pause time.Duration, limit time.Time) {
	stay := min(c.ttl, storekit.DefaultGrace)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.locks == 0 || !c.locker.features.Revoke {
		return
	}
	c.timer = time.AfterFunc(min(pause, stay/6), func() {
		sent := time.Now()
		stay := min(stay, limit.Sub(sent).Truncate(time.Millisecond))
		if stay <= 0 || c.locker.calls.Err() != nil {
			return
		}
		c.linger(forever, limit) // first, so that a request that hangs does not delay the next
		err := c.locker.driver.Release(c.locker.deadlines.forCall(c.ttl), driver.Release{Name: c.name, ID: c.id, After: stay, Strict: true})
		if err == nil {
			c.emit(Event{Kind: EventRevoked, Token: c.token, Since: c.granted, StopBy: sent.Add(stay - stay/5)})
		} else if errors.Is(err, driver.ErrGone) {
			c.stopTimer()
		}
	})
}

func (c *claim) stopTimer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
	}
}
