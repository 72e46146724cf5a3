package baton

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/storekit"
)

const (
	watchInterval = 400 * time.Millisecond
	// minWatchInterval lets the watchers that start together share a look.
	minWatchInterval = 50 * time.Millisecond
)

// Watch yields the holders of the name now, and again after each change, until
// ctx ends. It may skip a holder that came and went, but always arrives at the
// present one. A Locker's watchers of one name share a look every 0.4 seconds.
// It looks at four names at a time, so each of very many is seen less often.
//
// It goes on through outages. One that lasts a whole TTL is yielded once, as
// [ErrUnavailable], and the holders follow when the store is back. Any other
// error ends the sequence.
func (l *Locker) Watch(ctx context.Context, name string) iter.Seq2[[]Claim, error] {
	return func(yield func([]Claim, error) bool) {
		if err := checkName(name); err != nil {
			yield(nil, err)
			return
		}
		p, next := l.pollers.join(l, name)
		defer l.pollers.leave(p)
		var last *look
		for {
			select {
			case <-next:
			case <-ctx.Done():
				return
			}
			if ctx.Err() != nil {
				return
			}
			seen := l.pollers.latest(p)
			next = seen.next
			if last != nil && seen.equal(last) {
				continue
			}
			last = seen
			if !yield(slices.Clone(seen.holders), seen.err) || seen.final() {
				return
			}
		}
	}
}

// A look is one reading of a name's holders.
type look struct {
	holders []Claim
	err     error
	next    <-chan struct{} // closed when there is a later look
}

func (k *look) final() bool { return storekit.IsFinal(k.err) || errors.Is(k.err, ErrClosed) }

func (k *look) equal(other *look) bool {
	if k.err != nil || other.err != nil {
		return k.err != nil && other.err != nil && !k.final()
	}
	return slices.EqualFunc(k.holders, other.holders, func(a, b Claim) bool {
		return a.Token == b.Token && a.Owner == b.Owner && a.Released == b.Released
	})
}

// pollers read the names that have watchers.
type pollers struct {
	mu     sync.Mutex
	byName map[string]*poller

	looks    chan struct{}              // has an element for each look in flight
	answered atomic.Int64               // counts the looks that were answered
	setback  atomic.Pointer[failedLook] // the latest failure that holds for every name
}

type failedLook struct {
	err   error
	until time.Time // the looks that were asked for before this fail likewise
}

// A poller's goroutine runs until its last watcher leaves.
type poller struct {
	name   string
	stop   context.CancelFunc
	joined chan struct{}

	// These are guarded by pollers.mu.
	watchers int
	latest   *look
	upcoming chan struct{} // closed after the first look that has not begun
}

// join returns a channel that is closed after a look that begins after now.
func (s *pollers) join(l *Locker, name string) (*poller, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.byName[name]
	if p == nil {
		ctx, stop := context.WithCancel(context.Background())
		p = &poller{name: name, stop: stop, joined: make(chan struct{}, 1), upcoming: make(chan struct{})}
		s.byName[name] = p
		go s.run(ctx, l, p)
	} else {
		storekit.Signal(p.joined)
	}
	p.watchers++
	return p, p.upcoming
}

func (s *pollers) leave(p *poller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.watchers--; p.watchers == 0 {
		delete(s.byName, p.name)
		p.stop()
	}
}

func (s *pollers) latest(p *poller) *look {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.latest
}

func (s *pollers) run(ctx context.Context, l *Locker, p *poller) {
	for answered := time.Now(); ctx.Err() == nil; {
		s.mu.Lock()
		done := p.upcoming
		p.upcoming = make(chan struct{})
		k := &look{next: p.upcoming}
		s.mu.Unlock()

		for s.read(ctx, l, p.name, k); k.err != nil && !k.final() && time.Since(answered) < l.defaults.ttl; s.read(ctx, l, p.name, k) {
			if !storekit.Pause(ctx, storekit.AskedPause(k.err, watchInterval)) {
				return
			}
		}
		if k.err == nil {
			answered = time.Now()
		}
		s.mu.Lock()
		p.latest = k
		s.mu.Unlock()
		close(done)

		storekit.Pause(ctx, storekit.AskedPause(k.err, minWatchInterval))
		storekit.Sleep(ctx, watchInterval-minWatchInterval, p.joined)
	}
}

func (s *pollers) read(ctx context.Context, l *Locker, name string, k *look) {
	if k.holders, k.err = s.holders(ctx, l, name); k.err != nil {
		k.err = fmt.Errorf("baton: watch %q: %w", name, k.err)
	}
}

// holders waits for its turn. If the store is silent or asks for a pause, one look
// fails for the whole line, or each would sit out its own time-out.
func (s *pollers) holders(ctx context.Context, l *Locker, name string) ([]Claim, error) {
	asked := time.Now()
	select {
	case s.looks <- struct{}{}:
		defer func() { <-s.looks }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if failed := s.setback.Load(); failed != nil && asked.Before(failed.until) && !l.closed() {
		return nil, failed.err
	}
	sent, answered, limited := time.Now(), s.answered.Load(), l.deadlines.forCall(2*listTimeout)
	holders, err := callStore(ctx, l, func(context.Context) ([]Claim, error) {
		entries, err := l.driver.List(limited, holdersOf(name))
		return claimsOf(holding(entries)), err
	})
	l.deadlines.note(sent)
	switch {
	case err == nil:
		s.answered.Add(1)
	case ctx.Err() != nil || !errors.Is(err, ErrUnavailable):
	case storekit.IsNotNow(err), time.Since(sent) > outageAfter && s.answered.Load() == answered:
		s.setback.Store(&failedLook{err, time.Now().Add(storekit.AskedPause(err, 0))})
	}
	return holders, err
}
