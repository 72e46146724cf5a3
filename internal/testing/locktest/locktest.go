// Package locktest has the steps that tests of any store take through a Locker.
// It imports no store.
package locktest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
)

// Context returns a context whose end tells a hang from a slow machine.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Open returns a Locker that is closed when the test ends.
func Open(t testing.TB, url string, opts ...baton.Option) *baton.Locker {
	t.Helper()
	locker, err := baton.Open(Context(t), url, opts...)
	Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

// Lock takes a lock.
func Lock(t testing.TB, locker *baton.Locker, name string, opts ...baton.Option) *baton.Lock {
	t.Helper()
	held, err := locker.Lock(Context(t), name, opts...)
	Must(t, err)
	return held
}

// Unlock releases a lock that was not lost.
func Unlock(t testing.TB, held *baton.Lock) {
	t.Helper()
	Must(t, held.Unlock(Context(t)))
}

// A Waiter is a call of Lock that runs in the background.
type Waiter struct {
	done chan struct{}
	lock *baton.Lock
	err  error
}

// StartLock calls Lock in the background.
func StartLock(t testing.TB, locker *baton.Locker, name string, opts ...baton.Option) *Waiter {
	w, ctx := &Waiter{done: make(chan struct{})}, Context(t)
	go func() {
		defer close(w.done)
		w.lock, w.err = locker.Lock(ctx, name, opts...)
	}()
	return w
}

// QueueUp is StartLock that returns once the store has confirmed the waiter's place.
func QueueUp(t testing.TB, locker *baton.Locker, name string, opts ...baton.Option) *Waiter {
	t.Helper()
	queued := make(chan struct{})
	signal := sync.OnceFunc(func() { close(queued) })
	w := StartLock(t, locker, name, append(opts, baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind == baton.EventQueued {
			signal()
		}
	}))...)
	select {
	case <-queued:
	case <-w.done:
		t.Fatalf("Lock returned without waiting: %v", w.err)
	}
	return w
}

// Await returns the lock once it is granted.
func (w *Waiter) Await(t testing.TB) *baton.Lock {
	t.Helper()
	<-w.done
	Must(t, w.err)
	return w.lock
}

// MustStillWait fails the test if Lock has returned.
func (w *Waiter) MustStillWait(t testing.TB) {
	t.Helper()
	select {
	case <-w.done:
		t.Fatalf("Lock returned too early, with error %v", w.err)
	default:
	}
}
