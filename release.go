package baton

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// releaseWithin removes the claim, leaving the name taken until keep. It waits
// for the first request, and returns nil unless the store refused or, if
// strict is set, no longer had the claim.
func (c *claim) releaseWithin(ctx context.Context, keep time.Time, strict bool) error {
	deadline, bounded := ctx.Deadline()
	if ctx.Err() == nil && (!bounded || time.Until(deadline) > callTimeout(c.ttl)) {
		return c.release(keep, strict) // another goroutine would cost as much as a round trip
	}
	first := c.releaseLater(keep, strict)
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
	}
	// A store that answers gets the time to do so, so that the name is free
	// when Unlock returns.
	timer := time.NewTimer(outageAfter)
	defer timer.Stop()
	select {
	case err := <-first:
		return err
	case <-timer.C:
		return nil
	}
}

// releaseLater runs release in the background.
func (c *claim) releaseLater(keep time.Time, strict bool) <-chan error {
	first := make(chan error, 1)
	c.removeInBackground(func() { first <- c.release(keep, strict) })
	return first
}

// abandon removes a claim that its waiter has left. A request in flight returns
// first, or it could put the claim back.
func (c *claim) abandon(inFlight bool) {
	c.removeInBackground(func() {
		for inFlight {
			if _, answered := c.takeAnswer(); answered {
				break
			}
			<-c.inbox.wake
		}
		c.retryRemove(time.Time{}, c.remove(time.Time{}, false))
	})
}

// removeInBackground counts the claim as a leftover, and as work that Close
// waits for, while remove runs.
func (c *claim) removeInBackground(remove func()) {
	removed := c.locker.leftovers.add(c.name)
	c.locker.begin()
	go func() {
		defer c.locker.finish()
		defer removed()
		remove()
	}()
}

// release makes one request. An unknown outcome is retried in the background,
// until the claim is sure to have lapsed.
func (c *claim) release(keep time.Time, strict bool) error {
	err := c.remove(keep, strict)
	if errors.Is(err, driver.ErrGone) {
		return errGone
	}
	if err == nil || storekit.IsFinal(err) {
		return err
	}
	c.removeInBackground(func() { c.retryRemove(keep, err) })
	return nil
}

// retryRemove goes on from an attempt that ended with err.
func (c *claim) retryRemove(keep time.Time, err error) {
	lapsed := time.Now().Add(c.ttl + callTimeout(c.ttl))
	for n := 0; err != nil && !storekit.IsFinal(err) && time.Now().Before(lapsed); n++ {
		c.warn("release failed; retrying", err)
		if !storekit.Pause(c.locker.calls, backoff(n, c.ttl)) {
			return
		}
		err = c.remove(keep, false) // after an unknown outcome, "gone" proves nothing
	}
	if err != nil && !storekit.IsFinal(err) {
		c.warn("release failed; the claim is left to lapse", err)
	}
}

func (c *claim) remove(keep time.Time, strict bool) error {
	if c.locker.calls.Err() != nil {
		return nil // the driver is closed
	}
	r := driver.Release{Name: c.name, ID: c.id, Strict: strict && c.locker.features.StrictRelease}
	if !keep.IsZero() {
		// Rounded up, so that a store that counts milliseconds never frees it early.
		r.After = max(0, (time.Until(keep) + time.Millisecond - 1).Truncate(time.Millisecond))
	}
	return c.locker.driver.Release(c.locker.deadlines.forCall(c.ttl), r)
}
