// Package httpguard holds what the middleware and the proxy share: their error
// answers, and the state of one guarded request.
package httpguard

import (
	"context"

	"github.com/baton/baton/internal/holds"
)

// An Attempt is one run of a guarded handler. It lets the proxy say what a
// status code cannot: whether a request that failed had reached the upstream.
// Only the handler's own goroutine may change it.
type Attempt struct {
	// Key is what idempotent.Key returns.
	Key string

	// Again is what idempotent.Interrupted returns.
	Again bool

	// NoEffect stores nothing, and a retry runs again even if the lock was lost.
	NoEffect bool

	// Failed stores nothing, as a 5xx does, whatever the handler has written.
	Failed bool

	// InDoubt leaves the request interrupted, unless its response is stored.
	InDoubt bool

	// Whole says that the response is complete even if the lock was lost,
	// because the handler does not stop for that.
	Whole bool

	// Instead is stored in place of the response, also after a panic. Unlike a
	// mark it keeps its status, and stops instances that know no marks.
	Instead *Problem
}

type contextKey struct{}

// RequestContext is where an adapter puts the request's context.
const RequestContext = holds.RequestContext

// Onto returns a context that carries the Attempt.
func (a *Attempt) Onto(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, a)
}

// AttemptFrom returns the Attempt of a guarded request, and nil for any other.
func AttemptFrom(ctx context.Context) *Attempt {
	return holds.Value[Attempt](ctx, contextKey{})
}
