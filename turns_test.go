package baton_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
)

// crowd re-enters the name from 20 goroutines for a second each, and notes the most that ran at once.
func (f *fixture) crowd(ctx context.Context, running, most *atomic.Int32, opts ...baton.Option) {
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			err := f.locker.Do(ctx, "a", func(context.Context) error {
				now := running.Add(1)
				for seen := most.Load(); now > seen && !most.CompareAndSwap(seen, now); seen = most.Load() {
				}
				time.Sleep(time.Second)
				running.Add(-1)
				return nil
			}, opts...)
			if err != nil {
				f.Error(err)
			}
		})
	}
	wg.Wait()
}

// elsewhere locks the name on another goroutine.
func (f *fixture) elsewhere(ctx context.Context, opts ...baton.Option) func() (*baton.Lock, error) {
	var lock *baton.Lock
	done := make(chan error, 1)
	go func() {
		var err error
		lock, err = f.locker.Lock(ctx, "a", opts...)
		done <- err
	}()
	synctest.Wait()
	return func() (*baton.Lock, error) {
		err := <-done
		return lock, err
	}
}

func TestGoroutinesUnderOneHoldTakeTurns(t *testing.T) {
	for name, c := range map[string]struct {
		mode    baton.Option
		holders int
		want    int32
	}{"exclusive": {nil, 1, 1}, "counted": {baton.Limit(3), 3, 3}, "shared": {baton.Shared(), 1, 20}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				var running, most atomic.Int32
				var wg sync.WaitGroup
				for range c.holders {
					ctx := f.hold(f.locker, "a", c.mode).Context()
					wg.Go(func() { f.crowd(ctx, &running, &most, c.mode) })
				}
				if wg.Wait(); most.Load() != c.want || f.link.count("Enqueue") != c.holders {
					f.Errorf("%d ran at once, on %d claims", most.Load(), f.link.count("Enqueue"))
				}
			})
		})
	}
}

func TestAReentryStartsANewLevel(t *testing.T) {
	run(t, func(f *fixture) {
		outer := f.hold(f.locker, "a")
		inner := f.inside(outer, "a")
		f.inside(outer, "a") // a second of the same goroutine is on the same level
		var running, most atomic.Int32
		if f.crowd(inner.Context(), &running, &most); most.Load() != 1 {
			f.Errorf("%d ran at once", most.Load())
		}
	})
}

func TestOneGoroutineReentersWithAnyContextOfTheHold(t *testing.T) {
	run(t, func(f *fixture) {
		locks := []*baton.Lock{f.hold(f.locker, "a")}
		for i := range 30 {
			locks = append(locks, f.inside(locks[i*7%len(locks)/2], "a"))
		}
		waiting := f.elsewhere(locks[0].Context())
		for _, lock := range locks[1:] {
			_, err := f.elsewhere(locks[0].Context(), baton.Wait(0))()
			f.is(err, baton.ErrBusy)
			f.ok(lock.Unlock(f.ctx))
		}
		_, err := waiting()
		f.ok(err)
	})
}

func TestTheWaitForATurnEndsAsAnyWaitDoesAndIsLogged(t *testing.T) {
	run(t, func(f *fixture) {
		outer := f.hold(f.locker, "a")
		f.inside(outer, "a")
		var log bytes.Buffer
		_, err := f.elsewhere(outer.Context(), baton.Wait(time.Minute), baton.Logger(slog.New(slog.NewTextHandler(&log, nil))))()
		f.is(err, baton.ErrBusy)
		if f.at(time.Minute); strings.Count(log.String(), "another goroutine") != 1 {
			f.Errorf("the log has %q", &log)
		}

		ctx, cancel := context.WithCancel(outer.Context())
		cancelled, lost := f.elsewhere(ctx), f.elsewhere(context.WithoutCancel(outer.Context()))
		cancel()
		_, err = cancelled()
		f.is(err, context.Canceled)
		f.store.Lose("a")
		_, err = lost()
		f.is(err, baton.ErrLost)
	})
}

func TestATurnPassesOnlyWhenTheWorkBelowItIsOver(t *testing.T) {
	run(t, func(f *fixture) {
		outer := f.hold(f.locker, "a")
		middle := f.inside(outer, "a")
		deep, err := f.elsewhere(middle.Context())()
		f.ok(err)
		orphan := f.elsewhere(context.WithoutCancel(middle.Context()))
		f.ok(middle.Unlock(f.ctx))
		_, err = f.elsewhere(outer.Context(), baton.Wait(time.Second))()
		f.is(err, baton.ErrBusy)
		f.ok(deep.Unlock(f.ctx))
		lock, err := orphan()
		if f.ok(err); lock.Token() != outer.Token() {
			f.Error("the re-entry whose level was unlocked did not get the outer hold")
		}
	})
}
