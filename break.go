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

// Break revokes the claims that hold the name now, whoever made them, and returns
// when they have gone. It is no error if there are none.
//
// A holder is told within a few seconds, and its claim stays in the way until it
// has unlocked, or for one more TTL at most. The claim of a holder that is not
// heard from goes after ten seconds. If ctx ends first, the claims stay revoked.
//
// Break does not retry an outage at its start, since a second look could find the
// successor. Another library's claim cannot be revoked, and is removed at once. So is
// any claim in a driver without [driver.Features.Revoke].
func (l *Locker) Break(ctx context.Context, name string) error {
	_, err := l.breakClaims(ctx, name, 0, l.features.Revoke)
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
	return l.breakClaims(ctx, name, token, l.features.Revoke)
}

// Evict removes the holder with this token at once, or every holder if the token
// is zero, and reports whether there was one. A holder that is alive goes on beside
// its successor until its next renewal, so prefer [Locker.Break].
func (l *Locker) Evict(ctx context.Context, name string, token int64) (removed bool, err error) {
	if token < 0 {
		return false, fmt.Errorf("baton: %w token %d: it must not be negative", ErrInvalid, token)
	}
	return l.breakClaims(ctx, name, token, false)
}

// breakClaims removes the holder with a token, or all if that is zero.
func (l *Locker) breakClaims(ctx context.Context, name string, token int64, revoke bool) (bool, error) {
	if err := checkName(name); err != nil {
		return false, err
	}
	r := driver.Release{Name: name, Strict: l.features.StrictRelease}
	if revoke {
		r.Revoke, r.After = true, storekit.DefaultGrace
	}
	found, err := callStore(ctx, l, func(ctx context.Context) ([]driver.Entry, error) {
		entries, err := l.list(ctx, holdersOf(name))
		if err != nil {
			return nil, err
		}
		return l.releaseEach(ctx, r, slices.DeleteFunc(holding(entries), func(e driver.Entry) bool { return token != 0 && e.Token != token }))
	})
	if err == nil && revoke {
		err = l.awaitRemoval(ctx, r, found)
	}
	if err != nil {
		return false, fmt.Errorf("baton: break %q: %w", name, err)
	}
	return len(found) > 0, nil
}

// releaseEach sends r for each of the claims, and returns those that were there.
func (l *Locker) releaseEach(ctx context.Context, r driver.Release, claims []driver.Entry) (found []driver.Entry, _ error) {
	for _, e := range claims {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		r.ID = e.ID
		switch err := whileNotNow.Do(ctx, func() error {
			defer l.deadlines.note(time.Now())
			// A long deadline would pass to the renewals that share the request.
			return l.driver.Release(l.deadlines.forCall(l.defaults.ttl), r)
		}); {
		case err == nil:
			found = append(found, e)
		case !errors.Is(err, driver.ErrGone):
			return nil, err
		}
	}
	return found, nil
}

// awaitRemoval repeats a revocation until its claims have gone. That also removes
// a claim whose holder unlocked with a MinHold before it was told.
func (l *Locker) awaitRemoval(ctx context.Context, r driver.Release, claims []driver.Entry) error {
	for n, answered := 0, time.Now(); len(claims) > 0; n++ {
		storekit.Pause(ctx, storekit.Backoff(n, 10*time.Millisecond, watchInterval))
		asked := claims // a call that is given up goes on
		left, err := callStore(ctx, l, func(ctx context.Context) ([]driver.Entry, error) { return l.releaseEach(ctx, r, asked) })
		switch {
		case err == nil:
			claims, answered = left, time.Now()
		case !errors.Is(err, ErrUnavailable) || storekit.IsNotNow(err) || ctx.Err() != nil || time.Since(answered) > storekit.DefaultGrace:
			return fmt.Errorf("the hold is revoked, but has not gone yet: %w", err)
		}
	}
	return nil
}
