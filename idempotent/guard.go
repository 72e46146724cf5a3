package idempotent

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/internal/httpguard"
	"github.com/baton/baton/internal/runonce"
	"github.com/baton/baton/internal/runonce/results"
)

var (
	inFlight = httpguard.Problem{Status: http.StatusConflict,
		Detail: "The same request is still being processed. Send it again shortly to get its response."}
	overloaded = httpguard.Problem{Status: http.StatusServiceUnavailable,
		Detail: "Too many requests are in progress, so this one was not processed. Send it again later."}
	unavailable = httpguard.Problem{Status: http.StatusServiceUnavailable,
		Detail: "The check for duplicates is unavailable, so this copy of the request was not processed. Send it again later."}
	gaveUp = httpguard.Problem{Status: http.StatusServiceUnavailable,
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

	methods                   []string
	keyHeader                 string
	keep, dedupe, timeout     time.Duration
	maxBody, maxResponse      int
	requireKey, replayCookies bool
	storeIf                   func(status int) bool
	origins                   httpguard.Origins
	ignored                   []pointer
	inFlight                  http.Handler // nil for the 409
	fingerprint               func(*http.Request, []byte) []byte
	alsoLock                  func(*http.Request, []byte) string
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
		caller: caller, log: slog.Default(), keyHeader: "Idempotency-Key",
		methods: []string{http.MethodPost, http.MethodPatch}, storeIf: httpguard.Final,
		keep: 24 * time.Hour, dedupe: 10 * time.Second, maxBody: 1 << 20, maxResponse: 1 << 20,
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
// The context of a guarded request keeps its values, and does not end at its
// deadline or when the client hangs up, though a wait for a lock ends at that
// deadline. The context ends if the request's lock is lost, and after [Timeout].
// The response is held back until it is stored, unless next flushes it.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch from, refusal := g.admit(r); {
		case refusal != nil:
			httpguard.Note(r.Context(), httpguard.Refused, "")
			g.answer(w, r, refusal)
		case from == nil:
			next.ServeHTTP(w, r)
		default:
			g.serve(w, r, from, next)
		}
	})
}

// Forget removes a request's response, or the record that it was interrupted, so that
// its next copy runs. requestKey is the value of [Key], which the Guard's refusals show as
// "requestKey". It is no error if nothing is stored. While the request runs, Forget fails
// with [baton.ErrBusy].
func (g *Guard) Forget(ctx context.Context, requestKey string) error {
	id, err := hex.DecodeString(strings.TrimSpace(requestKey))
	if err != nil || len(id) != len(digest{}) {
		return fmt.Errorf("idempotent: %w request key: give the 64 hex digits of Key or of a refusal's requestKey, not the client's own key", driver.ErrInvalid)
	}
	if err := g.runner.Forget(ctx, digest(id).String()); err != nil {
		return fmt.Errorf("idempotent: %w", err)
	}
	return nil
}

func (g *Guard) serve(w http.ResponseWriter, r *http.Request, from *sender, next http.Handler) {
	if g.places != nil {
		select {
		case g.places <- struct{}{}:
			defer func() { <-g.places }()
		default:
			httpguard.Note(r.Context(), httpguard.Refused, "")
			g.answerForNow(w, r, overloaded)
			return
		}
	}
	ctx, lift := holds.Detach(r.Context())
	defer lift()
	q, refusal := g.read(w, r.WithContext(ctx), from)
	if refusal != nil {
		httpguard.Note(ctx, httpguard.Refused, "")
		g.answer(w, r, refusal)
		return
	}
	x := &exchange{Guard: g, w: w, q: q, next: next}
	ran, err := g.runner.Do(q.Context(), x.call())
	switch {
	case err == nil:
	case !ran:
		g.refuse(w, q, err)
		return
	case errors.Is(err, results.ErrNotKept):
		g.warn(r, "the response was not stored", err)
	default:
		g.warn(r, "the lock did not last to the end of the request, so a duplicate may have run", err)
	}
	defer g.limitSending(w, r)()
	x.send() // only now, so that no lock is held for a slow client
}

// refuse answers a request that got neither a run nor a replay.
func (g *Guard) refuse(w http.ResponseWriter, q *request, err error) {
	r, key := q.Request, q.key()
	outcome := httpguard.Refused
	switch {
	case errors.Is(err, results.ErrMismatch):
		g.answer(w, r, httpguard.Problem{Status: http.StatusUnprocessableEntity, Key: key,
			Detail: "This " + g.keyHeader + " was used for a request with another payload."})
	case errors.Is(err, runonce.ErrOtherCaller): // forgetting its own key would not help
		g.answer(w, r, httpguard.Problem{Status: http.StatusUnprocessableEntity,
			Detail: "This request was already sent with this " + g.keyHeader + " and other credentials, and may have been processed. " +
				"Find out whether it was before you send a new one."})
	case errors.Is(err, runonce.ErrInterrupted):
		outcome = httpguard.Interrupted
		g.warn(r, "the request was refused", err, slog.String("requestKey", key))
		g.answer(w, r, httpguard.FrontFrom(r.Context()).Interrupted.For(key))
	case errors.Is(err, baton.ErrBusy) && g.inFlight != nil:
		outcome = httpguard.InFlight
		g.answerForNow(w, r, g.inFlight)
	case errors.Is(err, baton.ErrBusy):
		outcome = httpguard.InFlight
		g.answerForNow(w, r, inFlight.For(key))
	case errors.Is(err, driver.ErrInvalid):
		g.warn(r, "the request was refused", err)
		g.answer(w, r, misconfigured.For(key))
	default:
		g.warn(r, "the request was refused", err)
		g.answerForNow(w, r, unavailable.For(key))
	}
	httpguard.Note(r.Context(), outcome, key)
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
func (g *Guard) warn(r *http.Request, message string, err error, more ...slog.Attr) {
	attrs := []slog.Attr{slog.String("method", r.Method), slog.String("path", r.URL.EscapedPath())}
	if err != nil {
		attrs = append(attrs, slog.Any("error", err))
	}
	g.log.LogAttrs(r.Context(), slog.LevelWarn, "idempotent: "+message, append(attrs, more...)...)
}
