package idempotent

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/baton/baton/internal/httpguard"
	"github.com/baton/baton/internal/runonce"
	"github.com/baton/baton/internal/runonce/results"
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
	c := runonce.Call{IDs: x.q.ids, Alias: x.q.alias, Keep: x.dedupe, Replay: x.replay, Run: x.run}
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
		return results.ErrMismatch
	}
	httpguard.Note(x.q.Context(), httpguard.Replayed, x.q.key())
	x.send = func() { rec.replay(x.w, func() { x.origins.Allow(x.w.Header(), x.q.Request) }) }
	return nil
}

func (x *exchange) run(holding context.Context, again bool, outcome *runonce.Outcome) {
	a := httpguard.Attempt{Key: x.q.key(), Again: again}
	httpguard.Note(x.q.Context(), httpguard.Forwarded, a.Key)
	ctx, deadline := a.Onto(holding), time.Now().Add(x.timeout)
	if x.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	overdue := func(t time.Time) bool { return x.timeout > 0 && !t.Before(deadline) }
	out := newRecorder(x.w, x.maxResponse)
	r := x.q.WithContext(ctx)
	defer func() {
		// The server cleans up after only the Request that it made.
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll()
		}
		if a.Instead != nil {
			*outcome = runonce.Outcome{Notice: problemRecord(*a.Instead).valueFor(x.q)}
		}
		// These count only if nothing is stored.
		outcome.NoEffect = a.NoEffect
		outcome.Interrupted = !a.NoEffect && (a.InDoubt || overdue(time.Now()))
	}()
	x.next.ServeHTTP(out, r)

	lost, late, unstored := holding.Err() != nil && !a.Whole, overdue(time.Now()), a.NoEffect || a.Failed
	switch {
	case out.status == 0 && unstored:
		x.send = func() { out.show(out.header) }
	case out.status == 0 && (lost || late):
		// The handler gave up with its context. Its silence is no 200.
		x.send = func() { x.answer(x.w, x.q.Request, gaveUp.For(a.Key)) }
	default:
		x.send = out.finish
		rec := out.record(x.replayCookies)
		if !unstored && x.stores(rec) && (!late || rec.status < 500) {
			// A handler that chose its status after the deadline knew what it had done.
			*outcome = x.outcome(rec, out.tooLarge, lost || late && !overdue(out.began))
		}
	}
}

// outcome is the response itself, or else a notice that keeps a retry from running.
func (x *exchange) outcome(rec *record, tooLarge, cutShort bool) runonce.Outcome {
	notice := func(why string) []byte {
		detail := fmt.Sprintf("This request was already processed, with status %d, but %s.", rec.status, why)
		return problemRecord(httpguard.Problem{Status: http.StatusGone, Detail: detail, Key: x.q.key()}).valueFor(x.q)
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
	// These ask for the request again. A 409 with Retry-After is "in flight", from a guard further in.
	if rec.status >= 400 && !httpguard.Transient(rec.status) &&
		(rec.header.Get("Retry-After") != "" || rec.header.Get("WWW-Authenticate") != "") {
		return false
	}
	return g.storeIf(rec.status)
}
