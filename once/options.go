package once

import (
	"fmt"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/runonce"
)

// An Option configures a [Guard]. [New] reports a bad one.
type Option func(*Guard) error

// Keep sets how long after a run its result is replayed. The default is 24 hours,
// and the most 366 days. Make it longer than any redelivery can take.
func Keep(d time.Duration) Option {
	return func(g *Guard) error {
		g.keep = d
		return runonce.Within("Keep", d, time.Millisecond, runonce.MaxDuration)
	}
}

// Wait makes a duplicate wait up to d for the run that is under way, and then get
// its result. If that run stored none, the duplicate runs in its place. By default
// a duplicate gets [ErrInFlight] at once.
func Wait(d time.Duration) Option {
	return func(g *Guard) error {
		g.runner.Wait = d
		return runonce.Within("Wait", d, 0, runonce.MaxDuration)
	}
}

// Responses sets where results are kept. The default is the Locker's store;
// another Locker's is its Driver, asserted to [driver.Responses].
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
