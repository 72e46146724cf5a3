// Package runonce runs a piece of work once for each ID: it looks for a stored
// value, locks, looks again, runs, and stores. Packages once and idempotent are
// its faces. Each makes its own IDs and values, and this package reads neither.
package runonce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

// A Runner runs calls. It is safe for concurrent use once its fields are set.
type Runner struct {
	Locker    *baton.Locker
	Responses driver.Responses
	Wait      time.Duration // for a run that is under way
	Prefix    string        // goes before an ID to name its lock

	// saveFailed is set from a failed save until the store takes a value again.
	saveFailed atomic.Bool
}

// A Call is one delivery of a piece of work.
type Call struct {
	// IDs are the keys of its stored value. It is a duplicate of any call with
	// which it shares one.
	IDs  []string
	Keep time.Duration

	// AlsoLock, unless it is nil or returns "", names one more lock for the run.
	AlsoLock func() string

	// Replay is given the value of an earlier run, and may refuse it.
	Replay func(stored []byte) error

	// Run does the work. Its context ends if a lock is lost. What it has put in
	// the Outcome is stored, also if it then panics.
	Run func(context.Context, *Outcome)
}

// An Outcome is what a run leaves for its duplicates. If both values are nil, the
// next one runs.
type Outcome struct {
	Value []byte

	// Notice is a short value that says that the work is done. It is stored if
	// Value is nil, or if the store does not take that.
	Notice []byte
}

// Check reports a Runner that has nowhere to keep its values.
func (r *Runner) Check() error {
	if r.Responses == nil {
		r.Responses, _ = r.Locker.Driver().(driver.Responses)
	}
	if r.Responses == nil {
		return fmt.Errorf("%w: the locker's store cannot keep responses; "+
			"keep them in SQLite, Redis, PostgreSQL or MySQL, with the Responses option", errors.ErrUnsupported)
	}
	return nil
}

// Do calls Replay or Run, or neither if it fails first. After a run, an error
// matches [ErrNotKept] or says that a lock did not last.
func (r *Runner) Do(ctx context.Context, c Call) (ran bool, err error) {
	if found, err := r.lookUp(ctx, c); found || err != nil {
		return false, err
	}
	var result error
	replayed := false
	err = r.locked(ctx, r.lockNames(c.IDs), func(ctx context.Context) error {
		// The first call may have finished since the look above.
		if replayed, result = r.lookUp(ctx, c); replayed || result != nil {
			return nil
		}
		holding := ctx // the context of one more lock may have disowned these holds
		return r.alsoLocked(ctx, c, func(ctx context.Context) error {
			if err := cmp.Or(r.ready(holding, c), context.Cause(ctx)); err != nil {
				return err
			}
			ran = true
			return r.run(ctx, c)
		})
	})
	if replayed || result != nil {
		return false, result // it does not depend on the lock
	}
	return ran, err
}

// Forget removes the value under id, unless a run is under way.
func (r *Runner) Forget(ctx context.Context, id string) error {
	store, ok := r.Responses.(driver.Forgetter)
	if !ok {
		return fmt.Errorf("%w: this store cannot remove a result", errors.ErrUnsupported)
	}
	return r.locked(ctx, r.lockNames([]string{id}), func(ctx context.Context) error {
		return request(ctx, func(ctx context.Context) error { return store.ForgetResponse(ctx, id) })
	})
}

func (r *Runner) lookUp(ctx context.Context, c Call) (found bool, err error) {
	for _, id := range c.IDs {
		value, err := r.load(ctx, id)
		if err != nil {
			return false, err
		}
		if value == nil {
			continue
		}
		if err = c.Replay(value); err == nil {
			r.Locker.Report(ctx, baton.Event{Kind: baton.EventReplayed, Name: r.Prefix + id})
		}
		return true, err
	}
	return false, nil
}

// ready is the last check before a run. The look before it may have outlasted
// a lease, which only a Lock's own Err is sure to know.
func (r *Runner) ready(ctx context.Context, c Call) error {
	if r.saveFailed.Load() {
		if err := Probe(ctx, r.Responses); err != nil {
			return err
		}
		r.saveFailed.Store(false)
	}
	for _, name := range r.lockNames(c.IDs) {
		if err := baton.Held(ctx, name).Err(); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) run(ctx context.Context, c Call) (err error) {
	var out Outcome
	defer func() { err = r.store(context.WithoutCancel(ctx), c, out) }()
	c.Run(ctx, &out)
	return nil
}

func (r *Runner) lockNames(ids []string) []string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = r.Prefix + id
	}
	return names
}

func (r *Runner) alsoLocked(ctx context.Context, c Call, fn func(context.Context) error) error {
	if c.AlsoLock != nil {
		if name := c.AlsoLock(); name != "" {
			return r.locked(ctx, []string{name}, fn)
		}
	}
	return fn(ctx)
}

func (r *Runner) locked(ctx context.Context, names []string, fn func(context.Context) error) error {
	for _, name := range names {
		// A duplicate that is made in this process, from the context of the
		// first call, must compete with it and not re-enter its hold.
		if baton.Held(ctx, name) != nil {
			ctx = baton.Disown(ctx)
		}
	}
	return r.Locker.DoAll(ctx, names, fn, baton.Wait(r.Wait))
}
