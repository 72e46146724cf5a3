package baton

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
)

// A Lock is a hold on a name. It is renewed until [Lock.Unlock], and is safe for
// concurrent use.
type Lock struct {
	claim   *claim
	carried carried // this Lock, in front of those that the caller's context carried
	ctx     context.Context
	cancel  context.CancelCauseFunc
	also    context.CancelCauseFunc // ends the context of Do's function, or nil
	minHold time.Duration

	// These are guarded by claim.mu.
	unlocked bool
	result   error  // what Unlock found
	level    *level // nil until the hold is re-entered, and in a shared hold
}

// Lock waits for its turn and takes the lock. ctx bounds the waiting only.
//
// It fails with [ErrBusy] when the [Wait] is over, and with an error that
// matches ctx.Err() when ctx ends first. An outage is retried for as long, and
// then gives [ErrUnavailable].
//
// If ctx carries a hold on the name, Lock re-enters it. Goroutines that do so with
// the same Lock's context take turns, unless the hold is shared.
func (l *Locker) Lock(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	s := l.defaults.with(opts)
	return l.lock(ctx, name, s, holds.WaitWithin(ctx, s.wait), nil)
}

// TryLock is [Locker.Lock] without waiting: it fails with [ErrBusy] if another
// claim is ahead. It ignores [Wait], and retries an outage for one TTL at most.
func (l *Locker) TryLock(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	return l.lock(ctx, name, l.defaults.with(opts), 0, nil)
}

// lock calls also, if it is not nil, when the new Lock's context ends.
func (l *Locker) lock(ctx context.Context, name string, s *settings, wait time.Duration, also context.CancelCauseFunc) (*Lock, error) {
	lock, err := l.newLock(ctx, name, s, also)
	if err != nil {
		return nil, err
	}
	if err := l.reenter(ctx, lock, name, s, wait); err != nil {
		return nil, err
	}
	if lock.claim == nil {
		r := &request{settings: s, locker: l, ctx: ctx, name: name, try: wait == 0, stop: l.endOf(lock.carried.outer)}
		c, err := r.acquire(wait)
		if err != nil {
			return nil, err
		}
		lock.claim = c
		c.hold(lock)
	}
	if s.minHold > 0 {
		if err := lock.storeMinHold(ctx); err != nil {
			_ = lock.unlock(ctx, 0)
			return nil, err
		}
	}
	lock.follow()
	return lock, nil
}

// newLock checks a call, and returns a Lock that has no claim yet.
func (l *Locker) newLock(ctx context.Context, name string, s *settings, also context.CancelCauseFunc) (*Lock, error) {
	if err := s.check(name, l.features); err != nil {
		return nil, err
	}
	outer := carriedBy(ctx)
	switch {
	case ended(l.endOf(outer)):
		return nil, lockError(name, ErrClosed)
	case ctx.Err() != nil:
		return nil, lockError(name, contextError(ctx))
	}
	lock := &Lock{also: also, minHold: s.minHold}
	lock.carried = carried{lock: lock, outer: outer}
	lock.ctx, lock.cancel = context.WithCancelCause(lock.carried.onto(context.WithoutCancel(ctx)))
	return lock, nil
}

// Context returns a context that carries the hold and the values of the context
// given to Lock. It ends on Unlock, on Close, and when this hold or one that the
// given context carried is lost. After a loss its cause matches [ErrLost].
//
// Locking the name with it re-enters the hold.
func (k *Lock) Context() context.Context { return k.ctx }

// Token returns the claim's ticket number, which is greater than that of every
// earlier claim on the name. For an exclusive hold it is the fencing token.
func (k *Lock) Token() int64 { return k.claim.token }

// Exclusive reports whether the hold is neither shared nor counted.
func (k *Lock) Exclusive() bool { return k.claim.mode() == driver.Exclusive }

// Err returns nil while the lock is held, and afterwards why it is not. It reads
// the clock, so it is right even just after the process was paused.
func (k *Lock) Err() error {
	c := k.claim
	_ = c.check()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !k.unlocked:
		return c.err
	case k.result != nil:
		return k.result
	}
	return lockError(c.name, errUnlocked)
}

// Unlock releases the lock, even if ctx has ended, and is harmless when called
// again. It returns [ErrLost] if the hold was lost, also if only the store's
// answer reveals that, and [ErrClosed] if Close ended it. If the store does not
// answer, the release is retried in the background, which is no error. Unlock
// waits for one request, which takes five seconds at most.
func (k *Lock) Unlock(ctx context.Context) error { return k.unlock(ctx, k.minHold) }

func (k *Lock) unlock(ctx context.Context, minHold time.Duration) error {
	c := k.claim
	_ = c.check()
	c.mu.Lock()
	if k.unlocked {
		defer c.mu.Unlock()
		return k.result
	}
	k.unlocked, k.result = true, c.err
	c.locks--
	c.leaveLocked(k.level)
	c.keep = max(c.keep, minHold)
	last := c.locks == 0
	held := last && c.stopLocked(errUnlocked)
	c.mu.Unlock()

	k.end(nil)
	k.unfollow()
	if !last {
		return k.result
	}
	var keep time.Time
	var heir *claim
	revoked := errors.Is(k.result, errGone) // or gone; either way it has no MinHold
	if k.result != nil {
		c.stopTimer() // it may linger
	}
	switch {
	case revoked && c.attached && time.Since(c.granted) >= c.keep:
		return k.result // another process may still be stopping; the claim goes when none says so
	case c.keep > 0 && (!revoked || c.attached): // another process may have released it with the MinHold
		keep = c.granted.Add(c.keep)
	case held && c.trip == nil: // an heir must not look before the cargo has landed
		heir = c.locker.successors.handOff(c)
		c.passedOn = heir != nil && time.Since(c.granted) < briefHold
	}
	c.locker.begin()
	defer c.locker.finish()
	err := c.releaseWithin(ctx, keep, held)
	if errors.Is(err, ErrLost) {
		err = lockError(c.name, err)
		c.mu.Lock()
		c.err, k.result = err, err
		c.mu.Unlock()
		if heir != nil {
			c.locker.successors.doubt(heir)
		}
		c.announceEnd()
		return err
	}
	if held {
		c.announceEnd()
	}
	if err != nil {
		return errors.Join(k.result, lockError(c.name, err))
	}
	return k.result
}

// end cancels the Lock's contexts.
func (k *Lock) end(cause error) {
	k.cancel(cause)
	if k.also != nil {
		k.also(cause)
	}
}
