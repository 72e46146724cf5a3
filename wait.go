package baton

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/baton/baton/driver"
)

// patience is how long a request may go unanswered before that counts as an
// outage.
const patience = 500 * time.Millisecond

var (
	errRequeue   = errors.New("the claim is gone")
	errAbandoned = errors.New("the caller has left")
)

// A waiter takes a request through the queue. It has a goroutine of its own, so
// that the caller can leave at any moment while the claim is removed only after
// its request in flight has returned.
type waiter struct {
	request
	began   time.Time
	timeout time.Duration // from began, or forever
	done    chan struct{} // closed once claim or err is set

	mu      sync.Mutex
	asking  time.Time // when the request in flight was sent, or zero
	failure error     // of the latest request
	blocked bool      // the latest answer was that another claim is ahead
	holder  string

	// The outcome is set once, by whichever of run and the caller is first.
	claim   *claim
	err     error
	removed func() // for a claim that the outcome has made a leftover
}

// acquire returns a claim that the store has confirmed as holding.
func (r request) acquire(wait time.Duration) (*claim, error) {
	w := &waiter{request: r, began: time.Now(), timeout: wait, done: make(chan struct{})}
	if w.try {
		w.timeout = w.ttl
	}
	w.emit(Event{Kind: EventAsked, Since: w.began})
	c, err := w.await()
	if err != nil {
		err = lockError(w.name, err)
		w.emit(Event{Kind: EventGaveUp, Since: w.began, Err: err})
		return nil, err
	}
	c.granted = time.Now()
	w.emit(Event{Kind: EventGranted, Token: c.token, Since: w.began, Until: c.until()})
	return c, nil
}

// await is the caller's side.
func (w *waiter) await() (*claim, error) {
	if w.locker.begin(); w.locker.closed() { // Close may have stopped waiting for work
		w.locker.finish()
		return nil, ErrClosed
	}
	go w.run()

	// run keeps the time-out itself, except while it is in a request.
	var overdue <-chan time.Time
	if w.timeout != forever {
		timer := time.NewTimer(max(w.timeout, min(patience, w.ttl)))
		defer timer.Stop()
		overdue = timer.C
	}
	select {
	case <-w.done:
	case <-w.locker.closing:
		w.settle(nil, ErrClosed, true)
	case <-overdue:
		w.settle(nil, w.timedOut(), true)
	case <-w.ctx.Done():
		err := contextError(w.ctx)
		if outage := w.outage(); outage != nil {
			err = fmt.Errorf("%w (%w)", err, outage)
		}
		w.settle(nil, err, true)
	}
	return w.claim, w.err
}

// settle sets the outcome unless there is one, and reports whether it did.
func (w *waiter) settle(c *claim, err error, leftover bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.claim != nil || w.err != nil {
		return false
	}
	if w.claim, w.err = c, err; leftover {
		w.removed = w.locker.leftovers.add(w.name)
	}
	close(w.done)
	return true
}

// run queues claims until one holds or the wait is over.
func (w *waiter) run() {
	defer w.locker.finish()
	if w.try && !w.locker.leftovers.await(w.name, min(patience, w.ttl/2), w.done) {
		w.removed() // the caller has left, and there is no claim yet
		return
	}
	c := newClaim(&w.request)
	err := w.queue(c)
	for errors.Is(err, errRequeue) {
		if !c.absent {
			c.releaseLater(time.Time{})
		}
		c = newClaim(&w.request)
		err = w.queue(c)
	}
	if err != nil {
		w.settle(nil, err, !c.absent)
	} else if w.settle(c, nil, false) {
		return
	}
	if w.removed != nil {
		defer w.removed()
	}
	if !c.absent {
		c.retryRemove(time.Time{}, c.remove(time.Time{}))
	}
}

// queue returns nil once c holds.
func (w *waiter) queue(c *claim) error {
	failures := 0
	for {
		st, err := w.poll(c)
		pause := st.Recheck
		switch {
		case final(err):
			return err
		case err != nil:
			w.warn("request failed; retrying", err)
			pause = backoff(failures, w.ttl)
			failures++
		case st.State == driver.Holding:
			return nil
		case st.State == driver.Gone:
			return w.requeue(0)
		case st.State == driver.Busy:
			c.absent = failures == 0
			if w.try {
				return busy(st.Holder)
			}
			return w.requeue(max(pause, time.Millisecond))
		case w.try:
			return busy(st.Holder)
		default:
			failures = 0
			if due := left(c.lease.due(), time.Now()); pause <= 0 || pause > due {
				pause = due
			}
		}
		n, err := w.sleep(pause, c.inbox())
		if err != nil {
			return err
		}
		if n.State == driver.Holding && c.token != 0 && n.Token == c.token && c.lease.fresh(time.Now()) {
			return nil
		}
	}
}

// requeue asks for a claim with a new ID, which no late request about the old
// one can touch.
func (w *waiter) requeue(pause time.Duration) error {
	if _, err := w.sleep(pause, nil); err != nil {
		return err
	}
	return errRequeue
}

// poll makes one request and records the answer. Holding comes back only with
// time left on the lease.
func (w *waiter) poll(c *claim) (driver.Status, error) {
	sent := time.Now()
	w.mu.Lock()
	w.asking = sent
	w.mu.Unlock()

	call := driver.Driver.Renew
	if c.token == 0 {
		call = driver.Driver.Enqueue
	}
	st, err := c.ask(call)
	if err == nil && (st.State == driver.Waiting || st.State == driver.Holding) {
		st.State, err = w.confirm(c, sent, st)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.asking, w.failure = time.Time{}, err
	if err == nil && (st.State == driver.Waiting || st.State == driver.Busy) {
		w.blocked, w.holder = true, st.Holder
	}
	return st, err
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
	if c.lease, err = newLease(sent, st.Lease, w.settings); err == nil && left(c.lease.until(), time.Now()) <= 0 {
		err = errSlow
	}
	return st.State, err
}

// sleep returns after d or at a notice, and with an error if the wait is over.
func (w *waiter) sleep(d time.Duration, notices <-chan driver.Notice) (driver.Notice, error) {
	rest := w.timeout - time.Since(w.began)
	if rest <= 0 {
		return driver.Notice{}, w.timedOut()
	}
	timer := time.NewTimer(min(d, rest))
	defer timer.Stop()
	var n driver.Notice
	select {
	case n = <-notices:
	case <-w.done:
	case <-timer.C:
		if d >= rest {
			return n, w.timedOut()
		}
	}
	select {
	case <-w.done:
		return n, errAbandoned
	default:
		return n, nil
	}
}

// timedOut blames another claim only if the store says so.
func (w *waiter) timedOut() error {
	if err := w.outage(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.blocked {
		return unavailable(errNoAnswer)
	}
	return busy(w.holder)
}

func (w *waiter) outage() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.failure != nil:
		return unavailable(w.failure)
	case !w.asking.IsZero() && time.Since(w.asking) >= patience:
		return unavailable(errNoAnswer)
	}
	return nil
}
