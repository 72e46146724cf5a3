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
// strict is set, no longer had the claim. Only that answer can reveal a loss, so a
// strict release waits for it even after ctx has ended.
func (c *claim) releaseWithin(ctx context.Context, keep time.Time, strict bool) error {
	if c.trip != nil && c.trip.Back != nil && c.trip.Back.Result != nil {
		return c.deliver(strict)
	}
	deadline, bounded := ctx.Deadline()
	if strict || ctx.Err() == nil && (!bounded || time.Until(deadline) > callTimeout(c.ttl)) {
		return c.release(keep, strict) // another goroutine would cost as much as a round trip
	}
	first := c.releaseLater(keep)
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
func (c *claim) releaseLater(keep time.Time) <-chan error {
	first := make(chan error, 1)
	c.removeInBackground(func() { first <- c.release(keep, false) })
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
		c.retryRemove(time.Time{}, c.removeAgain(time.Time{}))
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
	err := c.remove(c.locker.deadlines.after(callTimeout(c.ttl)), keep, strict) // Unlock waits, however slow the store is
	if errors.Is(err, driver.ErrGone) {
		return errGone
	}
	if err == nil || errors.Is(err, ErrClosed) {
		return nil
	}
	if storekit.IsFinal(err) {
		return err
	}
	c.removeInBackground(func() { c.retryRemove(keep, err) })
	return nil
}

// retryRemove goes on from an attempt that ended with err.
func (c *claim) retryRemove(keep time.Time, err error) {
	lapsed := time.Now().Add(c.ttl + callTimeout(c.ttl))
	for n := 0; err != nil && !storekit.IsFinal(err) && !errors.Is(err, ErrClosed) && time.Until(lapsed) > storekit.AskedPause(err, 0); n++ {
		c.warn("release failed; retrying", err)
		if !storekit.Pause(c.locker.calls, storekit.AskedPause(err, backoff(n, c.ttl))) {
			return
		}
		err = c.removeAgain(keep)
	}
	if err != nil && !storekit.IsFinal(err) && !errors.Is(err, ErrClosed) {
		c.warn("release failed; the claim is left to lapse", err)
	}
}

// removeAgain is never strict: after an unknown outcome, "gone" proves nothing.
func (c *claim) removeAgain(keep time.Time) error {
	return c.remove(c.locker.deadlines.forCall(c.ttl), keep, false)
}

func (c *claim) remove(ctx context.Context, keep time.Time, strict bool) error {
	if c.locker.calls.Err() != nil {
		return ErrClosed
	}
	r := driver.Release{Name: c.name, ID: c.id, Strict: strict && c.locker.features.StrictRelease}
	if !keep.IsZero() {
		r.After = timeTo(keep)
	}
	r.More = strict && c.passedOn
	if c.trip != nil {
		r.Cargo = c.trip.Back
	}
	defer c.locker.deadlines.note(time.Now())
	return c.locker.driver.Release(ctx, r)
}
