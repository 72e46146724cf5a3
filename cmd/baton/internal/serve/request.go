package serve

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/runonce/results"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/once"
)

type state int

const (
	waiting state = iota // until the client is told of a grant
	holding              // until the client says that its work is over
	ending               // until the final line; the client has no more say
)

// A request is an open lock, once or forget. Its fields are guarded by conn.mu.
type request struct {
	conn   *conn
	id     int64
	isLock bool
	cancel context.CancelCauseFunc // ends its wait

	state   state
	parts   []part        // one for each name, in the client's order
	lost    error         // of the first part that was lost
	told    time.Time     // the latest until that the client was sent
	renewed bool          // it is in conn.renewed
	end     func(verdict) // set while it is holding; it does not block
}

type part struct {
	name  string // empty for a key's lock
	token int64
	until time.Time
}

// A verdict is how the client's work ended. A lock has no use for it.
type verdict struct {
	value []byte
	err   error
}

type requestKey struct{}

// observe passes the Locker's events to their requests.
func observe(ctx context.Context, e baton.Event) {
	if e.Kind != baton.EventGranted && e.Kind != baton.EventRenewed && e.Kind != baton.EventLost {
		return
	}
	r, ok := ctx.Value(requestKey{}).(*request)
	if !ok {
		return
	}
	r.conn.mu.Lock()
	defer r.conn.mu.Unlock()
	if e.Kind == baton.EventLost {
		r.loseLocked(e)
	} else {
		r.extendLocked(e)
	}
}

func (r *request) loseLocked(e baton.Event) {
	if r.lost != nil {
		return
	}
	r.lost = e.Err
	if c := r.conn; r.state == holding {
		c.unsent = c.unsent.begin("lost", r.id).number("stop-by", e.StopBy.UnixMilli()).message(e.Err).end()
		c.flushSoonLocked()
	}
}

func (r *request) extendLocked(e baton.Event) {
	for i := range r.parts {
		if p := &r.parts[i]; (p.name == e.Name || !r.isLock) && e.Until.After(p.until) {
			p.token, p.until = e.Token, e.Until
		}
	}
	if c := r.conn; r.state == holding && !r.renewed {
		r.renewed, c.renewed = true, append(c.renewed, r)
		c.flushSoonLocked()
	}
}

func (r *request) addRenewalLocked(lines reply) reply {
	r.renewed = false
	if r.state != holding || r.lost != nil || !r.untilLocked().After(r.told) {
		return lines
	}
	return r.addTimesLocked(lines.begin("renewed", r.id)).end()
}

func (r *request) untilLocked() time.Time {
	until := r.parts[0].until
	for _, p := range r.parts[1:] {
		if p.until.Before(until) {
			until = p.until
		}
	}
	return until
}

// addTimesLocked counts until from now, so that it follows a wall clock that was set back.
func (r *request) addTimesLocked(line reply) reply {
	r.told = r.untilLocked()
	now := time.Now()
	left := max(storekit.Left(r.told, now), 0)
	return line.number("until", now.Add(left).UnixMilli()).number("left", left.Milliseconds())
}

// grant adds the line that lets the client begin, which the caller must flush. It fails
// if the request was cancelled or the hold lost meanwhile.
func (r *request) grant(ctx context.Context, head reply, end func(verdict)) error {
	c := r.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := errors.Join(r.lost, context.Cause(ctx)); err != nil {
		return err
	}
	r.state, r.end = holding, end
	line := append(c.unsent, head...).key("token")
	for i, p := range r.parts {
		if i > 0 {
			line = append(line, ',')
		}
		line = strconv.AppendInt(line, p.token, 10)
	}
	c.unsent = r.addTimesLocked(line).end()
	return nil
}

// work is the function of a call such as DoAll. It lasts as long as the client's work.
func (r *request) work(ctx context.Context, head reply) (_ verdict, began bool) {
	ended := make(chan verdict, 1)
	if err := r.grant(ctx, head, func(v verdict) { ended <- v }); err != nil {
		return verdict{err: err}, false
	}
	r.conn.mu.Lock()
	r.conn.flushSoonLocked()
	r.conn.mu.Unlock()
	return <-ended, true
}

// continueLocked obeys a further line about the request.
func (r *request) continueLocked(l *line) error {
	var v verdict
	switch l.verb {
	case "done":
		value, _ := l.text("value")
		if v.value = []byte(value); errors.Is(l.err, errTooLong) {
			// The work is done all the same, and package once records that for a result that is too large.
			v.value, l.err = make([]byte, results.MaxResult+1), nil
		}
	case "failed":
		v.err = errFailed
	case "unsure":
		v.err = once.ErrInterrupted
	case "cancel":
		v.err = errCancelled
	}
	switch err := l.check(); {
	case err != nil:
		return err
	case l.verb == "cancel" && r.state != ending:
		if r.state == waiting || !r.isLock { // other deliveries that wait must not share its error
			r.cancel(errCancelled)
		}
	case r.state != holding || r.isLock != (l.verb == "unlock"):
		return invalidf("line: %s does not fit the state of this request", l.verb)
	}
	r.endLocked(v)
	return nil
}

// abandonLocked ends the request of a client that has gone.
func (r *request) abandonLocked() {
	if r.state == waiting {
		r.cancel(errCancelled)
	}
	r.endLocked(verdict{err: once.ErrInterrupted})
}

func (r *request) endLocked(v verdict) {
	if r.state == holding {
		r.end(v)
	}
	r.state = ending
}

func (r *request) finish(err error) { r.conn.finish(r, reply(nil).outcome(r.id, err)) }
