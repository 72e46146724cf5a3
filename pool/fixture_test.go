package pool_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/store/memstore"
)

const lease = 10 * time.Second // the default

// A world is a store in memory, under a fake clock.
type world struct {
	*testing.T
	store    *memstore.Store
	requests atomic.Int64
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(&world{T: t, store: memstore.New()}) })
}

// seeded runs a test once for each seed. A seed fixes the test's choices, but not the scheduler's.
func seeded(t *testing.T, seeds uint64, test func(*world, *rand.Rand)) {
	t.Parallel()
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(w *world) { test(w, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

// A client is a Locker whose requests take a millisecond, and can be made to fail.
type client struct {
	*baton.Locker
	cut, refused atomic.Bool
}

func (w *world) client(opts ...baton.Option) *client {
	c := new(client)
	var err error
	c.Locker, err = baton.New(wire{w.store, w, c}, opts...)
	locktest.Must(w, err)
	w.Cleanup(func() {
		_ = c.Close()
		time.Sleep(time.Second) // for the requests in flight
	})
	return c
}

type wire struct {
	driver.Driver
	world  *world
	client *client
}

func (x wire) send() error {
	x.world.requests.Add(1)
	time.Sleep(time.Millisecond)
	switch {
	case x.client.cut.Load():
		return errors.New("cut off")
	case x.client.refused.Load():
		return driver.ErrRefused
	}
	return nil
}

func (x wire) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	if err := x.send(); err != nil {
		return driver.Status{}, err
	}
	return x.Driver.Enqueue(ctx, c)
}

func (x wire) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	if err := x.send(); err != nil {
		return driver.Status{}, err
	}
	return x.Driver.Renew(ctx, c)
}

func (x wire) Release(ctx context.Context, r driver.Release) error {
	if err := x.send(); err != nil {
		return err
	}
	return x.Driver.Release(ctx, r)
}

func (x wire) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	if err := x.send(); err != nil {
		return nil, err
	}
	return x.Driver.List(ctx, q)
}

func (w *world) lock(name string, opts ...baton.Option) *baton.Lock {
	w.Helper()
	lock, err := w.client().Lock(w.Context(), name, opts...)
	locktest.Must(w, err)
	return lock
}

func (w *world) unlock(lock *baton.Lock) {
	w.Helper()
	locktest.Must(w, lock.Unlock(w.Context()))
}

// moment lets all happen that waits for no timer of baton's.
func moment() { time.Sleep(200 * time.Millisecond) }

// wantClaims checks, after a moment, how many claims the store has.
func (w *world) wantClaims(n int) []driver.Entry {
	w.Helper()
	moment()
	entries, err := w.store.List(w.Context(), driver.Query{})
	if err != nil || len(entries) != n {
		w.Fatalf("want %d claims, got %d: %+v, %v", n, len(entries), entries, err)
	}
	return entries
}

func (w *world) wantError(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got %v, want %v", err, want)
	}
}

// A call runs in the background. Its work goes on until its context ends.
type call struct {
	cancel  context.CancelFunc
	working atomic.Bool
	done    chan struct{}
	err     error
}

func (w *world) start(run func(ctx context.Context, work func(context.Context) error) error) *call {
	ctx, cancel := context.WithCancel(w.Context())
	c := &call{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = run(ctx, func(ctx context.Context) error {
			c.working.Store(true)
			defer c.working.Store(false)
			<-ctx.Done()
			return nil
		})
	}()
	w.Cleanup(func() { _ = c.stop() })
	return c
}

func (c *call) wait() error {
	select {
	case <-c.done:
		return c.err
	case <-time.After(time.Hour):
		return errors.New("the call hangs")
	}
}

func (c *call) stop() error {
	c.cancel()
	return c.wait()
}

// wantWorking checks, after a moment, which of the calls are at work.
func (w *world) wantWorking(want string, calls ...*call) {
	w.Helper()
	moment()
	got := ""
	for _, c := range calls {
		got += map[bool]string{true: "y", false: "n"}[c.working.Load()]
	}
	if got != want {
		w.Fatalf("at work: %s, want %s", got, want)
	}
}

// A caller makes one call, with work as its function.
type caller func(ctx context.Context, l *baton.Locker, work func(context.Context), wait baton.Option) error

// crowd runs 30 callers that come at random times. Some are cancelled and some have a Wait,
// while the clients are cut off in turn. All others must get to do their work.
func (w *world) crowd(r *rand.Rand, prepare func() caller) {
	clients := []*client{w.client(), w.client(), w.client()}
	var wg sync.WaitGroup
	for range 30 {
		c, call := clients[r.IntN(len(clients))], prepare()
		arrival, length, patience, wait := upTo(r, 20*time.Second).Truncate(2*time.Second), upTo(r, 12*time.Second), time.Hour, time.Hour
		switch r.IntN(4) {
		case 0:
			patience = upTo(r, 20*time.Second)
		case 1:
			wait = upTo(r, 20*time.Second).Truncate(5 * time.Second)
		}
		wg.Go(func() {
			time.Sleep(arrival)
			ctx, cancel := context.WithTimeout(w.Context(), patience)
			defer cancel()
			ran := false
			err := call(ctx, c.Locker, func(ctx context.Context) {
				ran = true
				select {
				case <-ctx.Done():
				case <-time.After(length):
				}
			}, baton.Wait(wait))
			if !ran && (err == nil || min(patience, wait) == time.Hour && !errors.Is(err, baton.ErrLost)) {
				w.Errorf("a caller never ran: %v", err)
			}
		})
	}
	for range 3 {
		c := clients[r.IntN(len(clients))]
		time.Sleep(upTo(r, lease))
		c.cut.Store(true)
		time.Sleep(upTo(r, 2*lease))
		c.cut.Store(false)
	}
	wg.Wait()
	time.Sleep(lease)
	w.wantClaims(0)
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(i))
	}
	return names
}

func upTo(r *rand.Rand, d time.Duration) time.Duration { return time.Duration(r.Int64N(int64(d))) }
