package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
)

const ttl = 8 * time.Second

var errLost = errors.New("lost on the way")

// A world is a store in memory, with the faults that a test asks for.
type world struct {
	*testing.T
	ids     atomic.Int64
	timeout time.Duration // of a session

	mu       sync.Mutex
	nodes    []stored // of all names, oldest first
	token    int64
	changed  chan struct{}
	sessions []*standIn
	calls    map[string]int // by method
	read     int            // nodes, by Queue, Add and Check

	// before and after run around each request. An error fails it.
	before, after func(ctx context.Context, method, id string) error
}

type stored struct {
	Node
	claim  driver.Claim
	on     *standIn
	marked bool // by a delayed release, which never ends
}

// A standIn is a Session on a world.
type standIn struct {
	*world
	expired, closed bool
}

func inWorld(t *testing.T, run func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		run(t, &world{T: t, timeout: ttl, changed: make(chan struct{}), calls: map[string]int{}})
	})
}

func (w *world) pool(change ...func(*Config[*standIn])) *Pool[*standIn] {
	config := Config[*standIn]{CheckCost: 1, Grace: storekit.DefaultGrace, Open: func(context.Context, time.Duration) (*standIn, error) {
		s := &standIn{world: w}
		w.with(func() { w.sessions = append(w.sessions, s) })
		return s, nil
	}}
	for _, f := range change {
		f(&config)
	}
	p := NewPool(config)
	w.Cleanup(p.Close)
	return p
}

func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// failing returns a hook that fails all requests of one kind.
func failing(method string, err error) func(context.Context, string, string) error {
	return func(_ context.Context, m, _ string) error {
		if m == method {
			return err
		}
		return nil
	}
}

func (w *world) hook(before, after func(context.Context, string, string) error) {
	w.with(func() { w.before, w.after = before, after })
}

func (w *world) size() (n int) {
	synctest.Wait()
	w.with(func() { n = len(w.nodes) })
	return n
}

func (w *world) count(method string) (n int) {
	synctest.Wait()
	w.with(func() { n = w.calls[method] })
	return n
}

func (w *world) deleteLocked(match func(stored) bool) bool {
	before := len(w.nodes)
	w.nodes = slices.DeleteFunc(w.nodes, match)
	close(w.changed)
	w.changed = make(chan struct{})
	return len(w.nodes) < before
}

// breakClaim removes a node behind its client's back.
func (w *world) breakClaim(id string) {
	w.with(func() { w.deleteLocked(func(n stored) bool { return n.ID == id }) })
}

// expireAll ends the sessions that are open.
func (w *world) expireAll() {
	w.with(func() {
		for _, s := range w.sessions {
			s.expired = true
		}
		w.deleteLocked(func(stored) bool { return true })
	})
}

// state applies the queue rule to the store.
func (w *world) state(c driver.Claim) driver.State {
	w.mu.Lock()
	defer w.mu.Unlock()
	var walk queue.Walk
	for _, n := range w.nodes {
		if n.claim.Name == c.Name {
			if state := walk.Next(n.Mode, n.claim.Limit); n.ID == c.ID {
				return state
			}
		}
	}
	return driver.Gone
}

func (s *standIn) request(ctx context.Context, method, id string, apply func() error) (err error) {
	s.mu.Lock()
	before, after := s.before, s.after
	s.calls[method]++
	s.mu.Unlock()
	if before != nil {
		if err := before(ctx, method, id); err != nil {
			return err
		}
	}
	s.with(func() {
		if err = ErrExpired; !s.expired {
			err = apply()
		}
	})
	if after != nil {
		if err := after(ctx, method, id); err != nil {
			return err
		}
	}
	return err
}

func (s *standIn) Timeout() time.Duration { return s.timeout }

func (s *standIn) Renew(ctx context.Context) (time.Time, error) {
	until := time.Now().Add(s.timeout)
	return until, s.request(ctx, "Renew", "", func() error { return nil })
}

func (w *world) queueLocked(name string) (nodes []Node) {
	for _, n := range w.nodes {
		if n.claim.Name == name {
			nodes = append(nodes, n.Node)
		}
	}
	w.read += len(nodes)
	return nodes
}

func (s *standIn) Add(ctx context.Context, c driver.Claim, read bool) (own Node, nodes []Node, err error) {
	err = s.request(ctx, "Add", c.ID, func() error {
		s.token++
		own = Node{Key: "key " + c.ID, ID: c.ID, Mode: c.Mode, Owner: c.Owner, Token: s.token, Place: s.token}
		if s.nodes = append(s.nodes, stored{own, c, s, false}); read {
			nodes = s.queueLocked(c.Name)
		}
		return nil
	})
	return own, nodes, err
}

func (s *standIn) Find(ctx context.Context, c driver.Claim) (own Node, err error) {
	err = s.request(ctx, "Find", c.ID, func() error {
		if i := slices.IndexFunc(s.nodes, func(n stored) bool { return n.ID == c.ID }); i >= 0 {
			own = s.nodes[i].Node
		}
		return nil
	})
	return own, err
}

func (s *standIn) Queue(ctx context.Context, name string) (nodes []Node, err error) {
	err = s.request(ctx, "Queue", "", func() error {
		nodes = s.queueLocked(name)
		return nil
	})
	return nodes, err
}

func (w *world) hasLocked(key string) bool {
	return slices.ContainsFunc(w.nodes, func(n stored) bool { return n.Key == key })
}

func (s *standIn) Check(ctx context.Context, keys []string, _ bool) ([]Presence, error) {
	answers := make([]Presence, len(keys))
	return answers, s.request(ctx, "Check", "", func() error {
		s.read += len(keys)
		for i, key := range keys {
			if j := slices.IndexFunc(s.nodes, func(n stored) bool { return n.Key == key }); j >= 0 {
				answers[i] = map[bool]Presence{false: Present, true: Elsewhere}[s.nodes[j].marked]
			}
		}
		return nil
	})
}

func (s *standIn) Confirm(ctx context.Context, key string) (Presence, error) {
	answers, err := s.Check(ctx, []string{key}, true)
	return answers[0], err
}

func (s *standIn) Await(ctx context.Context, key string) error {
	err := s.request(ctx, "Await", "", func() error { return nil })
	for err == nil {
		s.mu.Lock()
		there, changed := s.hasLocked(key), s.changed
		s.mu.Unlock()
		if !there {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (s *standIn) Remove(ctx context.Context, r driver.Release, _ string) error {
	return s.request(ctx, "Remove", r.ID, func() error {
		if i := slices.IndexFunc(s.nodes, func(n stored) bool { return n.ID == r.ID }); i >= 0 && r.After > 0 {
			s.nodes[i].marked = true
			return nil
		}
		if !s.deleteLocked(func(n stored) bool { return n.ID == r.ID }) {
			return driver.ErrGone
		}
		return nil
	})
}

func (s *standIn) Close(bool) { s.with(func() { s.closed = true }) }

// A caller plays the part of package baton for one claim.
type caller struct {
	driver.Claim
	w      *world
	pool   *Pool[*standIn]
	status driver.Status
	hints  chan struct{}

	lost, warned atomic.Bool // by a notice; the second of a wait
	ahead        sync.Map    // the IDs that notices have named
}

func (w *world) claim(p *Pool[*standIn], name string) *caller {
	c := &caller{w: w, pool: p, hints: make(chan struct{}, 1)}
	c.Claim = driver.Claim{Name: name, ID: strconv.FormatInt(w.ids.Add(1), 10), TTL: ttl, Notify: func(n driver.Notice) {
		if n.State == driver.Gone {
			c.lost.Store(true)
		}
		if n.State == driver.Holding {
			w.Errorf("claim %s was granted by a notice", c.ID)
		}
		if n.Grace != nil {
			c.warned.Store(true)
			return
		}
		if n.Ahead != "" {
			c.ahead.Store(n.Ahead, true)
			return
		}
		select {
		case c.hints <- struct{}{}:
		default:
		}
	}}
	return c
}

func (c *caller) as(mode driver.Mode, limit int) *caller {
	c.Mode, c.Limit = mode, limit
	return c
}

func (c *caller) String() string { return fmt.Sprintf("%s claim %s (limit %d)", c.Mode, c.ID, c.Limit) }

func (c *caller) ask(call func(context.Context, driver.Claim) (driver.Status, error), want ...driver.State) *caller {
	c.w.Helper()
	st, err := call(c.w.Context(), c.Claim)
	if err != nil || !slices.Contains(want, st.State) {
		c.w.Fatalf("%v is %v, %v; want %v", c, st.State, err, want)
	}
	c.status, c.Held = st, st.State == driver.Holding
	return c
}

func (c *caller) enqueue(want ...driver.State) *caller {
	c.w.Helper()
	return c.ask(c.pool.Enqueue, want...)
}

func (c *caller) renew(want ...driver.State) *caller {
	c.w.Helper()
	return c.ask(c.pool.Renew, want...)
}

// failToEnqueue expects this error.
func (c *caller) failToEnqueue(want error) *caller {
	c.w.Helper()
	if _, err := c.pool.Enqueue(c.w.Context(), c.Claim); !errors.Is(err, want) {
		c.w.Fatalf("Enqueue gave %v, want %v", err, want)
	}
	return c
}

// release makes a strict release.
func (c *caller) release(want error) {
	c.w.Helper()
	if err := c.pool.Release(c.w.Context(), driver.Release{Name: c.Name, ID: c.ID, Strict: true}); !errors.Is(err, want) {
		c.w.Fatalf("the release of %v gave %v, want %v", c, err, want)
	}
}

// follows reports whether a reply or a notice has named the other as directly ahead.
func (c *caller) follows(other *caller) bool {
	_, noticed := c.ahead.Load(other.ID)
	return noticed || c.status.Ahead == other.ID
}

// hinted takes a notice, if one has come.
func (c *caller) hinted() bool {
	select {
	case <-c.hints:
		return true
	default:
		return false
	}
}

// followHints has the callers ask again for as long as they are told to, and
// returns how often they did.
func followHints(callers []*caller) (asked int) {
	for before := -1; asked > before; {
		before = asked
		synctest.Wait()
		for _, c := range callers {
			if c.hinted() {
				c.renew(driver.Waiting, driver.Holding, driver.Gone)
				asked++
			}
		}
	}
	return asked
}
