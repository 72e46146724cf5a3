package baton

import (
	"context"
	"time"

	"github.com/baton/baton/driver"
)

// release removes the claim in the background, leaving the name taken until
// keep. The channel gets the outcome of the first request: nil, unless the store
// refused. An unknown outcome is retried until the claim is sure to have lapsed.
func (c *claim) release(keep time.Time) <-chan error {
	first := make(chan error, 1)
	c.locker.begin()
	go func() {
		defer c.locker.finish()
		err := c.remove(keep)
		if err == nil || final(err) {
			first <- err
			return
		}
		defer c.locker.leftovers.add(c.name)()
		first <- nil
		c.retryRemove(keep, err)
	}()
	return first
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

// awaitRelease gives a store that answers the time to do so even after ctx has
// ended, so that the name is free when Unlock returns.
func awaitRelease(ctx context.Context, first <-chan error) error {
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case err := <-first:
		return err
	case <-timer.C:
		return nil
	}
}
