// Package storekit holds what the core and the stores share. The packages below
// it hold the queue rule, batching, wake-ups and the reading of URLs.
package storekit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// ErrUnavailable is the error of that name in package baton.
var ErrUnavailable = errors.New("store unavailable")

// Unavailable returns an outage with this cause.
func Unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, Cause(err)) }

// GiveUp returns the failure of a request that is not sent again: an outage, unless it is final.
func GiveUp(err error) error {
	if IsFinal(err) {
		return err
	}
	return Unavailable(err)
}

// IsFinal reports whether a driver's error says that nothing happened and that
// a retry is useless.
func IsFinal(err error) bool {
	return errors.Is(err, driver.ErrRefused) || errors.Is(err, driver.ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
}

// AskedPause is the pause before a request that failed with err is sent again: what
// the store asked for, if that is longer than the caller's own.
func AskedPause(err error, own time.Duration) time.Duration {
	if notNow, ok := errors.AsType[*driver.NotNow](err); ok {
		return max(own, notNow.After)
	}
	return own
}

// Cause prepares the failure of one request for wrapping in an error of another
// kind. errors.Is and errors.As find all that is in it, except what would
// change that kind: the time-out of one request must not pass for the end of
// the caller's context, nor one server's refusal for a final answer.
func Cause(err error) error { return cause{err} }

type cause struct{ err error }

func (c cause) Error() string { return c.err.Error() }

func (c cause) Is(target error) bool {
	ofContext := errors.Is(target, context.Canceled) || errors.Is(target, context.DeadlineExceeded)
	return !ofContext && !IsFinal(target) && errors.Is(c.err, target)
}

func (c cause) As(target any) bool { return errors.As(c.err, target) }
