package baton

import (
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// hold starts renewing a granted claim for its first Lock.
func (c *claim) hold(first *Lock) {
	open := c.locker.track(c)
	c.mu.Lock()
	c.held, c.first, c.locks = true, first, 1
	now := time.Now()
	if expired := c.expiry(now); expired != nil {
		c.stopLocked(expired)
	}
	over := c.err != nil // between the grant and now
	if over {
		c.cancelLocks()
	} else {
		c.timer = time.AfterFunc(c.sleepFor(c.dueLocked(now), now), c.tick)
	}
	c.mu.Unlock()
	switch {
	case over:
		c.announceEnd()
	case !open:
		_ = c.end(ErrClosed)
	}
}

// until is when the hold is lost unless it is renewed. It needs c.mu once the
// claim is held, as do sleepFor and expiry.
func (c *claim) until() time.Time {
	t := c.lease.until()
	if limit := c.granted.Add(c.maxHold); c.maxHold > 0 && limit.Before(t) {
		return limit
	}
	return t
}

// dueLocked is when to renew.
func (c *claim) dueLocked(now time.Time) time.Time {
	if c.doubted {
		return now
	}
	due := c.lease.due()
	if !c.renewals.latest.IsZero() {
		if repeat := c.renewals.repeatAt(c.lease); repeat.After(due) {
			return repeat
		}
	}
	return due
}

// sleepFor is the time to t, or to the end of the hold if that comes first.
func (c *claim) sleepFor(t, now time.Time) time.Duration {
	return min(storekit.Left(t, now), storekit.Left(c.until(), now))
}

// expiry returns the loss that the clock shows, or nil.
func (c *claim) expiry(now time.Time) error {
	switch err := c.overstayed(now); {
	case err != nil:
		return err
	case storekit.Left(c.lease.until(), now) > 0:
		return nil
	case c.failure != nil:
		return fmt.Errorf("%w: the lease could not be renewed in time: %w", ErrLost, storekit.Cause(c.failure))
	}
	return fmt.Errorf("%w: the lease could not be renewed in time", ErrLost)
}

func (c *claim) overstayed(now time.Time) error {
	if c.maxHold > 0 && storekit.Left(c.granted.Add(c.maxHold), now) <= 0 {
		return fmt.Errorf("%w of %v", errOverstayed, c.maxHold)
	}
	return nil
}

// check returns why the hold has ended, and ends it if its time is up.
func (c *claim) check() error {
	c.mu.Lock()
	err, expired := c.err, c.expiry(time.Now())
	c.mu.Unlock()
	if err == nil && expired != nil {
		return c.end(expired)
	}
	return err
}

// tick renews the lease if that is due. It sets the timer again before it asks,
// so a renewal that hangs delays neither the next one nor the loss.
func (c *claim) tick() {
	if c.check() != nil {
		return
	}
	c.mu.Lock()
	if c.err != nil || !c.held {
		c.mu.Unlock()
		return
	}
	now := time.Now()
	next := c.dueLocked(now)
	c.doubted = false
	due := storekit.Left(next, now) <= 0
	switch {
	case due && c.detaching:
		due, next = false, now.Add(c.lease.pace()/8)
	case due:
		c.renewals.latest = now
		c.renewals.unanswered++
		next = c.dueLocked(now)
	}
	c.timer.Reset(c.sleepFor(next, now))
	c.mu.Unlock()
	if due {
		c.renew(now)
	}
}

func (c *claim) renew(sent time.Time) {
	st, err := c.locker.driver.Renew(c.locker.deadlines.forRenewal(c.ttl), c.forDriver(true))
	c.locker.grace.note(st.Grace)
	if err == nil && !c.stillHolds(st) && !c.isDetaching() {
		_ = c.end(errGone)
	}
	if c.check() != nil || err == nil && !c.stillHolds(st) { // a reply that comes too late revives nothing
		return
	}
	var next lease
	if err == nil {
		next, err = newLease(sent, st, c.settings)
	}
	until, margin, live := c.record(sent, next, err)
	switch {
	case !live:
	case err != nil:
		c.warn("renewal failed; retrying", err)
		c.emit(Event{Kind: EventRenewFailed, Token: c.token, Since: c.granted, Err: err})
	default:
		c.emit(Event{Kind: EventRenewed, Token: c.token, Since: c.granted, Until: until, Margin: margin})
	}
}

// record notes the result of a renewal and sets the timer for the next.
func (c *claim) record(sent time.Time, next lease, err error) (until time.Time, margin time.Duration, live bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.err != nil || c.expiry(now) != nil {
		return time.Time{}, 0, false
	}
	if sent.Equal(c.renewals.latest) {
		c.renewals.latest = time.Time{}
	}
	if !c.lease.heard.After(sent) { // or a repeat has overtaken it, so the store is not slow
		c.locker.deadlines.note(sent)
		if err == nil {
			c.renewals.unanswered, c.renewals.took = 0, now.Sub(sent)
		}
	}
	again := now.Add(c.lease.retryPause(err, c.failures, now))
	if c.failure = err; err != nil {
		c.failures++
	} else {
		c.lease, c.failures = c.lease.merge(next), 0
	}
	if due := c.dueLocked(now); due.After(again) {
		again = due
	}
	c.timer.Reset(c.sleepFor(again, now))
	return c.until(), c.lease.margin, true
}

// end stops the claim from counting as held, and returns the first cause that
// it was given. The claim stays in the store until it is released or lapses.
func (c *claim) end(cause error) error {
	c.mu.Lock()
	announce := c.stopLocked(cause)
	err := c.err
	c.mu.Unlock()
	if announce {
		c.announceEnd()
	}
	return err
}

// stopLocked reports whether the caller must call announceEnd.
//
// Contexts are cancelled under the mutex, so that whoever learns of the end
// finds them cancelled.
func (c *claim) stopLocked(cause error) bool {
	if c.err != nil {
		return false
	}
	if c.err = cause; !errors.Is(cause, errUnlocked) {
		c.err = lockError(c.name, cause)
		c.cancelLocks()
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	return c.held
}

func (c *claim) cancelLocks() {
	if c.first != nil {
		c.first.end(c.err)
	}
	for lock := range c.others {
		lock.end(c.err)
	}
}

func (c *claim) announceEnd() {
	c.locker.untrack(c)
	e := Event{Kind: EventReleased, Token: c.token, Since: c.granted}
	if !errors.Is(c.err, errUnlocked) {
		e.Err = c.err
	}
	var limit time.Time
	if errors.Is(c.err, ErrLost) {
		e.Kind = EventLost
		e.StopBy, limit = c.stopping(time.Now())
		c.log.WarnContext(c.ctx, "baton: lock lost", "lock", c.name, "error", c.err)
	}
	c.emit(e)
	if !limit.IsZero() {
		c.linger(time.Until(e.StopBy)/3, limit)
	}
}
