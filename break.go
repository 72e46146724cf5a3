package baton

import (
	"context"
	"errors"
	"fmt"

	"github.com/baton/baton/driver"
)

// Break releases the claims that hold the name now, whoever made them. It is no
// error if there are none. It does not retry an outage, since a second look
// could find the successor.
//
// A broken holder learns of it at its next renewal or at Unlock, and may overlap
// its successor until then.
func (l *Locker) Break(ctx context.Context, name string) error {
	_, err := l.breakClaims(ctx, name, 0)
	return err
}

// BreakToken is [Locker.Break] for the one holder with this token, and reports
// whether it was there. It can never hit a successor, so it is safe to repeat.
//
// It leaves a waiting claim alone, which could otherwise be handed the lock
// inside its process with no place in the queue.
func (l *Locker) BreakToken(ctx context.Context, name string, token int64) (removed bool, err error) {
	if token <= 0 {
		return false, fmt.Errorf("baton: %w token %d: it must be above zero", ErrInvalid, token)
	}
	return l.breakClaims(ctx, name, token)
}

// breakClaims removes the holder with a token, or all if that is zero.
func (l *Locker) breakClaims(ctx context.Context, name string, token int64) (bool, error) {
	if err := checkName(name); err != nil {
		return false, err
	}
	removed, err := callStore(ctx, l, func(ctx context.Context) (removed bool, err error) {
		entries, err := l.holding(ctx, name)
		if err != nil {
			return false, err
		}
		for _, e := range entries {
			if token != 0 && e.Token != token {
				continue
			}
			if ctx.Err() != nil {
				return removed, ctx.Err()
			}
			// A long deadline would pass to the renewals that share the request.
			err := l.driver.Release(l.deadlines.forCall(l.defaults.ttl), driver.Release{Name: name, ID: e.ID, Strict: l.features.StrictRelease})
			if err != nil && !errors.Is(err, driver.ErrGone) {
				return removed, err
			}
			removed = removed || err == nil
		}
		return removed, nil
	})
	if err != nil {
		return false, fmt.Errorf("baton: break %q: %w", name, err)
	}
	return removed, nil
}
