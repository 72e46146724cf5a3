package scenario

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

const (
	// lease is short enough to wait for, and survives a busy machine.
	lease = 3 * time.Second
	// hangLimit tells a hang from a slow machine.
	hangLimit = time.Minute
)

// endless is a lease that outlasts hangLimit, for tests that must not pass just
// because a claim lapsed.
var endless = baton.TTL(10 * time.Minute)

// A client is a Locker with connections of its own. Its methods lock the name of
// the test.
type client struct {
	*baton.Locker
	t        *testing.T
	tap      *tap
	link     *link.Link // nil unless the client is faulty and the store has a server
	renewals atomic.Int64
}

// client connects straight to the store.
func (s *site) client(t *testing.T, opts ...baton.Option) *client {
	t.Helper()
	return s.connect(t, nil, opts)
}

// faultyClient connects through a Link, if the store is on the network.
func (s *site) faultyClient(t *testing.T, opts ...baton.Option) *client {
	t.Helper()
	if !network(s) {
		return s.client(t, opts...)
	}
	return s.connect(t, link.New(t, s.store), opts)
}

func (s *site) connect(t *testing.T, link *link.Link, opts []baton.Option) *client {
	t.Helper()
	c := &client{t: t, link: link, tap: &tap{Driver: s.memory}}
	var err error
	if processes(s) {
		url := s.store.URL()
		if link != nil {
			url = link.URL()
		}
		c.tap.Driver = open(t, url)
	}
	defaults := []baton.Option{baton.TTL(lease), baton.Wait(hangLimit), baton.Observe(c.observe)}
	c.Locker, err = baton.New(c.tap, append(defaults, opts...)...)
	check(t, err)
	t.Cleanup(func() {
		c.heal()
		check(t, c.Close())
	})
	return c
}

// open tries again when a busy machine makes the login time out.
func open(t *testing.T, url string) (d driver.Driver) {
	t.Helper()
	testserver.Eventually(t, "the store opens", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
		defer cancel()
		var err error
		if d, err = driver.Open(ctx, url); !errors.Is(err, context.DeadlineExceeded) {
			check(t, err)
		}
		return err == nil
	})
	return d
}

func (c *client) observe(_ context.Context, e baton.Event) {
	if e.Kind == baton.EventRenewed {
		c.renewals.Add(1)
	}
}

// cut makes the store fall silent.
func (c *client) cut() {
	if c.link != nil {
		c.link.Drop()
		return
	}
	c.tap.deaf.Store(true)
	c.tap.intercept(everyCall, hanging)
}

// refuse makes every request fail at once.
func (c *client) refuse() {
	if c.link != nil {
		c.link.Refuse()
		return
	}
	c.tap.intercept(everyCall, failing)
}

func (c *client) heal() {
	if c.link != nil {
		c.link.Heal()
	}
	c.tap.deaf.Store(false)
	c.tap.intercept(0, nil)
}

func (c *client) lock(opts ...baton.Option) *baton.Lock {
	c.t.Helper()
	lock, err := c.Lock(c.t.Context(), c.t.Name(), opts...)
	check(c.t, err)
	return lock
}

// A wait is a call of Lock that runs in the background.
type wait struct {
	t    *testing.T
	done chan struct{}
	lock *baton.Lock
	err  error
}

func (c *client) start(opts ...baton.Option) *wait {
	w := &wait{t: c.t, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.lock, w.err = c.Lock(c.t.Context(), c.t.Name(), opts...)
	}()
	return w
}

// queue returns once the store has made the call wait.
func (c *client) queue(opts ...baton.Option) *wait {
	c.t.Helper()
	before := c.tap.blocked.Load()
	w := c.start(opts...)
	testserver.Eventually(c.t, "the waiter is blocked", func() bool { return c.tap.blocked.Load() > before })
	return w
}

func (w *wait) granted() *baton.Lock {
	w.t.Helper()
	<-w.done
	check(w.t, w.err)
	return w.lock
}

func (w *wait) stillWaits() {
	w.t.Helper()
	select {
	case <-w.done:
		w.t.Fatalf("the wait ended out of turn, with error %v", w.err)
	default:
	}
}

// tokens lists the name's queue.
func (c *client) tokens() (tokens []int64) {
	c.t.Helper()
	claims, err := c.List(c.t.Context(), c.t.Name())
	check(c.t, err)
	for _, claim := range claims {
		if claim.Name == c.t.Name() {
			tokens = append(tokens, claim.Token)
		}
	}
	return tokens
}

func (c *client) awaitClaims(n int) {
	c.t.Helper()
	testserver.Eventually(c.t, "the queue has the expected length", func() bool {
		time.Sleep(50 * time.Millisecond)
		return len(c.tokens()) == n
	})
}

func (c *client) awaitRenewals(n int64, lock *baton.Lock) {
	c.t.Helper()
	n += c.renewals.Load()
	testserver.Eventually(c.t, "the hold is renewed", func() bool { return c.renewals.Load() >= n || lock.Err() != nil })
	check(c.t, lock.Err())
}

// holdsAlone checks both views, the holder's and the store's, and unlocks.
func (c *client) holdsAlone(lock *baton.Lock) {
	c.t.Helper()
	if got := c.tokens(); !slices.Equal(got, []int64{lock.Token()}) {
		c.t.Errorf("the queue has the tokens %v, want only %d", got, lock.Token())
	}
	unlock(c.t, lock)
}

func unlock(t *testing.T, lock *baton.Lock) {
	t.Helper()
	check(t, lock.Unlock(t.Context()))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

func await[T any](t *testing.T, what string, signal <-chan T) T {
	t.Helper()
	select {
	case v := <-signal:
		return v
	case <-time.After(hangLimit):
		t.Fatalf("timed out waiting until %s", what)
		panic("unreachable")
	}
}
