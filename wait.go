package baton

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/internal/storekit"
)

// outageAfter is how long a request may go unanswered before that counts as an
// outage.
const outageAfter = 500 * time.Millisecond

var (
	errRequeue = errors.New("the claim is gone")
	errGranted = errors.New("granted by a notice")
)

// A waiter takes a request through the queue, on the caller's goroutine. Its
// requests run beside it, so that the caller can leave at any moment.
type waiter struct {
	*request
	began   time.Time
	timeout time.Duration // from began, or forever
	timer   *time.Timer   // made on demand

	asking  time.Time // when the request in flight was sent, or zero
	unsure  bool      // a request about the present claim had an unknown outcome
	failure error     // of the latest request
	blocked bool      // the latest answer was that another claim is ahead
	holder  string
	lookup  chan string // gets the holder that was looked up; nil until then
	logged  bool        // that the wait is long

	gathering *gathering // that was given the present claim to send, or nil
	noted     bool       // the Locker's gatherings count the present claim
}

// acquire returns a claim that the store has confirmed as holding.
func (r *request) acquire(wait time.Duration) (*claim, error) {
	w := waiter{request: r, began: time.Now(), timeout: wait}
	if w.try {
		w.timeout = w.ttl
	}
	asked := Event{Kind: EventAsked, Since: w.began}
	if w.trip == nil {
		w.emit(asked)
	}
	c, err := w.run()
	if errors.Is(err, holds.ErrNotCarried) {
		return nil, err
	}
	if w.trip != nil { // only now is it known that this was a wait for a lock, and no replay
		w.emit(asked)
	}
	if err != nil {
		return nil, r.giveUp(w.began, err)
	}
	c.granted = time.Now()
	w.emit(Event{Kind: EventGranted, Token: c.token, Since: w.began, Until: c.until(), Margin: c.lease.margin})
	return c, nil
}

func (r *request) giveUp(began time.Time, err error) error {
	err = lockError(r.name, err)
	r.emit(Event{Kind: EventGaveUp, Since: began, Err: err})
	return err
}

// run queues claims until one holds or the wait is over.
func (w *waiter) run() (*claim, error) {
	w.locker.begin()
	defer w.locker.finish()
	if ended(w.stop) { // Close may have stopped waiting for work
		return nil, ErrClosed
	}
	if err := w.awaitLeftovers(); err != nil {
		return nil, err
	}
	for {
		c := newClaim(w.request)
		w.unsure = false
		err := w.queue(c)
		w.leave(c)
		if err == nil || errors.Is(err, errGranted) {
			return c, nil
		}
		if !c.absent {
			c.abandon(!w.asking.IsZero())
		}
		if !errors.Is(err, errRequeue) {
			return nil, err
		}
	}
}

// leave follows the wait of a claim, however it ended.
func (w *waiter) leave(c *claim) {
	l := w.locker
	l.successors.remove(c)
	if w.noted {
		l.gatherings.noteLeft(c)
	} else if w.gathering != nil && l.gatherings.withdraw(w.gathering, c) {
		c.absent = true
	}
	w.gathering, w.noted = nil, false
}

// awaitLeftovers gives the claims that the Locker is removing a moment to go
// before a try.
func (w *waiter) awaitLeftovers() error {
	if !w.try {
		return nil
	}
	for _, gone := range w.locker.leftovers.of(w.name) {
		if _, err := w.block(gone, min(outageAfter, w.ttl/2)-time.Since(w.began)); err != nil {
			return err
		}
	}
	return nil
}

// queue returns nil or errGranted once c holds.
func (w *waiter) queue(c *claim) error {
	if w.trip != nil {
		return w.carry(c)
	}
	for failures := 0; ; {
		st, err := w.poll(c)
		if err != nil {
			return err
		}
		pause := st.Recheck
		switch {
		case w.failure != nil:
			w.warn("request failed; retrying", w.failure)
			pause = storekit.AskedPause(w.failure, backoff(failures, w.ttl))
			failures++
		case st.State == driver.Holding && st.Grace == nil:
			return nil
		case st.State == driver.Holding: // it keeps its place until the store's wait is over
			w.failure = st.Grace
			w.warn("waiting for the store", w.failure)
			failures, pause = 0, min(st.Grace.Left, storekit.Left(c.lease.due(), time.Now()))
		case st.State == driver.Gone:
			return w.requeue(nil, 0)
		case st.State == driver.Busy:
			c.absent = !w.unsure
			if w.try {
				return w.busy()
			}
			return w.requeue(c.rearm(), max(pause, time.Millisecond))
		case w.try:
			return w.busy()
		default:
			failures = 0
			if !w.noted && w.mode() == driver.Exclusive {
				w.noted = true
				w.locker.gatherings.noteQueued(c)
			}
			if st.Ahead != "" { // or the earlier answer stands
				w.locker.successors.add(c, st.Token, st.Ahead)
			}
			if due := storekit.Left(c.lease.due(), time.Now()); pause <= 0 || pause > due {
				pause = due
			}
		}
		if err := w.awaitNotice(c, pause); err != nil {
			return err
		}
	}
}

// requeue asks for a claim with a new ID, which no late request about the old
// one can touch.
func (w *waiter) requeue(wake <-chan struct{}, pause time.Duration) error {
	if err := w.sleep(wake, pause); err != nil {
		return err
	}
	return errRequeue
}

// poll makes one request and records the answer. An error ends the wait of this
// claim; a failure that is worth a retry is left in w.failure. Holding comes
// back only with time left on the lease.
func (w *waiter) poll(c *claim) (driver.Status, error) {
	w.asking = time.Now()
	if !w.gather(c) {
		c.startRequest(false)
	}
	a, err := w.awaitAnswer(c)
	if err != nil {
		return driver.Status{}, err
	}
	if a.err == nil && (a.State == driver.Waiting || a.State == driver.Holding) {
		a.State, a.err = w.confirm(c, a.sent, a.Status)
	}
	w.locker.deadlines.note(a.sent)
	w.asking, w.failure = time.Time{}, a.err
	switch {
	case a.err == nil && (a.State == driver.Waiting || a.State == driver.Busy):
		w.blocked, w.holder = true, cmp.Or(a.Holder, w.holder)
		w.logLongWait()
		w.lookUpHolder()
	case a.err != nil && storekit.IsFinal(a.err):
		return a.Status, a.err
	case a.err != nil:
		w.unsure = true
	}
	return a.Status, nil
}

// gather reports whether a claim's first request will be sent later, with those of
// other waiters. A wait that could end before then has no time for that.
func (w *waiter) gather(c *claim) bool {
	if c.token != 0 || w.unsure || w.try || w.mode() != driver.Exclusive || w.timeout-w.asking.Sub(w.began) <= gatherLimit {
		return false
	}
	w.gathering = w.locker.gatherings.add(c)
	return w.gathering != nil
}

// awaitAnswer gives the store a moment for it, however short the wait is.
func (w *waiter) awaitAnswer(c *claim) (answer, error) {
	for {
		limit := forever
		if w.timeout != forever {
			limit = max(w.timeout, min(outageAfter, w.ttl)) - time.Since(w.began)
		}
		woken, err := w.block(c.inbox.wake, limit)
		if err != nil {
			return answer{}, err
		}
		if a, ok := c.takeAnswer(); ok {
			return a, nil
		}
		if !woken {
			return answer{}, w.timedOut()
		}
		if c.acceptGrant() {
			return answer{}, errGranted
		}
	}
}

func (w *waiter) confirm(c *claim, sent time.Time, st driver.Status) (_ driver.State, err error) {
	switch c.token {
	case st.Token:
	case 0:
		c.token = st.Token
		if st.State == driver.Waiting {
			w.emit(Event{Kind: EventQueued, Token: c.token, Since: w.began})
		}
	default: // it lapsed, and a late copy of its Enqueue put it back
		return driver.Gone, nil
	}
	if c.lease, err = newLease(sent, st, w.settings); err == nil && storekit.Left(c.lease.until(), time.Now()) <= 0 {
		err = errSlow
	}
	return st.State, err
}

// awaitNotice returns nil when it is time to ask again.
func (w *waiter) awaitNotice(c *claim, pause time.Duration) error {
	if err := w.sleep(c.rearm(), pause); err != nil {
		return err
	}
	if c.acceptGrant() {
		return errGranted
	}
	return nil
}

// sleep returns after d or when woken, and with an error if the wait is over.
func (w *waiter) sleep(wake <-chan struct{}, d time.Duration) error {
	rest := w.timeout - time.Since(w.began)
	if rest <= 0 {
		return w.timedOut()
	}
	began := time.Now()
	woken, err := w.block(wake, min(d, rest))
	if w.blocked && w.failure == nil {
		w.queued += time.Since(began)
	}
	if err == nil && !woken && d >= rest {
		return w.timedOut()
	}
	return err
}

// block waits up to d for wake, and fails if the caller leaves or the Locker closes.
func (w *waiter) block(wake <-chan struct{}, d time.Duration) (woken bool, err error) {
	var timeout <-chan time.Time
	if d != forever {
		if w.timer == nil {
			w.timer = time.NewTimer(d)
		} else {
			w.timer.Reset(d)
		}
		defer w.timer.Stop()
		timeout = w.timer.C
	}
	select {
	case <-wake:
		return true, nil
	case <-timeout:
		return false, nil
	case <-w.stop:
		return false, ErrClosed
	case <-w.ctx.Done():
		err = contextError(w.ctx)
		if outage := w.outage(); outage != nil {
			err = fmt.Errorf("%w (%w)", err, outage)
		} else if w.blocked {
			err = fmt.Errorf("%w (%s)", err, w.busy().Error()) // it must not match ErrBusy
		}
		return false, err
	}
}

func (w *waiter) busy() error {
	select {
	case found := <-w.lookup:
		w.holder = cmp.Or(w.holder, found)
	default:
	}
	return &BusyError{Name: w.name, Holder: w.holder}
}

// timedOut blames another claim only if the store says so.
func (w *waiter) timedOut() error {
	if err := w.outage(); err != nil {
		return err
	}
	if !w.blocked {
		return storekit.Unavailable(storekit.ErrNoAnswer)
	}
	return w.busy()
}

func (w *waiter) outage() error {
	switch {
	case w.failure != nil:
		return storekit.Unavailable(w.failure)
	case !w.asking.IsZero() && time.Since(w.asking) >= outageAfter:
		return storekit.Unavailable(storekit.ErrNoAnswer)
	}
	return nil
}
