package baton

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/internal/holds"
)

func init() {
	holds.GiveBack = func(ctx context.Context, lock interface{ Token() int64 }) error { return lock.(*Lock).unlock(ctx, 0) }
}

// storeMinHold puts a Lock's MinHold into the store before its work begins, unless
// the lease covers it. Each later renewal carries what remains of it.
func (k *Lock) storeMinHold(ctx context.Context) error {
	c := k.claim
	c.mu.Lock()
	c.promised.Store(max(c.promised.Load(), int64(k.minHold)))
	covered := !c.granted.Add(k.minHold).After(c.lease.sent.Add(c.lease.length))
	c.mu.Unlock()
	if covered {
		return nil
	}
	switch _, err := c.confirmHold(ctx, c.locker.driver.Renew, c.whileHeld); {
	case errors.Is(err, errNotThere):
		return c.end(errGone)
	case err != nil:
		return lockError(c.name, err)
	}
	return nil
}

// timeTo is the time to t, if any, rounded up so that a store that counts
// milliseconds never frees a name early.
func timeTo(t time.Time) time.Duration {
	if d := time.Until(t); d > 0 {
		return (d + time.Millisecond - 1).Truncate(time.Millisecond)
	}
	return 0
}
