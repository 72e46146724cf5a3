package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

var (
	errNoHandles = fmt.Errorf("%w: this store's holds cannot outlive their client", errors.ErrUnsupported)
	errNotThere  = fmt.Errorf("%w: the hold has lapsed, was released or broken, or was taken in another store", ErrLost)
)

// Detach renews the hold once more and stops renewing, so that the claim stays
// for one TTL, also if the process exits. The Lock then counts as unlocked.
//
// The handle is one word that a shell need not quote, with no address or
// password in it. Whoever has it has the hold: see [Locker.Attach].
//
// An outage is retried until ctx ends or the hold is lost. After an error the
// Lock must still be unlocked. A hold that is re-entered cannot be detached.
func (k *Lock) Detach(ctx context.Context) (handle string, err error) {
	c := k.claim
	if !c.locker.features.Handles {
		return "", lockError(c.name, errNoHandles)
	}
	if err := k.beginDetach(); err != nil {
		return "", err
	}
	call := c.locker.driver.Renew
	if mover, ok := c.locker.driver.(driver.Mover); ok {
		call = mover.Detach
	}
	_, err = c.confirmHold(ctx, call, c.whileHeld)
	if err = k.endDetach(err); err != nil {
		return "", err
	}
	k.end(nil)
	k.unfollow()
	c.announceEnd()
	return handleData{
		Name: c.name, ID: c.id, Token: c.token, Shared: c.shared, Limit: c.limit, Owner: c.owner,
		Granted: c.granted.UnixMilli(), TTL: c.ttl, MinHold: max(c.keep, k.minHold), MaxHold: c.maxHold,
	}.encode(), nil
}

// beginDetach pauses the regular renewals, whose answers would mislead once the
// driver has forgotten the claim.
func (k *Lock) beginDetach() error {
	c := k.claim
	_ = c.check()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.detaching {
		return lockError(c.name, fmt.Errorf("%w call of Detach: another is under way", ErrInvalid))
	}
	err := k.detachableLocked()
	c.detaching = err == nil
	return err
}

func (k *Lock) detachableLocked() error {
	c := k.claim
	switch {
	case k.unlocked:
		return lockError(c.name, fmt.Errorf("%w call of Detach: the lock was unlocked or detached", ErrInvalid))
	case c.err != nil:
		return c.err
	case c.locks > 1:
		return lockError(c.name, fmt.Errorf("%w call of Detach: the hold is re-entered; unlock the inner locks first", ErrInvalid))
	}
	return nil
}

// endDetach ends the hold in this process, unless the last renewal failed.
func (k *Lock) endDetach(failure error) error {
	c := k.claim
	if errors.Is(failure, errNotThere) {
		_ = c.end(errGone)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.detaching = false
	if err := k.detachableLocked(); err != nil {
		return err
	}
	if failure != nil {
		c.timer.Reset(c.sleepFor(c.lease.due(), time.Now()))
		return lockError(c.name, failure)
	}
	k.unlocked, c.locks = true, 0
	c.stopLocked(errUnlocked)
	return nil
}

// Attach takes up a hold that [Lock.Detach] left in this Locker's store, with
// the same token, and renews it from now on. It never takes a new lock: if the
// hold is gone, it fails with [ErrLost]. The handle stays good until the hold
// is released or lapses, so it can be attached and detached many times. Those
// who have it attached at once do not exclude each other, and any one's Unlock
// releases it for all, unless it was revoked: then it stays until all have stopped.
//
// The TTL, mode and owner are the handle's, whatever opts say. [MinHold] and
// [MaxHold] count from the first grant, by the wall clock. An outage is retried
// for one TTL at most, or for a shorter [Wait].
func (l *Locker) Attach(ctx context.Context, handle string, opts ...Option) (*Lock, error) {
	h, err := decodeHandle(handle)
	if err != nil {
		return nil, err
	}
	s := l.defaults.with(slices.Concat([]Option{MinHold(h.MinHold), MaxHold(h.MaxHold)}, opts, []Option{
		TTL(h.TTL), Owner(h.Owner), func(s *settings) { s.shared, s.limit = h.Shared, h.Limit },
	}))
	if !l.features.Handles {
		return nil, lockError(h.Name, errNoHandles)
	}
	lock, err := l.newLock(ctx, h.Name, s, nil)
	if err != nil {
		return nil, err
	}
	c, began := newClaim(&request{settings: s, locker: l, ctx: ctx, name: h.Name}), time.Now()
	c.id, c.token, c.attached = h.ID, h.Token, true
	c.promised.Store(int64(s.minHold))
	c.granted = began.Add(-max(0, began.Sub(time.UnixMilli(h.Granted))))
	c.inherited.Store(true) // its first holder may have got it by a hand-off
	c.emit(Event{Kind: EventAsked, Since: began})
	if err := c.attach(ctx, began); err != nil {
		return nil, c.giveUp(began, err)
	}
	c.emit(Event{Kind: EventGranted, Token: c.token, Since: began, Until: c.until(), Margin: c.lease.margin})
	lock.claim = c
	c.hold(lock)
	lock.follow()
	return lock, nil
}

func (c *claim) attach(ctx context.Context, began time.Time) (err error) {
	if err := c.overstayed(began); err != nil {
		return err
	}
	call := c.locker.driver.Renew
	if mover, ok := c.locker.driver.(driver.Mover); ok {
		call = func(ctx context.Context, dc driver.Claim) (driver.Status, error) {
			return mover.Attach(ctx, dc, c.token)
		}
	}
	limit := c.ttl
	if c.wait > 0 {
		limit = min(limit, c.wait)
	}
	c.lease, err = c.confirmHold(ctx, call, func(failure error, n int) (time.Duration, bool) {
		return storekit.AskedPause(failure, backoff(n, c.ttl)), limit-time.Since(began) > storekit.AskedPause(failure, 0)
	})
	return err
}

// A retryRule gives the pause after the nth failure in a row, or false to give up.
type retryRule func(failure error, n int) (time.Duration, bool)

// whileHeld is the retryRule of a holder.
func (c *claim) whileHeld(failure error, n int) (time.Duration, bool) {
	held := c.check() == nil
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lease.retryPause(failure, n, time.Now()), held
}

// confirmHold repeats a kind of renewal until the store answers, ctx ends or
// the rule gives up.
func (c *claim) confirmHold(ctx context.Context, call func(context.Context, driver.Claim) (driver.Status, error), retry retryRule) (lease, error) {
	for failures := 0; ; failures++ {
		sent := time.Now()
		st, err := callStore(ctx, c.locker, func(context.Context) (driver.Status, error) {
			return call(c.locker.deadlines.forCall(c.ttl), c.forDriver(true))
		})
		c.locker.deadlines.note(sent)
		switch c.locker.grace.note(st.Grace); {
		case err != nil:
		case !c.stillHolds(st):
			return lease{}, errNotThere
		case st.Grace != nil && !c.isHeld(): // the hold may have ended on a server that this one replaced
			err = storekit.Unavailable(st.Grace)
		default:
			var l lease
			if l, err = newLease(sent, st, c.settings); err != nil || storekit.Left(l.until(), time.Now()) > 0 {
				return l, err
			}
			err = storekit.Unavailable(errSlow)
		}
		pause, again := retry(err, failures)
		if !again || storekit.IsFinal(err) || errors.Is(err, ErrClosed) || ctx.Err() != nil {
			return lease{}, err
		}
		c.warn("request failed; retrying", err)
		if !storekit.Pause(ctx, pause) {
			return lease{}, fmt.Errorf("%w (%w)", contextError(ctx), err)
		}
	}
}

func (c *claim) isHeld() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held
}

func (c *claim) isDetaching() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.detaching
}
