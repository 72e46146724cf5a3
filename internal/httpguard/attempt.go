// Package httpguard holds what the middleware and the proxy share: their error
// answers, and the state of one guarded request.
package httpguard

import "context"

// An Attempt is one run of a guarded handler. It lets the proxy say what a
// status code cannot: whether a request that failed had reached the upstream.
// Only the handler's own goroutine may change it.
type Attempt struct {
	// Key is what idempotent.Key returns.
	Key string

	// Forget stores nothing, so that a retry runs again.
	Forget bool

	// Whole says that the response is complete even if the lock was lost,
	// because the handler does not stop for that.
	Whole bool

	// Instead is stored in place of the response, also after a panic.
	Instead *Problem
}

type contextKey struct{}

// RequestContext is a key under which a framework's own context, if that hides
// the values of the request's, has the request's context. It is a plain string
// because gin looks up no other kind. Adapters of any version use it, so it
// never changes.
const RequestContext = "github.com/baton/baton/idempotent"

// Onto returns a context that carries the Attempt.
func (a *Attempt) Onto(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, a)
}

// AttemptFrom returns the Attempt of a guarded request, and nil for any other.
func AttemptFrom(ctx context.Context) *Attempt {
	a, ok := ctx.Value(contextKey{}).(*Attempt)
	if request, framed := ctx.Value(RequestContext).(context.Context); !ok && framed {
		a, _ = request.Value(contextKey{}).(*Attempt)
	}
	return a
}
