// Package pool shares work out: [Any] takes whichever of several names is free,
// [Weighted] takes several places of a semaphore, and [Spread] keeps shards evenly
// divided among workers that come and go.
//
// All three need a store with a queue, and fail with [errors.ErrUnsupported] on any
// other. They choose the mode of their locks, so [baton.Shared] and [baton.Limit]
// among their options give [baton.ErrInvalid]. Observers are told of every claim,
// also of those that are given back unused.
package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/baton/baton"
)

// check refuses a bad call before it waits for anything.
func check(l *baton.Locker, call string, names []string, opts []baton.Option) error {
	if len(names) == 0 {
		return fmt.Errorf("baton: %w call of %s: no names", baton.ErrInvalid, call)
	}
	if f := l.Driver().Features(); !f.Fair || !f.Shared || !f.Counted {
		return fmt.Errorf("baton: %w: a pool needs a store with a queue, and this one has none", errors.ErrUnsupported)
	}
	// With a context that has ended, Lock checks its arguments and makes no request.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	refusal := func(name string, more baton.Option) error {
		if _, err := l.Lock(ended, name, with(opts, more)...); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
	for _, name := range names {
		if err := refusal(name, nil); err != nil {
			return err
		}
	}
	for _, mode := range []baton.Option{baton.Shared(), baton.Limit(1)} { // each is refused beside the other
		if errors.Is(refusal(names[0], mode), baton.ErrInvalid) {
			return fmt.Errorf("baton: %w call of %s: it takes neither Shared nor Limit", baton.ErrInvalid, call)
		}
	}
	return nil
}

func with(opts []baton.Option, more ...baton.Option) []baton.Option { return slices.Concat(opts, more) }

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// on calls fn for the events of one kind.
func on(kind baton.EventKind, fn func(baton.Event)) baton.Option {
	return baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind == kind {
			fn(e)
		}
	})
}

// reenters reports whether ctx carries a hold on the name that is l's own.
func reenters(ctx context.Context, l *baton.Locker, name string) bool {
	if baton.Held(ctx, name) == nil {
		return false
	}
	var asked atomic.Bool // a re-entry causes no event
	if lock, err := l.TryLock(ctx, name, on(baton.EventAsked, func(baton.Event) { asked.Store(true) })); err == nil {
		_ = lock.Unlock(ctx)
	}
	return !asked.Load()
}

// A bid is one of the claims that a call has under way at once. It has no MinHold,
// since it may be given back unused. The work re-enters it, which adds that.
type bid struct {
	name   string
	cancel context.CancelFunc
	over   chan struct{} // closed to give the claim back
	done   chan struct{} // closed when err is set

	held context.Context // carries the hold; set before granted is sent
	err  error
}

// A step is news about a bid.
type step struct {
	*bid
	kind stepKind
}

type stepKind int

const (
	queued   stepKind = iota // it has to wait
	requeued                 // its claim lapsed, and it waits at the end of the queue
	granted
	failed
)

// place starts a bid, which sends its steps to news until it is withdrawn.
func place(ctx context.Context, l *baton.Locker, name string, news chan<- step, opts []baton.Option) *bid {
	b := &bid{name: name, over: make(chan struct{}), done: make(chan struct{})}
	ctx, b.cancel = context.WithCancel(ctx)
	tell := func(kind stepKind) {
		select {
		case news <- step{b, kind}:
		case <-b.over:
		}
	}
	var waited atomic.Bool
	opts = with(opts, baton.MinHold(0), on(baton.EventQueued, func(baton.Event) {
		if waited.Swap(true) {
			tell(requeued)
		} else {
			tell(queued)
		}
	}))
	go func() {
		b.err = l.Do(ctx, name, func(held context.Context) error {
			b.held = held
			tell(granted)
			<-b.over
			return nil
		}, opts...)
		close(b.done)
		tell(failed)
	}()
	return b
}

// withdraw ends the bids, all at once. It returns the first error of those that held.
func withdraw(bids ...*bid) (err error) {
	for _, b := range bids {
		b.cancel()
		close(b.over)
	}
	for _, b := range bids {
		if <-b.done; err == nil && b.held != nil {
			err = b.err
		}
	}
	return err
}

// join adds what a release found to the work's error, unless that says it already.
func join(err, release error) error {
	if release == nil || errors.Is(err, baton.ErrLost) && errors.Is(release, baton.ErrLost) {
		return err
	}
	return errors.Join(err, release)
}
