// Package echobaton makes package idempotent middleware for echo.
package echobaton

import (
	"context"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/internal/httpguard"
)

type echoKey struct{}

// Caller turns a function of echo's context, such as one that reads what c.Set has
// stored, into the caller that [idempotent.New] takes. A request that has not come
// through [Middleware] has no caller.
func Caller(fn func(echo.Context) string) func(*http.Request) string {
	return func(r *http.Request) string {
		if c, ok := r.Context().Value(echoKey{}).(echo.Context); ok {
			return fn(c)
		}
		return ""
	}
}

// Middleware guards the handler. Put it after authentication. The handler gets the
// same echo.Context; [idempotent.Key] takes c.Request().Context().
//
// If it returns an error without having answered, nothing is stored: the error
// goes on to echo's error handler, and a retry is treated as after a 5xx.
func Middleware(guard *idempotent.Guard) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) (err error) {
			outer, request := c.Response(), c.Request()
			guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if w == http.ResponseWriter(outer) { // not guarded
					err = next(c)
					return
				}
				inner := echo.NewResponse(w, c.Echo())
				inner.Status = outer.Status
				c.SetResponse(inner)
				c.SetRequest(r)
				defer func() {
					c.SetResponse(outer)
					c.SetRequest(request)
				}()
				if err = next(c); err != nil && !inner.Committed {
					httpguard.AttemptFrom(r.Context()).Failed = true
				}
			})).ServeHTTP(outer, request.WithContext(context.WithValue(request.Context(), echoKey{}, c)))
			return err
		}
	}
}
