package cas

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/batch"
)

const (
	batchSize = 512
	// stallAfter is when a second request for a name may overtake the first.
	stallAfter = 500 * time.Millisecond
	// reuseFor is how long an idle record is taken to be unchanged.
	reuseFor = time.Second
)

var (
	errDelayed = errors.New("the write was delayed for too long")
	errStepped = errors.New("the store's clock has jumped")
)

// A line is a client's state for one name that it has used lately.
type line struct {
	store     *Store
	name, key string
	batcher   batch.Batcher[call, driver.Status]

	// These are guarded by store.mu.
	users int
	idle  *time.Timer

	mu       sync.Mutex
	latest   *record // never changed in place; nil before the first read
	seenAt   time.Time
	waiters  map[string]*waiter
	stopLook context.CancelFunc // set while there are waiters
	moved    chan struct{}      // tells the looking goroutine that the queue is moving
}

type batchCall = batch.Call[call, driver.Status]

func newLine(s *Store, name string) *line {
	l := &line{store: s, name: name, key: lockKey(name), waiters: map[string]*waiter{}}
	l.batcher.Send, l.batcher.Size, l.batcher.Lanes, l.batcher.Stall = l.send, batchSize, 1, stallAfter
	l.batcher.Urgent = urgent
	return l
}

func urgent(c *call) bool { return c.claim.Held || c.kind == release }

// send applies the calls in one swap. It tries the record that it has first,
// since a swap that succeeds proves that this was current.
func (l *line) send(ctx context.Context, calls []*batchCall) error {
	from := l.reusable()
	for conflicts := 0; ; {
		began, fresh := time.Now(), from == nil
		if fresh {
			var err error
			if from, err = l.load(ctx); err != nil {
				return err
			}
		}
		if done, err := l.attempt(ctx, from, fresh, calls); done || err != nil {
			return err
		}
		if from = nil; fresh {
			conflicts++
			if !storekit.Pause(ctx, conflictPause(conflicts, time.Since(began), calls)) {
				return ErrConflict
			}
		}
	}
}

// conflictPause spreads the clients that write one record. Holders stand back
// least, so that a crowd of waiters cannot cost them the lock.
func conflictPause(conflicts int, took time.Duration, calls []*batchCall) time.Duration {
	window := min(max(took, time.Millisecond), 250*time.Millisecond)
	if urgent(&calls[0].In) {
		return rand.N(window / 2)
	}
	return rand.N(min(window<<min(conflicts, 5), time.Second))
}

// attempt reports false if it needs the record read again.
func (l *line) attempt(ctx context.Context, from *record, fresh bool, calls []*batchCall) (done bool, err error) {
	s, began := l.store, time.Now()
	e := newEdit(from, l.name, s.clock.now(), s.maxQueue)
	for _, c := range calls {
		// A caller that has left may have released its claim since.
		if c.Err = c.In.ctx.Err(); c.Err == nil {
			c.Out, c.Err = e.apply(&c.In)
		}
	}
	if !e.changed {
		return fresh, nil
	}
	next, known := e.result(), l.known()
	if err := s.swap(ctx, l.key, next); errors.Is(err, ErrConflict) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	now := s.clock.now()
	// The leases were reckoned from what the clock was thought to show.
	late := max(0, time.Duration(now.latest-e.now.latest)*time.Microsecond-time.Since(began))
	positions := next.positions()
	for _, c := range calls {
		if c.Err != nil || c.Out.State != driver.Waiting {
			continue
		}
		p, queued := positions[c.In.claim.ID]
		switch ttl := c.In.claim.TTL; {
		case !queued: // released in the same swap
			c.Out.State = driver.Gone
		case p.Unproven && !tokenIsRecent(p.Token, now):
			c.Err = errDelayed
		case late > ttl/3:
			c.Err = errStepped
		default:
			c.Out = next.status(p, ttl-late.Truncate(time.Millisecond), now)
			l.track(c.In.claim, p)
		}
	}
	l.learn(next, known)
	return true, nil
}

// reusable returns the record as last seen, unless another client may well have
// used the name since, or the store's clock needs reading.
func (l *line) reusable() *record {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil || len(l.latest.Claims) == 0 && time.Since(l.seenAt) > reuseFor || !l.store.clock.steady() {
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
	known := l.known()
	r, err := l.store.load(ctx, l.key)
	if err == nil {
		l.learn(r, known)
	}
	return r, err
}
