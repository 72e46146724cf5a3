package once_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/store/memstore"
)

var errCut = errors.New("connection reset")

// A wire is one process's way to a store in memory. Its fault, if any, runs in place of each request.
type wire struct {
	store *memstore.Store

	mu       sync.Mutex
	requests int
	fault    func(n int, send func()) error
	grace    time.Time // the store may have forgotten claims until then
}

func (w *wire) pass(send func()) error {
	w.mu.Lock()
	w.requests++
	n, fault := w.requests, w.fault
	w.mu.Unlock()
	if fault == nil {
		send()
		return nil
	}
	return fault(n, send)
}

func (w *wire) on(fault func(n int, send func()) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests, w.fault = 0, fault
}

func (w *wire) count() int {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.requests
}

func (w *wire) cut() { w.on(func(int, func()) error { return errCut }) }

func through[T any](w *wire, call func() (T, error)) (got T, err error) {
	if failure := w.pass(func() { got, err = call() }); failure != nil {
		return *new(T), failure
	}
	return got, err
}

func (w *wire) do(call func() error) error {
	_, err := through(w, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

func (w *wire) withGrace(st driver.Status, err error) (driver.Status, error) {
	if left := time.Until(w.grace); left > 0 {
		st.Grace = &driver.Grace{Left: left}
	}
	return st, err
}

func (w *wire) Features() driver.Features { return w.store.Features() }
func (w *wire) Close() error              { return nil }

func (w *wire) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	return w.store.List(ctx, q)
}

func (w *wire) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return w.withGrace(through(w, func() (driver.Status, error) { return w.enqueue(ctx, c) }))
}

func (w *wire) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return w.withGrace(through(w, func() (driver.Status, error) { return w.store.Renew(ctx, c) }))
}

func (w *wire) Release(ctx context.Context, r driver.Release) error {
	return w.do(func() error { return w.release(ctx, r) })
}

func (w *wire) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	return through(w, func() ([]byte, error) { return w.store.LoadResponse(ctx, key) })
}

func (w *wire) SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error {
	return w.do(func() error { return w.store.SaveResponse(ctx, key, value, keep) })
}

func (w *wire) ForgetResponse(ctx context.Context, key string) error {
	return w.do(func() error { return w.store.ForgetResponse(ctx, key) })
}

type swapper struct{ *wire }

func (w swapper) SwapResponse(ctx context.Context, key string, old, value []byte, keep time.Duration) ([]byte, error) {
	return through(w.wire, func() ([]byte, error) { return w.store.SwapResponse(ctx, key, old, value, keep) })
}

type carrier struct{ swapper }

func (carrier) Carries() bool { return true }

var cargoMu sync.Mutex // makes a call and its cargo one step

func (w *wire) enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	if c.Cargo == nil {
		return w.store.Enqueue(ctx, c)
	}
	cargoMu.Lock()
	defer cargoMu.Unlock()
	if value, _ := w.store.LoadResponse(ctx, c.Cargo.ResultKey); len(value) > driver.MaxCargo {
		return driver.Status{State: driver.Busy, Found: &driver.Found{Size: len(value)}}, nil
	} else if value != nil {
		return driver.Status{State: driver.Busy, Found: &driver.Found{Size: len(value), Result: value}}, nil
	}
	st, err := w.store.Enqueue(ctx, c)
	if st.State == driver.Holding {
		if other, _ := w.store.SwapResponse(ctx, c.Cargo.MarkKey, nil, c.Cargo.Mark, c.Cargo.Keep); other != nil {
			st.Found = &driver.Found{Mark: other}
		}
	}
	return st, err
}

func (w *wire) release(ctx context.Context, r driver.Release) error {
	cargoMu.Lock()
	defer cargoMu.Unlock()
	switch c := r.Cargo; {
	case c == nil:
	case c.Result == nil:
		_, _ = w.store.SwapResponse(ctx, c.MarkKey, c.Mark, nil, 0)
	case len(c.Result) > driver.MaxCargo:
		return driver.ErrInvalid
	default:
		_ = w.store.SaveResponse(ctx, c.ResultKey, c.Result, c.Keep)
		_ = w.store.ForgetResponse(ctx, c.MarkKey)
	}
	return w.store.Release(ctx, r)
}

// A site is a store of one kind, in a synctest bubble.
type site struct {
	*testing.T
	store *memstore.Store
	kind  string
}

func (s site) connect() (driver.Driver, *wire) {
	w := &wire{store: s.store}
	return map[string]driver.Driver{"forgetter": w, "swapper": swapper{w}, "carrier": carrier{swapper{w}}}[s.kind], w
}

// onEachKind runs a test on each kind of store that keeps marks.
func onEachKind(t *testing.T, test func(site)) {
	for _, kind := range []string{"forgetter", "swapper", "carrier"} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				t.Cleanup(func() { time.Sleep(time.Hour) }) // retries that a test left behind
				test(site{t, memstore.New(), kind})
			})
		})
	}
}
