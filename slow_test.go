package baton_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/storekit"
)

// answersIn is a store that takes d for each request, unless that is cut off.
func answersIn(d time.Duration) fault {
	return func(ctx context.Context, _ int, send func() error) error {
		if !storekit.Pause(ctx, d/2) {
			return ctx.Err()
		}
		if err := send(); storekit.Pause(ctx, d/2) {
			return err
		}
		return ctx.Err()
	}
}

// servedBy makes requests wait for one of n connections.
func servedBy(n int, f fault) fault {
	conns := make(chan struct{}, n)
	return func(ctx context.Context, n int, send func() error) error {
		select {
		case conns <- struct{}{}:
			defer func() { <-conns }()
			return f(ctx, n, send)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *link) onAll(f fault) {
	for _, call := range []string{"Enqueue", "Renew", "Release", "List"} {
		l.on(call, f)
	}
}

func TestAHoldOutlivesAStoreThatAnswersInAThirdOfTheLease(t *testing.T) {
	for _, ttl := range []time.Duration{time.Second, ttl, 30 * time.Second, 10 * time.Minute} {
		for _, slowFromTheStart := range []bool{false, true} {
			t.Run(fmt.Sprint(ttl, slowFromTheStart), func(t *testing.T) {
				run(t, func(f *fixture) {
					if slowFromTheStart {
						f.link.onAll(answersIn(ttl / 3))
					}
					lock := f.hold(f.locker, "a", baton.Wait(3*ttl))
					f.link.onAll(answersIn(ttl / 3))
					time.Sleep(3 * ttl)
					before := f.link.count("Renew")
					if time.Sleep(10 * ttl); f.link.count("Renew")-before > 31 {
						f.Errorf("%d renewals in ten leases", f.link.count("Renew")-before)
					}
					asked := time.Now()
					if f.ok(lock.Unlock(f.ctx)); time.Since(asked) > 5*time.Second {
						f.Errorf("Unlock took %v", time.Since(asked))
					}
					time.Sleep(ttl / 3)
					f.queued(0)
				}, baton.TTL(ttl))
			})
		}
	}
}

func TestRenewalsOverlapWhenAnswersTakeLongerStill(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		f.link.onAll(answersIn(ttl * 45 / 100))
		time.Sleep(10 * ttl)
		f.ok(lock.Err())
	})
}

func TestRepeatsDoNotSwampAStoreThatServesOneRequestAtATime(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		f.link.onAll(servedBy(1, answersIn(ttl/3-100*time.Millisecond)))
		time.Sleep(20 * ttl)
		f.ok(lock.Err())
	})
}

func TestAGrantAtAnyMomentLeavesTimeForASlowRenewal(t *testing.T) {
	for after := ttl; after < 2*ttl; after += ttl / 37 {
		run(t, func(f *fixture) {
			holder := f.hold(f.rival, "a")
			f.link.onAll(answersIn(ttl / 3))
			waiter := f.later(f.locker, "a")
			time.Sleep(after)
			f.ok(holder.Unlock(f.ctx))
			lock := <-waiter
			time.Sleep(2 * ttl)
			f.ok(lock.Err())
		})
	}
}

func TestAHandOffAfterALateAnswerLeavesTimeForASlowRenewal(t *testing.T) {
	run(t, func(f *fixture) {
		holder := f.hold(f.locker, "a")
		waiter := f.later(f.locker, "a")
		f.link.on("Renew", answersIn(ttl/3))
		time.Sleep(ttl/2 - ttl/100)
		f.ok(holder.Unlock(f.ctx))
		lock := <-waiter
		time.Sleep(2 * ttl)
		f.ok(lock.Err())
	})
}

func TestAHolderWithDeadConnectionsHearsOfABreakInTime(t *testing.T) {
	for _, ttl := range []time.Duration{ttl, time.Hour} {
		run(t, func(f *fixture) {
			lock := f.hold(f.locker, "a", baton.TTL(ttl))
			f.link.on("Renew", func(ctx context.Context, n int, send func() error) error {
				if n <= 2 {
					return swallow(ctx, n, send)
				}
				return send()
			})
			f.evict("a")
			<-lock.Context().Done()
			f.between(0, 7500*time.Millisecond)
		})
	}
}

func TestWatchersOfManyNamesLeaveConnectionsToRenewals(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		f.link.onAll(servedBy(10, answersIn(100*time.Millisecond)))
		const names = 1000
		var seen atomic.Int64
		var watchers sync.WaitGroup
		ctx, cancel := context.WithTimeout(f.ctx, 3*ttl)
		defer cancel()
		for i := range names {
			watchers.Go(func() {
				for _, err := range f.locker.Watch(ctx, fmt.Sprint(i)) {
					if err == nil {
						seen.Add(1)
					}
				}
			})
		}
		watchers.Wait()
		if f.ok(lock.Err()); seen.Load() != names {
			f.Errorf("%d of the names were seen", seen.Load())
		}
	})
}

func TestManyListsLeaveConnectionsToRenewals(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "a")
		f.link.onAll(servedBy(10, answersIn(100*time.Millisecond)))
		var listers sync.WaitGroup
		for range 1000 {
			listers.Go(func() {
				if _, err := f.locker.Holders(f.ctx, "a"); err != nil {
					f.Error(err)
				}
			})
		}
		listers.Wait()
		f.ok(lock.Err())
	})
}

func TestWatchersOfManyNamesAllHearOfAnOutage(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("List", swallow)
		var watchers sync.WaitGroup
		for i := range 100 {
			watchers.Go(func() {
				for range f.locker.Watch(f.ctx, fmt.Sprint(i)) { //nolint:errcheck // either answer ends it
					return
				}
			})
		}
		watchers.Wait()
		f.between(ttl, 3*ttl)
	})
}
