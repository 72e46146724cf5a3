// Package ginbaton makes package idempotent middleware for gin.
package ginbaton

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/internal/httpguard"
)

type ginKey struct{}

// Caller turns a function of gin's context, such as one that reads what c.Set has
// stored, into the caller that [idempotent.New] takes. A request that has not come
// through [Middleware] has no caller.
func Caller(fn func(*gin.Context) string) func(*http.Request) string {
	return func(r *http.Request) string {
		if c, ok := r.Context().Value(ginKey{}).(*gin.Context); ok {
			return fn(c)
		}
		return ""
	}
}

// Middleware guards the handlers that follow it. Put it after authentication.
// They get the same gin.Context, on which [idempotent.Key] works.
//
// If they call c.Error, and write neither a body nor a status of success, nothing
// is stored: middleware further out answers as it would without the guard, and a
// retry is treated as after a 5xx.
func Middleware(guard *idempotent.Guard) gin.HandlerFunc {
	return func(c *gin.Context) {
		outer, request := c.Writer, c.Request
		marked := request.WithContext(context.WithValue(request.Context(), ginKey{}, c))
		var inner *writer
		ran := false
		defer func() {
			if inner != nil { // the guarded request's context has ended
				c.Writer, c.Request = outer, request
			}
		}()
		guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if ran = true; r == marked { // not guarded
				c.Next()
				return
			}
			inner = &writer{ResponseWriter: outer, to: w, guarded: r.Context(), status: outer.Status(), size: -1}
			c.Writer, c.Request = inner, r
			c.Set(httpguard.RequestContext, r.Context())
			runGuarded(c, inner)
		})).ServeHTTP(outer, marked)

		switch {
		case !ran:
			c.Abort()
		case inner != nil && inner.size == 0:
			// A body sends the header itself, when a writer further out that
			// holds it back, as gzip can, has settled that header.
			outer.WriteHeaderNow()
		}
	}
}

func runGuarded(c *gin.Context, w *writer) {
	earlier := len(c.Errors)
	c.Next()
	succeeded := w.size > 0 || w.chosen && w.status < http.StatusBadRequest
	if len(c.Errors) > earlier && !succeeded {
		httpguard.AttemptFrom(w.guarded).Failed = true
	}
	if w.chosen && !w.Written() { // gin sends that at the very end
		w.to.WriteHeader(w.status)
	}
}
