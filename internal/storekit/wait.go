package storekit

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Pause waits for d, and reports false if ctx has ended.
func Pause(ctx context.Context, d time.Duration) bool {
	Sleep(ctx, d, nil)
	return ctx.Err() == nil
}

// Sleep waits for d, a signal on wake or the end of ctx, and reports whether it was woken.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-wake:
		return true
	case <-time.After(d):
	case <-ctx.Done():
	}
	return false
}

// ErrNoAnswer is for a call that was given up while it was under way.
var ErrNoAnswer = errors.New("no answer")

// Await makes a call that may not notice when ctx ends or stop is closed, and
// returns [ErrNoAnswer] then. The call goes on, so something else must end it.
func Await[T any](ctx context.Context, stop <-chan struct{}, call func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
	case <-stop:
	}
	return none, ErrNoAnswer
}

// Signal wakes whoever waits on a channel that has room for one, and never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Left is the time to t by the monotonic or the wall clock, whichever says less:
// the first stops while a machine sleeps, and the second can be set back.
func Left(t, now time.Time) time.Duration {
	return min(t.Sub(now), t.Round(0).Sub(now.Round(0)))
}

// Backoff is the pause after the nth failure in a row, counted from zero. It doubles
// from first up to longest. Up to half is taken off at random, so that clients
// that failed together do not try again together.
func Backoff(n int, first, longest time.Duration) time.Duration {
	d := first
	for ; n > 0 && d < longest; n-- {
		d *= 2
	}
	d = min(d, longest)
	return d - rand.N(d/2+1)
}
