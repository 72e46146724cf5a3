package once

import (
	"fmt"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/runonce/results"
)

// An Option configures a [Guard]. [New] reports a bad one.
type Option func(*Guard) error

// Keep sets how long after a run its result is replayed. The default is 24 hours,
// and the most 366 days. Make it longer than any redelivery can take.
func Keep(d time.Duration) Option {
	return func(g *Guard) error {
		g.keep = d
		return results.Within("Keep", d, time.Millisecond, results.MaxDuration)
	}
}

// RetryInterrupted runs the function again for a key whose earlier run was
// interrupted, in place of [ErrInterrupted]. It is for work that is safe to repeat,
// or that asks [Interrupted] and looks before it acts.
func RetryInterrupted() Option {
	return func(g *Guard) error {
		g.runner.RetryInterrupted = true
		return nil
	}
}

// Wait makes a duplicate wait up to d for the run that is under way, and then get
// its result. If that run failed, the duplicate runs in its place. A Guard's callers
// that wait for one key share that run, and its error. By default a duplicate gets
// [ErrInFlight] at once.
func Wait(d time.Duration) Option {
	return func(g *Guard) error {
		g.runner.Wait = d
		return results.Within("Wait", d, 0, results.MaxDuration)
	}
}

// Responses sets where results are kept. The default is the Locker's store;
// another Locker's is its Driver, asserted to [driver.Responses]. A store that is no
// [driver.Forgetter] gets no marks, so a run that is interrupted is run again.
func Responses(store driver.Responses) Option {
	return func(g *Guard) error {
		if g.runner.Responses = store; store == nil {
			return fmt.Errorf("%w option Responses(nil)", driver.ErrInvalid)
		}
		return nil
	}
}

// Scope keeps this Guard's keys apart from those of Guards with another scope in
// the same store, such as another consumer of the same messages.
func Scope(name string) Option {
	return func(g *Guard) error {
		g.scope = name
		return nil
	}
}
