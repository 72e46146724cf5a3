package idempotent

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/httpguard"
	"github.com/baton/baton/internal/runonce"
)

var (
	inFlight = httpguard.Problem{Status: http.StatusConflict,
		Detail: "The same request is still being processed. Send it again shortly to get its response."}
	overloaded = httpguard.Problem{Status: http.StatusServiceUnavailable,
		Detail: "Too many requests are in progress, so this one was not processed. Send it again later."}
	unavailable = httpguard.Problem{Status: http.StatusServiceUnavailable,
		Detail: "The check for duplicates is unavailable, so this copy of the request was not processed. Send it again later."}
	interrupted = httpguard.Problem{Status: http.StatusServiceUnavailable,
		Detail: "The request was interrupted. It may have been processed."}
	misconfigured = httpguard.Problem{Status: http.StatusInternalServerError,
		Detail: "The check for duplicates is set up wrongly, so the request was not processed."}
)

// A Guard keeps duplicate requests from handlers. It is safe for concurrent use,
// and one can wrap many handlers.
type Guard struct {
	runner runonce.Runner
	places chan struct{} // has an element for each request in flight; nil for no limit
	caller func(*http.Request) string
	log    *slog.Logger

	methods                 []string
	keyHeader               string
	keep, dedupe            time.Duration
	maxBody, maxResponse    int
	requireKey, storeErrors bool
	replayCookies           bool
	origins                 httpguard.Origins
	ignored                 []pointer
	inFlight                http.Handler
	fingerprint             func(*http.Request, []byte) []byte
	alsoLock                func(*http.Request, []byte) string
}

// New returns a Guard that locks with locker, and keeps responses in its store
// unless [Responses] gives another.
//
// caller says who sent a request, so that nobody gets another's response: best
// the ID of an authenticated user, or else [ByHeader], [ByCookie] or [Anonymous].
// If it returns "", a request with an Idempotency-Key gets 400, and one without
// is logged and passes unguarded.
func New(locker *baton.Locker, caller func(*http.Request) string, opts ...Option) (*Guard, error) {
	if locker == nil {
		return nil, fmt.Errorf("idempotent: %w locker: nil", driver.ErrInvalid)
	}
	if caller == nil {
		return nil, fmt.Errorf("idempotent: %w caller: nil; give a function that returns the user's ID, or ByHeader, ByCookie or Anonymous", driver.ErrInvalid)
	}
	g := &Guard{
		runner: runonce.Runner{Locker: locker, Prefix: "idempotent/"},
		caller: caller, log: slog.Default(), inFlight: inFlight, keyHeader: "Idempotency-Key",
		methods: []string{http.MethodPost, http.MethodPatch},
		keep:    24 * time.Hour, dedupe: 10 * time.Second, maxBody: 1 << 20, maxResponse: 1 << 20,
	}
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(g); err != nil {
			return nil, fmt.Errorf("idempotent: %w", err)
		}
	}
	if err := g.runner.Check(); err != nil {
		return nil, fmt.Errorf("idempotent: %w", err)
	}
	return g, nil
}

// Wrap guards a handler. Put it inside authentication, since a replay does not
// reach next, and outside anything that reads the body.
//
// The context of a guarded request keeps its values, but not its deadline, and
// does not end when the client hangs up. It ends if the request's lock is lost.
// The response is held back until it is stored, unless next flushes it.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch from, refusal := g.admit(r); {
		case refusal != nil:
			g.answer(w, r, refusal)
		case from == nil:
			next.ServeHTTP(w, r)
		default:
			g.serve(w, r, from, next)
		}
	})
}

func (g *Guard) serve(w http.ResponseWriter, r *http.Request, from *sender, next http.Handler) {
	if g.places != nil {
		select {
		case g.places <- struct{}{}:
			defer func() { <-g.places }()
		default:
			g.answerForNow(w, r, overloaded)
			return
		}
	}
	q, refusal := g.read(r, from)
	if refusal != nil {
		g.answer(w, r, refusal)
		return
	}
	x := &exchange{Guard: g, w: w, q: q, next: next}
	ran, err := g.runner.Do(q.Context(), x.call())
	switch {
	case err == nil:
	case !ran:
		g.refuse(w, q.Request, err)
		return
	case errors.Is(err, runonce.ErrNotKept):
		g.warn(r, "the response was not stored", err)
	default:
		g.warn(r, "the lock did not last to the end of the request, so a duplicate may have run", err)
	}
	x.send() // only now, so that no lock is held for a slow client
}

// refuse answers a request that got neither a run nor a replay.
func (g *Guard) refuse(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.Is(err, runonce.ErrMismatch):
		g.answer(w, r, httpguard.Problem{Status: http.StatusUnprocessableEntity,
			Detail: "This " + g.keyHeader + " was used for a request with another payload."})
	case errors.Is(err, baton.ErrBusy):
		g.answerForNow(w, r, g.inFlight)
	case errors.Is(err, driver.ErrInvalid):
		g.warn(r, "the request was refused", err)
		g.answer(w, r, misconfigured)
	default:
		g.warn(r, "the request was refused", err)
		g.answerForNow(w, r, unavailable)
	}
}

// answer sends an answer of the Guard's own.
func (g *Guard) answer(w http.ResponseWriter, r *http.Request, h http.Handler) {
	g.origins.Allow(w.Header(), r)
	h.ServeHTTP(w, r)
}

func (g *Guard) answerForNow(w http.ResponseWriter, r *http.Request, h http.Handler) {
	w.Header().Set("Retry-After", "1")
	g.answer(w, r, h)
}

// warn logs neither caller, key nor query: any of them can be a secret.
func (g *Guard) warn(r *http.Request, message string, err error) {
	attrs := []slog.Attr{slog.String("method", r.Method), slog.String("path", r.URL.EscapedPath())}
	if err != nil {
		attrs = append(attrs, slog.Any("error", err))
	}
	g.log.LogAttrs(r.Context(), slog.LevelWarn, "idempotent: "+message, attrs...)
}
