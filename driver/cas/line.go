package cas

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// reuseFor is how long a record that is idle, or that others write too, is taken to be unchanged.
const reuseFor = time.Second

var (
	errDelayed = errors.New("the write was delayed for too long")
	errStepped = errors.New("the store's clock has jumped")
)

// A line is a client's state for one name that it has used lately.
type line struct {
	store     *Store
	name, key string
	hurry     chan struct{} // tells a flight that stands back that a holder has come
	moved     chan struct{} // tells the looking goroutine that the queue is moving

	// These are guarded by store.mu.
	users int
	idle  *time.Timer

	mu     sync.Mutex // may be taken while store.waiters is locked
	latest *record    // never changed in place; nil before the first read
	seenAt time.Time
	shared bool // the latest read found a change by another client

	pending  []*call
	flight   *flight
	failedAt time.Time // of the latest flight that failed
	pace     pace
}

func newLine(s *Store, name string) *line {
	return &line{store: s, name: name, key: lockKey(name), moved: make(chan struct{}, 1), hurry: make(chan struct{}, 1)}
}

// send applies a flight's calls in one swap. It tries the record that it has first,
// since a swap that succeeds proves that this was current.
func (l *line) send(life context.Context, f *flight) error {
	// The record was read after the first fresh calls had begun, so it can answer those as it is.
	from, fresh := l.reusable(), 0
	for conflicts := 0; ; {
		ctx, cancel, err := l.request(life, f, from)
		if err != nil {
			return err
		}
		began, answered := time.Now(), 0
		if from == nil {
			from, err = l.load(ctx)
		} else {
			from, answered, err = l.attempt(ctx, from, f.calls, fresh)
		}
		for _, c := range f.calls {
			c.conflicted.CompareAndSwap(false, errors.Is(err, ErrConflict))
		}
		skipped := from == nil && errors.Is(ctx.Err(), context.Canceled) && life.Err() == nil
		switch cancel(); {
		case skipped && err != nil:
			from, fresh = l.reusable(), 0
			continue
		case errors.Is(err, ErrConflict) && fresh > 0:
			conflicts++
			if pause := conflictPause(conflicts, time.Since(began), f.calls); pause > 0 {
				storekit.Sleep(life, pause, l.hurry)
				from = nil
			}
		case errors.Is(err, ErrConflict):
		case err != nil || answered == len(f.calls):
			return err
		default:
			f.finish(answered, nil)
		}
		fresh = len(f.calls)
	}
}

// conflictPause spreads the clients that write one record. Holders stand back
// least, so that a crowd of waiters cannot cost them the lock.
func conflictPause(conflicts int, took time.Duration, calls []*call) time.Duration {
	window := min(max(took, time.Millisecond), 250*time.Millisecond)
	switch {
	case !slices.ContainsFunc(calls, func(c *call) bool { return c.rank() < asking }):
		return storekit.Backoff(conflicts, window, min(32*window, time.Second))
	case conflicts > 1:
		return storekit.Backoff(0, window/2, window)
	}
	return 0
}

// attempt answers the first so many calls, and returns the record to go on with for
// the rest. That is nil if it must be read.
func (l *line) attempt(ctx context.Context, from *record, calls []*call, fresh int) (_ *record, answered int, err error) {
	s, began := l.store, time.Now()
	now, checked := s.clock.now()
	e, leases := newEdit(from, l.name, now, s.maxQueue), false
	if l.yields(e, calls) {
		e.yields, e.poll, e.changed = true, s.poll, false // the holder's next write stores any lapse
	}
	for _, c := range calls {
		// A caller that has left may have released its claim since.
		if c.err = c.ctx.Err(); c.err == nil {
			c.status, c.err = e.apply(c)
			leases = leases || c.err == nil && c.status.State == driver.Waiting
		}
	}
	switch {
	case !checked && (!e.yields || e.changed || leases) && needsCheckedClock(from, now, calls):
		from, err = l.swap(ctx, from.next(), true, func() {}) // only for its stamp
		return from, 0, err
	case e.changed:
		next := e.next()
		from, err = l.swap(ctx, next, leases, func() { l.answer(calls, next, e, began) })
		return from, len(calls), err
	case fresh > 0:
		l.answer(calls[:fresh], from, e, began)
		s.waiters.Review(l.name, l.review)
	}
	return nil, fresh, nil
}

// swap calls stored if the write succeeds, before the waiters are told of it.
func (l *line) swap(ctx context.Context, next *record, check bool, stored func()) (*record, error) {
	began, known := time.Now(), l.known()
	latest, err := l.store.swap(ctx, l.key, next, check)
	if latest == nil {
		return nil, err
	}
	l.mu.Lock()
	l.shared = l.shared || err != nil
	l.pace.wrote(time.Since(began), latest)
	l.mu.Unlock()
	if err == nil {
		stored()
	}
	l.learn(latest, known)
	return latest, err
}

// needsCheckedClock reports whether a wrong clock could make the calls end a
// lease early. A new lease can be written first, and the clock checked by that write.
func needsCheckedClock(r *record, now span, calls []*call) bool {
	return r.hasLapsed(now.earliest) || slices.ContainsFunc(calls, func(c *call) bool {
		return c.kind == checkClock || len(r.Claims) > 0 && c.readsClock()
	})
}

// answer says where the calls' claims stand in r, the stored outcome of an edit
// that was made at the time began.
func (l *line) answer(calls []*call, r *record, e *edit, began time.Time) {
	now, _ := l.store.clock.now()
	// The leases were reckoned from what the clock was thought to show.
	late := max(0, time.Duration(now.latest-e.now.latest)*time.Microsecond-time.Since(began))
	positions := r.positions()
	for _, c := range calls {
		if c.err != nil || c.status.State != driver.Waiting {
			continue
		}
		p, queued := positions[c.claim.ID]
		if !queued || !p.renewable() { // released in the same swap
			c.status.State = driver.Gone
			continue
		}
		ttl := c.claim.TTL
		switch lease := min(ttl, (e.left(p.claim) - late.Truncate(time.Millisecond)).Truncate(time.Millisecond)); {
		case p.Unproven && !tokenIsRecent(p.Token, now):
			c.err = errDelayed
		case lease < ttl-ttl/3:
			c.err = errStepped
		default:
			c.status = r.status(p, lease, now)
			l.track(c.claim.ID, p)
		}
	}
}

// reusable returns the record as last seen, unless another client may well have
// used the name since, or the store's clock needs reading.
func (l *line) reusable() *record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reusableLocked()
}

func (l *line) reusableLocked() *record {
	if l.latest == nil || (len(l.latest.Claims) == 0 || l.shared) && time.Since(l.seenAt) > reuseFor || !l.store.clock.steady() {
		return nil
	}
	return l.latest
}

func (l *line) known() *record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest
}

func (l *line) load(ctx context.Context) (*record, error) {
	began, known := time.Now(), l.known()
	r, err := l.store.load(ctx, l.key)
	if err == nil {
		l.mu.Lock()
		if l.pace.read = time.Since(began); known == l.latest && (l.flight == nil || l.flight.from == nil) { // or the change may be this client's
			l.shared = known != nil && known.version != r.version
		}
		l.mu.Unlock()
		l.learn(r, known)
	}
	return r, err
}
