package baton

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/opening"
	"github.com/baton/baton/internal/storekit"
)

const (
	flushTimeout = 2 * time.Second
	// sleepCheck is how soon after the machine wakes its holders are told.
	sleepCheck = 250 * time.Millisecond
)

// A Locker takes locks in one store. It is safe for concurrent use, and one is
// enough for a whole program.
type Locker struct {
	driver   driver.Driver
	starter  driver.Starter // the driver, if it is one
	features driver.Features
	defaults *settings

	draining chan struct{} // closed when Shutdown or Close begins
	drain    func()
	closing  chan struct{}      // closed when Close begins
	calls    context.Context    // the parent of every request; ends when Close stops flushing
	abort    context.CancelFunc // ends calls
	close    func() error

	deadlines  deadlines
	leftovers  leftovers
	successors successors
	gatherings gatherings
	warnings   warnings
	grace      gracePeriod
	pollers    pollers
	lists      chan struct{} // has an element for each call of list in flight

	work atomic.Int64  // waits, releases and running Do functions: what Close flushes
	idle chan struct{} // signalled when work falls to zero during Close

	mu     sync.Mutex
	holds  map[*claim]struct{}
	sleepy *time.Timer // set by watchSleepLocked while there are holds
}

// Open connects to the store at a URL, and checks within ten seconds that it
// answers. The store's package must be imported, or store/all for every store.
// ctx bounds the opening only.
//
// A store that is throttling or has no connection free is asked again, for as long
// as ctx allows. A Redis that has only just started grants nothing for a few seconds.
// Open waits for that, unless the deadline of ctx comes sooner.
func Open(ctx context.Context, url string, defaults ...Option) (*Locker, error) {
	s, err := defaultSettings(defaults)
	if err != nil {
		return nil, err
	}
	tell := func(why error) { s.log.WarnContext(ctx, "baton: waiting for the store", "error", why) }
	d, err := driver.Open(opening.With(ctx, opening.Patience{Tell: tell}), url)
	if err != nil {
		return nil, fmt.Errorf("baton: open: %w", storeError(ctx, err))
	}
	if !sitOutGrace(ctx, d, s) {
		_ = d.Close()
		return nil, fmt.Errorf("baton: open: %w", contextError(ctx))
	}
	return newLocker(d, s), nil
}

// New returns a Locker on a driver, as made by a store's own New from a client
// that the program has already. Closing the Locker closes the driver, but not
// that client.
func New(d driver.Driver, defaults ...Option) (*Locker, error) {
	if d == nil {
		return nil, fmt.Errorf("baton: %w driver: nil", ErrInvalid)
	}
	s, err := defaultSettings(defaults)
	if err != nil {
		return nil, err
	}
	return newLocker(d, s), nil
}

func newLocker(d driver.Driver, s *settings) *Locker {
	l := &Locker{
		driver: d, features: d.Features(), defaults: s,
		draining: make(chan struct{}), closing: make(chan struct{}),
		idle: make(chan struct{}, 1), holds: map[*claim]struct{}{},
	}
	l.calls, l.abort = context.WithCancel(context.Background())
	l.deadlines.parent, l.deadlines.origin = l.calls, time.Now()
	l.leftovers.byName = map[string]map[chan struct{}]struct{}{}
	l.successors.after, l.pollers.byName = map[string]successor{}, map[string]*poller{}
	l.gatherings.byName, l.warnings.last = map[string]*gathering{}, map[string]time.Time{}
	l.lists, l.pollers.looks = make(chan struct{}, maxLists), make(chan struct{}, maxLists)
	l.starter, _ = d.(driver.Starter)
	l.drain, l.close = sync.OnceFunc(func() { close(l.draining) }), sync.OnceValue(l.closeNow)
	return l
}

// Driver returns the Locker's driver, to find out what else its store can do.
func (l *Locker) Driver() driver.Driver { return l.driver }

// Close ends all waits and holds with [ErrClosed] and stops renewing. For up to
// two seconds it lets pending releases finish, and running Do functions return
// and release. A lock that is still held then is left to lapse, since its holder
// may be at work. To let work finish, use [Locker.Shutdown].
func (l *Locker) Close() error { return l.close() }

func (l *Locker) closeNow() error {
	l.drain()
	l.mu.Lock()
	close(l.closing)
	if l.sleepy != nil {
		l.sleepy.Stop()
	}
	l.mu.Unlock()
	for _, c := range l.held() {
		_ = c.end(ErrClosed)
	}
	l.flush()
	l.abort()
	if err := l.driver.Close(); err != nil {
		return fmt.Errorf("baton: close: %w", err)
	}
	return nil
}

func (l *Locker) flush() {
	limit := time.NewTimer(flushTimeout)
	defer limit.Stop()
	for l.work.Load() > 0 {
		select {
		case <-l.idle:
		case <-limit.C:
			return
		}
	}
}

func (l *Locker) closed() bool { return ended(l.closing) }

// begin counts work that Close waits for, until finish.
func (l *Locker) begin() { l.work.Add(1) }

func (l *Locker) finish() {
	if l.work.Add(-1) == 0 && l.closed() {
		storekit.Signal(l.idle)
	}
}

// track makes a hold known to Close, and reports false if that comes too late.
func (l *Locker) track(c *claim) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed() {
		return false
	}
	l.holds[c] = struct{}{}
	if l.sleepy == nil {
		l.watchSleepLocked(time.Now())
	}
	return true
}

func (l *Locker) untrack(c *claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.holds, c)
}

func (l *Locker) held() []*claim {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.holds))
}

// watchSleepLocked arms a timer. Timers stand still while a machine sleeps, so each
// hold's own timer would tell it too late. When the wall clock has run ahead of
// the monotonic one, all holds look at the clock.
func (l *Locker) watchSleepLocked(last time.Time) {
	l.sleepy = time.AfterFunc(sleepCheck, func() {
		now := time.Now()
		if now.Round(0).Sub(last.Round(0))-now.Sub(last) > time.Millisecond {
			for _, c := range l.held() {
				go c.tick()
			}
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.sleepy = nil; len(l.holds) > 0 && !l.closed() {
			l.watchSleepLocked(now)
		}
	})
}
