// Package attempt lets the proxy tell package idempotent what a status code
// cannot: whether a request that failed had reached the upstream.
package attempt

import (
	"context"

	"github.com/baton/baton/internal/problem"
)

// An Attempt is one run of a guarded handler. Only the handler's own goroutine
// may change it.
type Attempt struct {
	// Key is what idempotent.Key returns.
	Key string

	// Forget stores nothing, so that a retry runs again.
	Forget bool

	// Instead is stored in place of the response, also after a panic.
	Instead *problem.Problem
}

type contextKey struct{}

// Onto returns a context that carries the Attempt.
func (a *Attempt) Onto(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, a)
}

// From returns the Attempt of a guarded request, and nil for any other.
func From(ctx context.Context) *Attempt {
	a, _ := ctx.Value(contextKey{}).(*Attempt)
	return a
}
