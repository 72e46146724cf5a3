package baton

import (
	"context"
	"time"

	"github.com/baton/baton/driver"
)

// releaseWithin removes the claim, leaving the name taken until keep. It waits
// for the first request, and returns nil unless the store refused.
func (c *claim) releaseWithin(ctx context.Context, keep time.Time) error {
	deadline, bounded := ctx.Deadline()
	if ctx.Err() == nil && (!bounded || time.Until(deadline) > callTimeout(c.ttl)) {
		return c.release(keep) // another goroutine would cost as much as a round trip
	}
	first := c.releaseLater(keep)
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
	}
	// A store that answers gets the time to do so, so that the name is free
	// when Unlock returns.
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case err := <-first:
		return err
	case <-timer.C:
		return nil
	}
}

// releaseLater runs release in the background.
func (c *claim) releaseLater(keep time.Time) <-chan error {
	first := make(chan error, 1)
	removed := c.locker.leftovers.add(c.name)
	c.locker.begin()
	go func() {
		defer c.locker.finish()
		defer removed()
		first <- c.release(keep)
	}()
	return first
}

// release makes one request. An unknown outcome is retried in the background,
// until the claim is sure to have lapsed.
func (c *claim) release(keep time.Time) error {
	err := c.remove(keep)
	if err == nil || final(err) {
		return err
	}
	removed := c.locker.leftovers.add(c.name)
	c.locker.begin()
	go func() {
		defer c.locker.finish()
		defer removed()
		c.retryRemove(keep, err)
	}()
	return nil
}

// retryRemove goes on from an attempt that ended with err.
func (c *claim) retryRemove(keep time.Time, err error) {
	lapsed := time.Now().Add(c.ttl + callTimeout(c.ttl))
	for n := 0; err != nil && !final(err) && time.Now().Before(lapsed); n++ {
		c.warn("release failed; retrying", err)
		select {
		case <-time.After(backoff(n, c.ttl)):
		case <-c.locker.calls.Done():
			return
		}
		err = c.remove(keep)
	}
	if err != nil && !final(err) {
		c.warn("release failed; the claim is left to lapse", err)
	}
}

func (c *claim) remove(keep time.Time) error {
	if c.locker.calls.Err() != nil {
		return nil // the driver is closed
	}
	r := driver.Release{Name: c.name, ID: c.id}
	if !keep.IsZero() {
		// Rounded up, so that a store that counts milliseconds never frees it early.
		r.After = max(0, (time.Until(keep) + time.Millisecond - 1).Truncate(time.Millisecond))
	}
	return c.locker.driver.Release(c.locker.deadlines.forCall(c.ttl), r)
}
