package httpguard

import (
	"context"
	"net/http"
	"time"
)

// A Front is how a guard meets its clients, where the proxy differs from the middleware.
type Front struct {
	// Interrupted answers the retry of an interrupted request.
	Interrupted Problem

	// ClientTimeout is the time that a client has for a small body.
	ClientTimeout time.Duration
}

var middleware = Front{
	Interrupted: Problem{Status: http.StatusGone,
		Detail: "An earlier copy of this request was interrupted, and may have been processed. Find out whether it was before you send a new one."},
	ClientTimeout: 30 * time.Second,
}

type frontKey struct{}

// Onto returns a context that carries the Front.
func (f *Front) Onto(ctx context.Context) context.Context {
	return context.WithValue(ctx, frontKey{}, f)
}

// FrontFrom returns the Front that ctx carries, or else the middleware's.
func FrontFrom(ctx context.Context) *Front {
	if f, ok := ctx.Value(frontKey{}).(*Front); ok {
		return f
	}
	return &middleware
}
