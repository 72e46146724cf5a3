package idempotent

import (
	"context"
	"fmt"
	"net/http"

	"github.com/baton/baton/internal/httpguard"
	"github.com/baton/baton/internal/runonce"
)

// An exchange is one guarded request on its way to a run or a replay.
type exchange struct {
	*Guard
	w    http.ResponseWriter
	q    *request
	next http.Handler

	send func() // sends the answer; set by run or replay
}

func (x *exchange) call() runonce.Call {
	c := runonce.Call{IDs: x.q.ids, Keep: x.dedupe, Replay: x.replay, Run: x.run}
	if x.q.keyed {
		c.Keep = x.keep
	}
	if x.alsoLock != nil {
		c.AlsoLock = func() string { return x.alsoLock(x.q.withBody(), x.q.body) }
	}
	return c
}

func (x *exchange) replay(stored []byte) error {
	rec, err := decodeRecord(stored)
	if err != nil {
		return err
	}
	if !rec.answers(x.q) {
		return runonce.ErrMismatch
	}
	x.send = func() { rec.replay(x.w, func() { x.origins.Allow(x.w.Header(), x.q.Request) }) }
	return nil
}

func (x *exchange) run(ctx context.Context, outcome *runonce.Outcome) {
	var a httpguard.Attempt
	if x.q.keyed {
		a.Key = x.q.ids[0]
	}
	out := newRecorder(x.w, x.maxResponse)
	r := x.q.WithContext(a.Onto(ctx))
	defer func() {
		// The server cleans up after only the Request that it made.
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll()
		}
		if a.Instead != nil {
			*outcome = runonce.Outcome{Notice: problemRecord(*a.Instead).valueFor(x.q)}
		}
	}()
	x.next.ServeHTTP(out, r)

	cutShort := ctx.Err() != nil && !a.Whole
	switch {
	case out.status == 0 && a.Forget:
		x.send = func() { out.show(out.header) }
	case out.status == 0 && cutShort:
		// The handler gave up with its context. Its silence is no 200.
		x.send = func() { x.answer(x.w, x.q.Request, interrupted) }
	default:
		x.send = out.finish
		if rec := out.record(x.replayCookies); !a.Forget && x.stores(rec) {
			*outcome = x.outcome(rec, out.tooLarge, cutShort)
		}
	}
}

// outcome is the response itself, or else a notice that keeps a retry from running.
func (x *exchange) outcome(rec *record, tooLarge, cutShort bool) runonce.Outcome {
	notice := func(why string) []byte {
		detail := fmt.Sprintf("This request was already processed, with status %d, but %s.", rec.status, why)
		return problemRecord(httpguard.Problem{Status: http.StatusGone, Detail: detail}).valueFor(x.q)
	}
	if cutShort {
		return runonce.Outcome{Notice: notice("it was interrupted, so its work and its response may be incomplete")}
	}
	value := rec.valueFor(x.q)
	if tooLarge || len(value) > maxRecord {
		x.warn(x.q.Request, "the response is too large to store, so a retry gets 410", nil)
		return runonce.Outcome{Notice: notice("its response was too large to keep")}
	}
	return runonce.Outcome{Value: value, Notice: notice("its response could not be kept")}
}

func (g *Guard) stores(rec *record) bool {
	if rec.status >= 500 || rec.status == http.StatusRequestTimeout || rec.status == http.StatusTooManyRequests {
		return g.storeErrors
	}
	return !asksAgain(rec)
}

// asksAgain reports an answer that tells the client to send the same request
// again: later, elsewhere, or with other headers. Neither time, host nor headers
// are compared, so a replay would keep that request from ever succeeding.
func asksAgain(rec *record) bool {
	switch rec.status {
	case http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
		http.StatusUnauthorized, http.StatusProxyAuthRequired, http.StatusLengthRequired,
		http.StatusUnsupportedMediaType, http.StatusExpectationFailed, http.StatusMisdirectedRequest,
		http.StatusTooEarly, http.StatusUpgradeRequired, http.StatusPreconditionRequired,
		http.StatusRequestHeaderFieldsTooLarge:
		return true
	}
	// A 409 with Retry-After is "in flight", from a guard further in.
	return rec.status >= 400 && (rec.header.Get("Retry-After") != "" || rec.header.Get("WWW-Authenticate") != "")
}
