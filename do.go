package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/internal/holds"
)

// Do takes the lock as [Locker.Lock] does, runs fn, and unlocks when fn returns
// or panics. It never runs fn without the lock.
//
// fn's context ends when ctx does or the lock is lost. The lock is kept and
// renewed until fn returns, also after ctx has ended. If it was lost meanwhile,
// Do joins [ErrLost] to fn's error: fn may still have taken effect.
//
// Locking the name with fn's context re-enters the hold, and goroutines that do so
// take turns. If fn leaves such a [Lock] locked, the hold goes on and Do reports it.
func (l *Locker) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...Option) error {
	s := l.defaults.with(opts)
	_, err := l.do(ctx, []string{name}, fn, s, holds.WaitWithin(ctx, s.wait))
	return err
}

// DoAll is [Locker.Do] with several names, all or none, within one [Wait]. It
// takes them in sorted order, so two calls cannot deadlock each other.
func (l *Locker) DoAll(ctx context.Context, names []string, fn func(context.Context) error, opts ...Option) error {
	if len(names) == 0 {
		return fmt.Errorf("baton: %w call of DoAll: no names", ErrInvalid)
	}
	s := l.defaults.with(opts)
	for _, name := range names {
		if err := s.check(name, l.features); err != nil {
			return err
		}
	}
	_, err := l.do(ctx, slices.Compact(slices.Sorted(slices.Values(names))), fn, s, holds.WaitWithin(ctx, s.wait))
	return err
}

// Lead runs fn whenever this process is the leader for the name. It ignores
// [Wait], and waits without limit and through outages.
//
// When the lock is lost, fn's context ends; Lead waits for fn to return, and
// stands again. If fn returns while it is the leader, Lead releases the lock and
// returns fn's result. To shut down, end ctx and wait for Lead to return.
func (l *Locker) Lead(ctx context.Context, name string, fn func(context.Context) error, opts ...Option) error {
	s := l.defaults.with(append([]Option{func(s *settings) { s.standby = true }}, opts...))
	for {
		lost, err := l.do(ctx, []string{name}, fn, s, forever)
		switch {
		case !lost || carriedBy(ctx).anyLost():
			return err
		case ctx.Err() != nil:
			return errors.Join(err, lockError(name, contextError(ctx)))
		}
	}
}

// do reports whether one of its own holds was lost.
func (l *Locker) do(ctx context.Context, names []string, fn func(context.Context) error, s *settings, wait time.Duration) (lost bool, err error) {
	l.begin()
	defer l.finish()

	// Each loss ends work: the wait for the remaining names, and then fn.
	work, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	locks := make([]*Lock, 0, len(names))
	ran := false
	defer func() {
		cancel(nil)
		if unlockErr := unlockAll(ctx, locks, ran); unlockErr != nil {
			lost = errors.Is(unlockErr, ErrLost)
			if !errors.Is(err, unlockErr) {
				err = errors.Join(err, unlockErr)
			}
		}
		for _, lock := range locks {
			if lock.leftOpen() {
				err = errors.Join(err, lockError(lock.claim.name, errLeftOpen))
			}
		}
	}()

	// The Locks are siblings, so that n names cost O(n) and not O(n²).
	list, began := carriedBy(ctx), time.Now()
	for i, name := range names {
		rest := wait
		if i > 0 && wait != forever && wait != 0 {
			rest = max(time.Nanosecond, wait-time.Since(began)) // zero is a try, which outlasts an outage
		}
		lock, err := l.lock(work, name, s, rest, cancel)
		if err != nil {
			if work.Err() != nil && ctx.Err() == nil {
				err = context.Cause(work) // a loss, and no cancellation by the caller
			}
			return false, err
		}
		locks = append(locks, lock)
		list = &carried{lock: lock, outer: list}
	}
	for _, lock := range locks {
		if err := lock.Err(); err != nil {
			return false, err
		}
	}
	if err := locks[0].ctx.Err(); err != nil { // a hold that ctx carries is lost
		return false, context.Cause(locks[0].ctx)
	}
	ran = true
	return false, fn(list.onto(work))
}

// unlockAll releases all at once, so that an outage is waited for only once.
// MinHold does not apply to work that never ran.
func unlockAll(ctx context.Context, locks []*Lock, ran bool) error {
	unlock := func(k *Lock) error {
		if !ran {
			return k.unlock(ctx, 0)
		}
		return k.Unlock(ctx)
	}
	if len(locks) == 1 {
		return unlock(locks[0])
	}
	errs := make([]error, len(locks))
	var wg sync.WaitGroup
	for i, lock := range locks {
		wg.Go(func() { errs[i] = unlock(lock) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
