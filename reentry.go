package baton

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/baton/baton/driver"
)

// carried is the list of Locks in a context, innermost first. It never changes.
type carried struct {
	lock  *Lock
	outer *carried
}

type carriedKey struct{}

func carriedBy(ctx context.Context) *carried {
	list, _ := ctx.Value(carriedKey{}).(*carried)
	return list
}

func (list *carried) onto(ctx context.Context) context.Context {
	return context.WithValue(ctx, carriedKey{}, list)
}

func (list *carried) all() iter.Seq[*Lock] {
	return func(yield func(*Lock) bool) {
		for at := list; at != nil && yield(at.lock); at = at.outer {
		}
	}
}

// Held returns the innermost hold on the name that ctx carries, or nil. A hold
// that was unlocked does not count. A lost one does, so check its [Lock.Err].
func Held(ctx context.Context, name string) *Lock {
	for lock := range carriedBy(ctx).all() {
		if lock.claim.name == name && !lock.isUnlocked() {
			return lock
		}
	}
	return nil
}

// Disown returns ctx without the holds that it carries; it still ends when ctx
// does. Give it to work that must take a lock in the store and not re-enter it.
func Disown(ctx context.Context) context.Context {
	return (*carried)(nil).onto(ctx)
}

// reenter gives lock the claim of a hold on the name that its caller carried, if
// there is one.
func (l *Locker) reenter(ctx context.Context, lock *Lock, name string, s *settings, wait time.Duration) error {
	for outer := range lock.carried.outer.all() {
		if c := outer.claim; c.locker == l && c.name == name {
			if err := outer.share(ctx, lock, s, wait); err != nil || lock.claim != nil {
				return err
			}
		}
	}
	return nil
}

// share leaves inner without a claim if k has been unlocked.
func (k *Lock) share(ctx context.Context, inner *Lock, s *settings, wait time.Duration) (err error) {
	c := k.claim
	if mode := s.mode(); c.mode() != driver.Exclusive && c.mode() != mode && !k.isUnlocked() {
		return lockError(c.name, fmt.Errorf("%w mode: asked for %s inside a %s hold, which would wait for itself; unlock that first",
			ErrInvalid, mode, c.mode()))
	}
	var at *level
	if c.mode() != driver.Shared {
		if at, err = k.takeTurn(ctx, s, wait); at == nil {
			return err
		}
	}
	_ = c.check()
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.unlocked || c.err != nil {
		if c.leaveLocked(at); k.unlocked {
			return nil
		}
		return c.err
	}
	c.locks++
	inner.claim, inner.level = c, at
	c.addLocked(inner)
	return nil
}

// follow makes the Lock's context end with each hold that its caller carried.
func (k *Lock) follow() {
	for outer := range k.carried.outer.all() {
		c := outer.claim
		c.mu.Lock()
		switch {
		case outer.unlocked:
		case c.err != nil:
			k.end(c.err)
		default:
			c.addLocked(k)
		}
		c.mu.Unlock()
	}
}

func (k *Lock) unfollow() {
	for outer := range k.carried.outer.all() {
		c := outer.claim
		c.mu.Lock()
		delete(c.others, k)
		c.mu.Unlock()
	}
}

func (c *claim) addLocked(k *Lock) {
	if c.others == nil {
		c.others = map[*Lock]struct{}{}
	}
	c.others[k] = struct{}{}
}

func (list *carried) anyLost() bool {
	for lock := range list.all() {
		if lock.Err() != nil && !lock.isUnlocked() {
			return true
		}
	}
	return false
}

// leftOpen reports whether the hold that k began lives on in a Lock that is no Do's.
func (k *Lock) leftOpen() bool {
	c := k.claim
	c.mu.Lock()
	defer c.mu.Unlock()
	for inner := range c.others {
		if k == c.first && c.err == nil && inner.claim == c && inner.also == nil && !inner.unlocked {
			return true
		}
	}
	return false
}

func (k *Lock) isUnlocked() bool {
	k.claim.mu.Lock()
	defer k.claim.mu.Unlock()
	return k.unlocked
}
