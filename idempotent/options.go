package idempotent

import (
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/httpguard"
	"github.com/baton/baton/internal/runonce/results"
)

// An Option configures a [Guard]. [New] reports a bad one.
type Option func(*Guard) error

// Keep sets how long the response to a request with an Idempotency-Key is
// replayed. The default is 24 hours.
func Keep(d time.Duration) Option {
	return func(g *Guard) error {
		g.keep = d
		return results.Within("Keep", d, time.Millisecond, results.MaxDuration)
	}
}

// Dedupe sets how long after its response a request without an Idempotency-Key
// is replayed to an equal one. The default is 10 seconds: a double click is one
// order, and the same order later is another. Dedupe(0) leaves such requests
// unguarded.
func Dedupe(d time.Duration) Option {
	return func(g *Guard) error {
		if g.dedupe = d; d == 0 {
			return nil
		}
		return results.Within("Dedupe", d, time.Millisecond, results.MaxDuration)
	}
}

// RequireKey answers 400 to a request without an Idempotency-Key.
func RequireKey() Option {
	return func(g *Guard) error {
		g.requireKey = true
		return nil
	}
}

// KeyHeader sets the header that carries the key, in place of Idempotency-Key.
// A webhook's delivery ID is one.
func KeyHeader(name string) Option {
	return func(g *Guard) error {
		g.keyHeader = strings.TrimSpace(name)
		if (&http.Cookie{Name: g.keyHeader}).Valid() != nil { // headers' names follow the same rule
			return invalid("KeyHeader: %q is not the name of a header", name)
		}
		return nil
	}
}

// Methods sets which methods are guarded. The default is POST and PATCH.
func Methods(methods ...string) Option {
	return func(g *Guard) error {
		if len(methods) == 0 {
			return invalid("Methods: name at least one")
		}
		g.methods = nil
		for _, method := range methods {
			method = strings.ToUpper(strings.TrimSpace(method))
			if method == "" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" {
				return invalid("Methods: %q is not an HTTP method", method)
			}
			g.methods = append(g.methods, method)
		}
		return nil
	}
}

// Wait makes a duplicate wait up to d for the first request, and then get its
// response. If the first stored none, the duplicate runs in its place. By
// default a duplicate does not wait.
func Wait(d time.Duration) Option {
	return func(g *Guard) error {
		g.runner.Wait = d
		return results.Within("Wait", d, 0, results.MaxDuration)
	}
}

// InFlight sets the answer to a duplicate of a request that is still running,
// in place of the 409. The Retry-After header is set when h is called.
func InFlight(h http.Handler) Option {
	return func(g *Guard) error {
		g.inFlight = h
		return given("InFlight", h != nil)
	}
}

// MaxBody sets the size in bytes above which a guarded request gets 413. Each
// body is held in memory. The default is 1 MiB and the most 1 GiB.
func MaxBody(n int) Option {
	return func(g *Guard) error {
		g.maxBody = n
		return results.Within("MaxBody", n, 1, 1<<30)
	}
}

// MaxInFlight answers 503, before the body is read, to a guarded request that
// comes while n others are being served. With [MaxBody] and [MaxResponse] it
// bounds the Guard's memory. Guards that are given one such Option share its
// count. By default there is no limit.
//
// So that slow clients cannot keep the places, a body then has 30 seconds, and one
// more for each 8 KiB that has come. A slower one gets 408.
func MaxInFlight(n int) Option {
	places := make(chan struct{}, max(n, 0))
	return func(g *Guard) error {
		g.places = places
		return results.Within("MaxInFlight", n, 1, math.MaxInt32)
	}
}

// MaxResponse sets the size in bytes of the largest response body to store. A
// larger one still reaches its client, but a retry gets 410 and does not run.
// The default is 1 MiB and the most 7 MiB.
func MaxResponse(n int) Option {
	return func(g *Guard) error {
		g.maxResponse = n
		return results.Within("MaxResponse", n, 1, results.MaxResult)
	}
}

// StoreErrors also stores and replays 5xx, 408 and 429 answers. By default the
// retry of such a request runs again.
func StoreErrors() Option {
	return func(g *Guard) error {
		g.storeIf = func(status int) bool { return !httpguard.AsksAgain(status) }
		return nil
	}
}

// StoreIf sets which statuses are stored and replayed, in place of the default and of
// [StoreErrors]. After any other the retry runs again, so fn must accept each status that
// can follow an effect. A 4xx with Retry-After or WWW-Authenticate, but for 408 and 429,
// is never stored.
func StoreIf(fn func(status int) bool) Option {
	return func(g *Guard) error {
		g.storeIf = fn
		return given("StoreIf", fn != nil)
	}
}

// RetryInterrupted runs the retry of an interrupted request, which by default gets 410.
// It is for a handler that is safe to repeat, or that looks first if [Interrupted] is true.
func RetryInterrupted() Option {
	return func(g *Guard) error {
		g.runner.RetryInterrupted = true
		return nil
	}
}

// Timeout ends a guarded handler's context after d. The Guard still waits for the handler,
// and stores a late success. A late failure counts as interrupted, unless the handler
// calls [Discard]. By default there is no limit.
//
// Other time-out middleware belongs outside the Guard. Inside, it would report a failure
// while the handler goes on, and the retry would run too.
func Timeout(d time.Duration) Option {
	return func(g *Guard) error {
		g.timeout = d
		return results.Within("Timeout", d, time.Millisecond, results.MaxDuration)
	}
}

// ReplayCookies also stores and replays the cookies that the handler sets, so
// that both answers to a double click on a login have the session. They lie in
// the store unencrypted, and whoever can repeat the request gets them.
func ReplayCookies() Option {
	return func(g *Guard) error {
		g.replayCookies = true
		return nil
	}
}

// AllowOrigin lets pages on these origins, such as https://shop.example, read
// the Guard's refusals and replays, also with credentials; "*" is any origin,
// without. It is for a Guard that stands outside the CORS middleware, and does
// not touch preflights or the handler's own answers.
func AllowOrigin(origins ...string) Option {
	return func(g *Guard) error {
		parsed, err := httpguard.ParseOrigins(origins)
		if err != nil {
			return invalid("AllowOrigin: %v", err)
		}
		g.origins = append(g.origins, parsed...)
		return nil
	}
}

// IgnoreField leaves fields of a JSON body out of the comparison, such as a time
// that the client sets anew for each retry. Each is a JSON pointer (RFC 6901),
// such as /meta/sentAt, in which the step * matches every element or member. The
// handler still gets the whole body.
func IgnoreField(pointers ...string) Option {
	return func(g *Guard) error {
		for _, text := range pointers {
			p, ok := parsePointer(text)
			if !ok {
				return invalid("IgnoreField: %q is not a JSON pointer to a field, such as /meta/sentAt or /items/*/sentAt; write ~ as ~0, and / in a name as ~1", text)
			}
			g.ignored = append(g.ignored, p)
		}
		return nil
	}
}

// Fingerprint sets what is compared in place of the query and the body, for
// example to leave out a timestamp. fn must not change body. A result that is
// JSON is compared as JSON.
func Fingerprint(fn func(r *http.Request, body []byte) []byte) Option {
	return func(g *Guard) error {
		g.fingerprint = fn
		return given("Fingerprint", fn != nil)
	}
}

// AlsoLock makes each run hold a second lock, with the name that fn returns,
// unless that is empty. While another holds it the request counts as in flight.
// It is for sharing the work with a service that has its own way to name locks.
// fn must not change body.
func AlsoLock(fn func(r *http.Request, body []byte) string) Option {
	return func(g *Guard) error {
		g.alsoLock = fn
		return given("AlsoLock", fn != nil)
	}
}

// Responses sets where responses are kept. The default is the Locker's store;
// another Locker's is its Driver, asserted to [driver.Responses].
func Responses(store driver.Responses) Option {
	return func(g *Guard) error {
		g.runner.Responses = store
		return given("Responses", store != nil)
	}
}

// Logger sets where failures of the store and requests without a caller are
// logged. The default is [slog.Default]; with nil they are not.
func Logger(l *slog.Logger) Option {
	return func(g *Guard) error {
		if g.log = l; l == nil {
			g.log = slog.New(slog.DiscardHandler)
		}
		return nil
	}
}

func given(option string, ok bool) error {
	if !ok {
		return invalid("%s(nil)", option)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w option %s", driver.ErrInvalid, fmt.Sprintf(format, args...))
}
