package baton

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/baton/baton/driver"
)

// Match these with [errors.Is]; the returned error also names the lock and the
// cause. A bad name, option or URL matches [driver.ErrInvalid], a wrong password
// or missing right matches [driver.ErrRefused], and a feature that the store
// lacks matches [errors.ErrUnsupported].
var (
	// ErrBusy means that another claim was still ahead when the wait ended.
	ErrBusy = errors.New("busy")
	// ErrLost means that a hold ended before Unlock, so another may begin.
	ErrLost = errors.New("lost")
	// ErrUnavailable means that the store did not answer in time.
	ErrUnavailable = errors.New("store unavailable")
	// ErrClosed means that the Locker was closed.
	ErrClosed = errors.New("locker closed")
)

var (
	errUnlocked = errors.New("unlocked")
	errNoAnswer = errors.New("no answer")
	errSlow     = errors.New("its answers take longer than the lease")
	errGone     = fmt.Errorf("%w: the store no longer has the claim as a holder", ErrLost)
)

func lockError(name string, err error) error {
	return fmt.Errorf("baton: lock %q: %w", name, err)
}

// final reports whether a driver's error is one that a retry cannot cure.
func final(err error) bool {
	return errors.Is(err, driver.ErrRefused) || errors.Is(err, driver.ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
}

// unavailable keeps only the text of the cause: the time-out of one request
// must not pass for the end of the caller's context.
func unavailable(cause error) error {
	return fmt.Errorf("%w: %s", ErrUnavailable, cause.Error())
}

func busy(holder string) error {
	if holder == "" {
		return ErrBusy
	}
	if strings.ContainsFunc(holder, func(r rune) bool { return !strconv.IsPrint(r) }) {
		holder = strconv.Quote(holder)
	}
	return fmt.Errorf("%w, held by %s", ErrBusy, holder)
}

// storeError explains the failure of a request that is not retried.
func storeError(ctx context.Context, err error) error {
	switch {
	case final(err):
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("%w (%w)", ctx.Err(), unavailable(err))
	}
	return unavailable(err)
}

// contextError matches both ctx.Err() and the cause, such as a lost outer hold.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
