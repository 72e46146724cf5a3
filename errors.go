package baton

import (
	"context"
	"errors"
	"fmt"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// Match these with [errors.Is]; the returned error also names the lock and the
// cause. A feature that the store lacks matches [errors.ErrUnsupported].
var (
	// ErrBusy means that another claim was still ahead when the wait ended.
	ErrBusy = errors.New("busy")
	// ErrLost means that a hold ended before Unlock, so another may begin.
	ErrLost = errors.New("lost")
	// ErrUnavailable means that the store did not answer in time.
	ErrUnavailable = storekit.ErrUnavailable
	// ErrClosed means that the Locker was closed.
	ErrClosed = errors.New("locker closed")
	// ErrInvalid means a bad name, option, handle or URL.
	ErrInvalid = driver.ErrInvalid
	// ErrRefused means a refusal that needs a person, such as a wrong password
	// or a missing right.
	ErrRefused = driver.ErrRefused
)

// A BusyError says who was in the way. Every error that matches [ErrBusy] has a
// *BusyError in it, for [errors.As].
type BusyError struct {
	Name   string
	Holder string // the owner label at the head of the queue; empty if unknown
}

func (e *BusyError) Error() string {
	if e.Holder == "" {
		return ErrBusy.Error()
	}
	return ErrBusy.Error() + ", held by " + storekit.Printable(e.Holder)
}

// Unwrap returns [ErrBusy].
func (e *BusyError) Unwrap() error { return ErrBusy }

var (
	errUnlocked   = errors.New("unlocked")
	errSlow       = errors.New("its answers take longer than the lease")
	errLeftOpen   = errors.New("still held: the function locked it again and did not call Unlock")
	errOverstayed = fmt.Errorf("%w: held for longer than its MaxHold", ErrLost)
	errGone       = fmt.Errorf("%w: it was broken, or the store no longer has its claim", ErrLost)
)

func lockError(name string, err error) error {
	return fmt.Errorf("baton: lock %q: %w", name, err)
}

// storeError explains the failure of a request that is not retried.
func storeError(ctx context.Context, err error) error {
	switch {
	case storekit.IsFinal(err):
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("%w (%w)", ctx.Err(), storekit.Unavailable(err))
	}
	return storekit.Unavailable(err)
}

// contextError matches both ctx.Err() and the cause, such as a lost outer hold.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
