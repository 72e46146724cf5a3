package idempotent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/attempt"
	"github.com/baton/baton/internal/problem"
)

const lockPrefix = "idempotent/"

var (
	inFlight = problem.Problem{Status: http.StatusConflict,
		Detail: "The same request is still being processed. Send it again shortly to get its response."}
	keyReused = problem.Problem{Status: http.StatusUnprocessableEntity,
		Detail: "This " + keyHeader + " was used for a request with another payload."}
	unavailable = problem.Problem{Status: http.StatusServiceUnavailable,
		Detail: "The check for duplicates is unavailable, so this copy of the request was not processed. Send it again later."}
	interrupted = problem.Problem{Status: http.StatusServiceUnavailable,
		Detail: "The request was interrupted. It may have been processed."}
	misconfigured = problem.Problem{Status: http.StatusInternalServerError,
		Detail: "The check for duplicates is set up wrongly, so the request was not processed."}
)

// A Guard keeps duplicate requests from handlers. It is safe for concurrent use,
// and one can wrap many handlers.
type Guard struct {
	locker    *baton.Locker
	responses driver.Responses
	caller    func(*http.Request) string
	log       *slog.Logger

	methods                 []string
	keep, dedupe, wait      time.Duration
	maxBody, maxResponse    int
	requireKey, storeErrors bool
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
		locker: locker, caller: caller, log: slog.Default(), inFlight: inFlight,
		methods: []string{http.MethodPost, http.MethodPatch},
		keep:    24 * time.Hour, dedupe: 10 * time.Second, maxBody: 1 << 20, maxResponse: 1 << 20,
	}
	g.responses, _ = locker.Driver().(driver.Responses)
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(g); err != nil {
			return nil, err
		}
	}
	if g.responses == nil {
		return nil, fmt.Errorf("idempotent: %w: the locker's store cannot keep responses; "+
			"keep them in SQLite, Redis, PostgreSQL or MySQL, with the Responses option", errors.ErrUnsupported)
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
		switch q, refusal := g.admit(r); {
		case refusal != nil:
			refusal.ServeHTTP(w, r)
		case q == nil:
			next.ServeHTTP(w, r)
		default:
			g.decide(w, q, next)()
		}
	})
}

// decide runs next if the request is the first of its kind. It returns the
// sending of the answer, so that no lock is held for a slow client.
func (g *Guard) decide(w http.ResponseWriter, q *request, next http.Handler) (answer func()) {
	if answer := g.lookUp(w, q); answer != nil {
		return answer
	}
	lock, err := g.lock(q.Context(), lockPrefix+q.id)
	if err != nil {
		return g.refuse(w, q, err)
	}
	defer g.unlock(q, lock)

	// The first request may have finished since the look above.
	if answer := g.lookUp(w, q); answer != nil {
		return answer
	}
	ctx := lock.Context()
	if name := g.secondName(q); name != "" {
		second, err := g.lock(ctx, name)
		if err != nil {
			return g.refuse(w, q, err)
		}
		defer g.unlock(q, second)
		ctx = second.Context()
	}
	if err := lock.Err(); err != nil {
		return g.refuse(w, q, err)
	}
	return g.run(ctx, w, q, next)
}

// lookUp returns nil if the store is sure that it has no response.
func (g *Guard) lookUp(w http.ResponseWriter, q *request) (answer func()) {
	rec, err := g.load(q)
	switch {
	case err != nil:
		return g.refuse(w, q, err)
	case rec == nil:
		return nil
	case rec.payload != q.payload:
		return func() { keyReused.ServeHTTP(w, q.Request) }
	}
	return func() {
		g.locker.Report(q.Context(), baton.Event{Kind: baton.EventReplayed, Name: lockPrefix + q.id})
		rec.replay(w)
	}
}

func (g *Guard) run(ctx context.Context, w http.ResponseWriter, q *request, next http.Handler) (answer func()) {
	var a attempt.Attempt
	if q.keyed {
		a.Key = q.id
	}
	out := newRecorder(w, g.maxResponse)
	r := q.WithContext(a.Onto(ctx))
	returned := false
	defer func() {
		// The server cleans up after only the Request that it made.
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll()
		}
		if a.Instead != nil {
			g.save(q, problemRecord(*a.Instead), false)
		} else if rec := out.record(); returned && !a.Forget && g.stores(rec) {
			g.save(q, rec, out.tooLarge)
		}
	}()
	next.ServeHTTP(out, r)
	if out.status == 0 && ctx.Err() != nil {
		// The handler gave up with its context. Its silence is no 200.
		return func() { interrupted.ServeHTTP(w, q.Request) }
	}
	returned = true
	return out.finish
}

func (g *Guard) stores(rec *record) bool {
	switch {
	case rec.status == http.StatusConflict && rec.header.Get("Retry-After") != "":
		// This is "in flight", from a guard further in. Kept, it would outlast
		// the run that it tells of, and hide its response.
		return false
	case rec.status >= 500, rec.status == http.StatusRequestTimeout, rec.status == http.StatusTooManyRequests:
		return g.storeErrors
	}
	return true
}

func (g *Guard) secondName(q *request) string {
	if g.alsoLock == nil {
		return ""
	}
	return g.alsoLock(q.withBody(), q.body)
}

func (g *Guard) lock(ctx context.Context, name string) (*baton.Lock, error) {
	// A duplicate that is made in this process, from the context of the first
	// request, must compete with it and not re-enter its hold.
	if baton.Held(ctx, name) != nil {
		ctx = baton.Disown(ctx)
	}
	return g.locker.Lock(ctx, name, baton.Wait(g.wait))
}

func (g *Guard) unlock(q *request, lock *baton.Lock) {
	ctx, cancel := context.WithTimeout(q.Context(), storeTimeout)
	defer cancel()
	if err := lock.Unlock(ctx); err != nil {
		g.warn(q.Request, "the lock did not last to the end of the request, so a duplicate may have run", err)
	}
}

// refuse answers a request that could not be looked up or locked.
func (g *Guard) refuse(w http.ResponseWriter, q *request, err error) (answer func()) {
	h := g.inFlight
	if !errors.Is(err, baton.ErrBusy) {
		g.warn(q.Request, "the request was refused", err)
		h = unavailable
	}
	if errors.Is(err, driver.ErrInvalid) {
		return func() { misconfigured.ServeHTTP(w, q.Request) }
	}
	return func() {
		w.Header().Set("Retry-After", "1")
		h.ServeHTTP(w, q.Request)
	}
}

// warn logs neither caller, key nor query: any of them can be a secret.
func (g *Guard) warn(r *http.Request, message string, err error) {
	attrs := []slog.Attr{slog.String("method", r.Method), slog.String("path", r.URL.EscapedPath())}
	if err != nil {
		attrs = append(attrs, slog.Any("error", err))
	}
	g.log.LogAttrs(r.Context(), slog.LevelWarn, "idempotent: "+message, attrs...)
}
