package main

import (
	"context"
	"errors"

	"github.com/baton/baton/once"
)

var (
	errDoneAlready = errors.New("the command has succeeded within --once")
	errNotDone     = errors.New("the command has not succeeded")
)

// skipIfDone spares a run that has nothing to do the wait for the lock. It also
// finds out early if the store cannot keep results.
func (r *runner) skipIfDone(ctx context.Context, _ *hold) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	err := r.doOnce(ctx, once.Wait(0), func(context.Context) bool { return false })
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return usagef("--once needs a store that keeps results, such as SQLite, Redis, PostgreSQL or MySQL")
	case errors.Is(err, once.ErrInFlight):
		return nil
	}
	return err
}

// guardOnce looks again under the lock, and records a success at the release. It
// can wait only for a holder that was killed or broken, which a lease covers, or
// for another run inside the same hold.
func (r *runner) guardOnce(ctx context.Context, h *hold) error {
	if len(h.guests) > 0 && h.guests[0].Once {
		return nil // this is part of the enclosing run's work, and would wait for itself
	}
	_, err := h.enter(ctx, func(ctx context.Context, work func(context.Context) bool) error {
		return r.doOnce(ctx, once.Wait(max(r.wait, 2*r.ttl)), work)
	})
	return err
}

func (r *runner) doOnce(ctx context.Context, wait once.Option, work func(context.Context) (succeeded bool)) error {
	guard, err := once.New(r.locker, once.Scope("baton run"), once.Keep(r.once), wait)
	if err != nil {
		return err
	}
	_, replayed, err := guard.Do(ctx, r.names[0], nil, func(ctx context.Context) ([]byte, error) {
		if !work(ctx) {
			return nil, errNotDone
		}
		return nil, nil
	})
	switch {
	case replayed:
		return errDoneAlready
	case errors.Is(err, errNotDone):
		return nil
	}
	return err
}
