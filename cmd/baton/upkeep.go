package main

import (
	"context"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// An upkeep is a store as seen by the subcommands that start no work under a lock:
// renew, release and doctor. The wait after a loss protects no holder from them, so
// it is hidden from their Locker.
type upkeep struct {
	driver.Driver
	released chan struct{} // signalled when the store has answered a release
}

func newUpkeep(d driver.Driver) *upkeep { return &upkeep{d, make(chan struct{}, 1)} }

func withoutGrace(st driver.Status, err error) (driver.Status, error) {
	st.Grace = nil
	return st, err
}

func (u *upkeep) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return withoutGrace(u.Driver.Enqueue(ctx, c))
}

func (u *upkeep) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return withoutGrace(u.Driver.Renew(ctx, c))
}

func (u *upkeep) Attach(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	if mover, ok := u.Driver.(driver.Mover); ok {
		return withoutGrace(mover.Attach(ctx, c, token))
	}
	return u.Renew(ctx, c)
}

func (u *upkeep) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	if mover, ok := u.Driver.(driver.Mover); ok {
		return withoutGrace(mover.Detach(ctx, c))
	}
	return u.Renew(ctx, c)
}

func (u *upkeep) Release(ctx context.Context, r driver.Release) error {
	err := u.Driver.Release(ctx, r)
	if err == nil {
		storekit.Signal(u.released)
	}
	return err
}
