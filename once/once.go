// Package once runs a function once for each key, however often and to whichever
// process the work is delivered, and gives each later delivery the first result.
// It is for messages, remote calls and jobs. Package idempotent does the same
// for HTTP.
//
// A key is marked as started before the function runs. If the process then dies,
// nobody knows whether the work took effect, and the next delivery gets
// [ErrInterrupted]. Where the effect is in one SQL database, sqlguard.Guard.Once
// has no such doubt.
package once

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/runonce"
	"github.com/baton/baton/internal/runonce/results"
)

// Match these with [errors.Is].
var (
	// ErrInFlight means that another run with this key is under way. Try again
	// later. The error also matches [baton.ErrBusy].
	ErrInFlight = errors.New("another run is under way")
	// ErrInterrupted means that an earlier run with this key began and did not say
	// how it ended, so it may have taken effect. The function did not run. Find out,
	// and call [Guard.Forget] to run it again. A function that cannot tell whether
	// it took effect returns an error that wraps this one.
	ErrInterrupted = runonce.ErrInterrupted
	// ErrMismatch means that the key was used with another payload.
	ErrMismatch = results.ErrMismatch
	// ErrNotKept means that the function has succeeded, now or earlier, but that
	// its result was over 7 MiB or the store did not take it. Treat the work as
	// done: acknowledge the message.
	ErrNotKept = results.ErrNotKept
)

// A Guard runs functions once for each key. It is safe for concurrent use.
type Guard struct {
	runner runonce.Runner
	keep   time.Duration
	scope  string
}

// New returns a Guard that locks with locker, and keeps results in its store
// unless [Responses] gives another.
func New(locker *baton.Locker, opts ...Option) (*Guard, error) {
	if locker == nil {
		return nil, fmt.Errorf("once: %w locker: nil", driver.ErrInvalid)
	}
	g := &Guard{runner: runonce.Runner{Locker: locker, Prefix: results.OncePrefix}, keep: 24 * time.Hour}
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(g); err != nil {
			return nil, wrap(err)
		}
	}
	if err := g.runner.Check(); err != nil {
		return nil, wrap(err)
	}
	return g, nil
}

// Do runs fn and stores its result, or returns the result that is stored under
// key, with replayed set. A key has 1 to 512 bytes. The payload says what the
// work is, and is compared byte for byte: another one gives [ErrMismatch].
//
// An error or a panic of fn stores nothing, so the next delivery runs, unless the
// lock was lost by then or the error wraps [ErrInterrupted] or [baton.ErrLost]. An
// empty result is a result.
//
// fn's context ends when ctx does or the key's lock is lost. If fn returns nil
// all the same, its result is stored, and Do returns it also beside an error:
// [ErrNotKept], or [baton.ErrLost] if a duplicate may have run meanwhile.
func (g *Guard) Do(ctx context.Context, key string, payload []byte, fn func(context.Context) ([]byte, error)) (result []byte, replayed bool, err error) {
	if err := results.CheckKey(key); err != nil {
		return nil, false, wrap(err)
	}
	if fn == nil {
		return nil, false, fmt.Errorf("once: %w function: nil", driver.ErrInvalid)
	}
	digest := results.Hash(payload)
	var failed error
	ran, err := g.runner.Do(ctx, runonce.Call{
		IDs: []string{results.OnceID(g.scope, key)}, Keep: g.keep,
		Replay: func(stored []byte) (err error) {
			result, err = results.Decode(stored, digest)
			replayed = err == nil || errors.Is(err, ErrNotKept)
			return err
		},
		Failed: func(err error) { failed = err },
		Run: func(ctx context.Context, again bool, out *runonce.Outcome) {
			if again != Interrupted(ctx) {
				ctx = context.WithValue(ctx, interruptedKey{}, again)
			}
			if result, failed = fn(ctx); failed != nil {
				result, out.Failure, out.Interrupted = nil, failed, errors.Is(failed, ErrInterrupted) || errors.Is(failed, baton.ErrLost)
				return
			}
			out.Notice = results.EncodeNotKept(digest)
			if failed = wrap(results.CheckResult(result)); failed == nil {
				out.Value = results.Encode(digest, result)
			}
		},
	})
	switch {
	case !ran && failed == nil:
		return result, replayed, refusal(err)
	case err == nil:
		return result, false, failed
	}
	return result, false, errors.Join(failed, wrap(err))
}

type interruptedKey struct{}

// Interrupted reports, inside the function of a Guard with [RetryInterrupted], whether
// an earlier run with this key was interrupted and may have taken effect.
func Interrupted(ctx context.Context) bool {
	again, _ := ctx.Value(interruptedKey{}).(bool)
	return again
}

// Forget removes the key's result, or its record of an interruption, so that the next
// delivery runs. It is no error if there is none. It fails with [ErrInFlight] while a run is under way.
func (g *Guard) Forget(ctx context.Context, key string) error {
	if err := results.CheckKey(key); err != nil {
		return wrap(err)
	}
	return refusal(g.runner.Forget(ctx, results.OnceID(g.scope, key)))
}

func refusal(err error) error {
	if errors.Is(err, baton.ErrBusy) {
		err = fmt.Errorf("%w: %w", ErrInFlight, err)
	}
	return wrap(err)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("once: %w", err)
}
