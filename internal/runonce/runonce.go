// Package runonce runs a piece of work once for each ID. Packages once and idempotent
// are its faces. Each makes its own IDs and values, and this package reads neither.
//
// An ID is new, started or done. It is marked as started, under its lock, before the
// work begins, and is done when a value is stored. Whoever gets the lock and finds a
// mark but no value knows that the earlier run was interrupted.
package runonce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
)

var (
	// ErrInterrupted is documented by package once.
	ErrInterrupted = errors.New("an earlier run was interrupted, and may have taken effect")
	// ErrOtherCaller refuses a call whose [Call.Alias] another call has used.
	ErrOtherCaller = errors.New("another caller has sent the same request with this key")
)

// A Runner runs calls. It is safe for concurrent use once [Runner.Check] has passed.
type Runner struct {
	Locker           *baton.Locker
	Responses        driver.Responses // nil for the Locker's store
	Wait             time.Duration    // for a run that is under way
	Prefix           string           // goes before an ID to name its lock
	RetryInterrupted bool

	core    *holds.Core
	carrier driver.Carrier // nil unless the values are in the Locker's store, and it is one
	store   *store
	waits   *waits
}

// A Call is one delivery of a piece of work.
type Call struct {
	// IDs are the keys of its stored value. It is a duplicate of any call with
	// which it shares one.
	IDs  []string
	Keep time.Duration

	// Alias, unless it is empty, is a key for the same work from any caller. The call
	// fails with [ErrOtherCaller] if one with this alias and another first ID is
	// started or done.
	Alias string

	// AlsoLock, unless it is nil or returns "", names one more lock for the run.
	AlsoLock func() string

	// Replay is given the value of an earlier run, and may refuse it.
	Replay func(stored []byte) error

	// Failed is given the [Outcome.Failure] of a run that the call has waited for.
	Failed func(error)

	// Run does the work. again says that an earlier run was interrupted. Its context
	// ends if a lock is lost. What it has put in the Outcome counts, also if it then panics.
	Run func(ctx context.Context, again bool, out *Outcome)
}

// An Outcome is what a run leaves for its duplicates. If both values are nil, the work
// is not done and the next one runs, unless a lock was lost: then it was interrupted.
type Outcome struct {
	Value []byte

	// Notice is a short value that says that the work is done. It is stored if
	// Value is nil, or if the store does not take that.
	Notice []byte

	Interrupted bool // it may have taken effect, though no lock was lost
	NoEffect    bool // it took no effect, though a lock may have been lost

	// Failure, if it is set, answers the calls that have waited for this run.
	// Otherwise the next of them runs.
	Failure error
}

// Check sets a Runner up, and reports one that has nowhere to keep its values.
func (r *Runner) Check() error {
	if r.Responses == nil {
		r.Responses, _ = r.Locker.Driver().(driver.Responses)
		r.carrier, _ = r.Responses.(driver.Carrier)
	}
	if r.Responses == nil {
		return fmt.Errorf("%w: the locker's store cannot keep responses; "+
			"keep them in SQLite, Redis, PostgreSQL or MySQL, with the Responses option", errors.ErrUnsupported)
	}
	r.core = new(holds.CoreOf(r.Locker))
	r.store, r.waits = newStore(r.core, r.Responses), new(waits)
	return nil
}

// Do calls Replay, Failed or Run, or none of them if it fails first. After a run, an
// error matches [results.ErrNotKept] or says that a lock did not last.
func (r *Runner) Do(ctx context.Context, c Call) (ran bool, err error) {
	d := &delivery{Runner: r, Call: c}
	if wait := holds.WaitWithin(ctx, r.Wait); wait > 0 {
		err = d.shareWait(ctx, wait)
	} else {
		err = d.deliver(ctx, 0)
	}
	return d.ran, err
}

// Forget removes the value and the mark under id, and the values that a face keeps beside
// them, unless a run is under way.
func (r *Runner) Forget(ctx context.Context, id string, beside ...string) error {
	if r.store.forgetter == nil {
		return fmt.Errorf("%w: this store cannot remove a result", errors.ErrUnsupported)
	}
	return r.locked(ctx, []string{r.Prefix + id}, r.Wait, func(ctx context.Context) error {
		for _, key := range append([]string{markKey(id), id}, beside...) {
			if err := r.store.forget(ctx, key); err != nil {
				return err
			}
		}
		return nil
	})
}

// Load returns a value that a face keeps beside those of its calls, or nil.
func (r *Runner) Load(ctx context.Context, key string) ([]byte, error) {
	return r.store.load(ctx, key)
}

// Swap is [driver.Swapper.SwapResponse] for such a value, and is repeated as a save is.
// The caller holds a lock that covers the key.
func (r *Runner) Swap(ctx context.Context, key string, old, value []byte, keep time.Duration) (other []byte, err error) {
	err = r.store.retry(func() (err error) {
		other, err = r.store.swap(ctx, key, old, value, keep)
		return err
	})
	return other, err
}

func (r *Runner) locked(ctx context.Context, names []string, wait time.Duration, fn func(context.Context) error) error {
	return r.Locker.DoAll(competing(ctx, names), names, fn, baton.Wait(wait))
}

// competing makes a duplicate that has the context of the first call compete with
// it, and not re-enter its hold.
func competing(ctx context.Context, names []string) context.Context {
	for _, name := range names {
		if baton.Held(ctx, name) != nil {
			return baton.Disown(ctx)
		}
	}
	return ctx
}
