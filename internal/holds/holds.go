// Package holds shows baton's own packages what the core does not export. Package
// baton sets its variables.
package holds

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// Ambiguous reports whether ctx carries holds on the name from more than one Locker.
var Ambiguous func(ctx context.Context, name string) bool

// GiveBack unlocks a *baton.Lock under which no work has begun, so without its MinHold.
var GiveBack func(ctx context.Context, lock interface{ Token() int64 }) error

// CoreOf returns the inside of a *baton.Locker.
var CoreOf func(locker interface{ Driver() driver.Driver }) Core

// A Core is the inside of a Locker.
type Core struct {
	TTL  time.Duration   // its default
	Open context.Context // ends when its driver is closed

	// CallTimeout is the time for one request, which is longer while the store is slow.
	CallTimeout func() time.Duration

	// Carry is Do with Wait(0), whose first and last requests carry a Trip's cargo.
	// An outage ends it within a second of the first failure.
	Carry func(ctx context.Context, name string, trip *Trip, fn func(context.Context) error) error

	// ForHandles makes the IDs of the Locker's claims end with [HandleTag]. It must
	// be called before the Locker is used.
	ForHandles func()
}

// HandleTag is the last bytes of the ID of a claim that "baton acquire" took. Every store
// lists IDs and no client reads them, so the tag needs no new stored format.
const HandleTag = "hndl"

// A Trip is the cargo of one claim, and what became of it.
type Trip struct {
	Out     *driver.Cargo // travels with the Enqueue
	Back    *driver.Cargo // travels with the release; the function of Carry may change it
	Patient bool          // the caller will wait if the name is busy

	Found  *driver.Found // by the Enqueue
	Failed error         // why a result in Back was not stored
}

// ErrNotCarried ends a Carry that took no lock and is no failure: it found a result,
// or the caller has to wait and look again.
var ErrNotCarried = errors.New("not carried")

// Saving is how long the saving of a result is retried. It sits out a failover.
var Saving = storekit.Retry{Outage: 15 * time.Second, NotNow: time.Minute}

// RequestContext is a key under which a framework's own context, if that hides
// the values of the request's, has the request's context. It is a plain string
// because gin looks up no other kind. Adapters of any version use it, so it
// never changes.
const RequestContext = "github.com/baton/baton/idempotent"

// Value looks a key up in ctx, and then in its [RequestContext]. It returns nil if neither has it.
func Value[T any, K comparable](ctx context.Context, key K) *T {
	value, ok := ctx.Value(key).(*T)
	if !ok {
		if request, framed := ctx.Value(RequestContext).(context.Context); framed {
			value, _ = request.Value(key).(*T)
		}
	}
	return value
}

type limitKey struct{}

// LimitWaits returns a context under which each wait for a lock ends at the deadline,
// until lift is called. It is for work that goes on when its client has given up.
func LimitWaits(ctx context.Context, deadline time.Time) (_ context.Context, lift func()) {
	limit := new(atomic.Pointer[time.Time])
	limit.Store(&deadline)
	return context.WithValue(ctx, limitKey{}, limit), func() { limit.Store(nil) }
}

// Detach returns a context that does not end with ctx. Until lift is called, a wait for
// a lock under it still ends at ctx's deadline.
func Detach(ctx context.Context) (_ context.Context, lift func()) {
	if deadline, ok := ctx.Deadline(); ok {
		return LimitWaits(context.WithoutCancel(ctx), deadline)
	}
	return context.WithoutCancel(ctx), func() {}
}

// WaitWithin cuts a wait to the limit that ctx has. A free lock is still taken after it.
func WaitWithin(ctx context.Context, wait time.Duration) time.Duration {
	if limit := Value[atomic.Pointer[time.Time]](ctx, limitKey{}); limit != nil {
		if deadline := limit.Load(); deadline != nil {
			return min(wait, max(time.Until(*deadline), time.Nanosecond))
		}
	}
	return wait
}
