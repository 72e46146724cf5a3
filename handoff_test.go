package baton_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

func TestTheNextWaiterOfALockerHoldsBeforeTheReleaseLands(t *testing.T) {
	run(t, func(f *fixture) {
		first := f.hold(f.locker, "x")
		second, third := f.later(f.locker, "x"), f.later(f.locker, "x")
		f.link.on("Release", slowRequest(time.Second))
		go func() { _ = first.Unlock(f.ctx) }()
		next := <-second
		if f.at(0); next.Token() <= first.Token() || first.Context().Err() == nil || len(third) > 0 {
			f.Fatalf("token %d after %d, whose context says %v", next.Token(), first.Token(), first.Context().Err())
		}
		f.ok(next.Unlock(f.ctx))
		f.at(time.Second) // Unlock waits for its own release
		f.ok((<-third).Err())
		f.queued(1)
	})
}

func TestAHandedOffHoldIsRenewedWhileTheStoreSaysWaiting(t *testing.T) {
	run(t, func(f *fixture) {
		first := f.hold(f.locker, "x", baton.TTL(time.Hour))
		second := f.later(f.locker, "x")
		f.link.on("Release", reset)
		f.ok(first.Unlock(f.ctx))
		next := <-second
		time.Sleep(3 * ttl)
		f.ok(next.Err())
		if claims := f.queued(2); claims[1].State != "waiting" {
			f.Fatalf("the store has %+v", claims)
		}
	})
}

func TestANoticeCanReportTheClaimAhead(t *testing.T) {
	run(t, func(f *fixture) {
		var claims []driver.Claim
		f.link.claim = func(c *driver.Claim) { claims = append(claims, *c) }
		f.link.status = func(st *driver.Status) { st.Ahead = "" }
		first := f.hold(f.locker, "x")
		second := f.later(f.locker, "x")
		claims[1].Notify(driver.Notice{Token: f.queued(2)[1].Token, Ahead: claims[0].ID})
		if synctest.Wait(); len(claims) != 2 || len(second) > 0 {
			f.Fatal("the notice woke the waiter")
		}
		f.link.on("Release", reset)
		f.ok(first.Unlock(f.ctx))
		<-second
		f.at(0)
	})
}

func TestNoHandOffWhereItWouldNotBeSafe(t *testing.T) {
	// Each case returns the hold to unlock, and a waiter that must not get it.
	for name, prepare := range map[string]func(*fixture) (*baton.Lock, <-chan *baton.Lock){
		"AnotherClientIsBetween": func(f *fixture) (*baton.Lock, <-chan *baton.Lock) {
			first := f.hold(f.locker, "x")
			f.later(f.rival, "x")
			return first, f.later(f.locker, "x")
		},
		"OtherReadersHold": func(f *fixture) (*baton.Lock, <-chan *baton.Lock) {
			f.hold(f.rival, "x", baton.Shared())
			return f.hold(f.locker, "x", baton.Shared()), f.later(f.locker, "x")
		},
		"MinHold": func(f *fixture) (*baton.Lock, <-chan *baton.Lock) {
			return f.hold(f.locker, "x", baton.MinHold(time.Hour)), f.later(f.locker, "x")
		},
		"TheHoldWasLost": func(f *fixture) (*baton.Lock, <-chan *baton.Lock) {
			first, second := f.hold(f.locker, "x", baton.MaxHold(time.Second)), f.later(f.locker, "x")
			<-first.Context().Done()
			return first, second
		},
		"TheWaitersLeaseIsOld": func(f *fixture) (*baton.Lock, <-chan *baton.Lock) {
			first, second := f.hold(f.locker, "x", baton.TTL(time.Hour)), f.later(f.locker, "x")
			f.link.on("Renew", reset)
			time.Sleep(ttl * 6 / 10)
			return first, second
		},
		"TheHoldIsReentered": func(f *fixture) (*baton.Lock, <-chan *baton.Lock) {
			first := f.hold(f.locker, "x")
			_, err := f.locker.Lock(first.Context(), "x")
			f.ok(err)
			return first, f.later(f.locker, "x")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				first, second := prepare(f)
				f.link.on("Release", reset)
				_ = first.Unlock(f.ctx)
				if synctest.Wait(); len(second) > 0 {
					f.Fatal("the waiter holds")
				}
			})
		})
	}
}

func TestHandOffsKeepExclusionAndOrderUnderFaults(t *testing.T) {
	run(t, func(f *fixture) {
		var mu sync.Mutex
		seeded := rand.New(rand.NewPCG(1, 2))
		random := func(n int) time.Duration {
			mu.Lock()
			defer mu.Unlock()
			return time.Duration(seeded.IntN(n)) * time.Millisecond
		}
		for _, call := range []string{"Enqueue", "Renew", "Release"} {
			f.link.on(call, func(ctx context.Context, n int, send func() error) error {
				if time.Sleep(random(20)); n%7 == 0 {
					return loseReply(ctx, n, send)
				}
				return send()
			})
		}
		var inside, last, holds atomic.Int64
		var workers sync.WaitGroup
		for i := range 12 {
			locker := []*baton.Locker{f.locker, f.locker, f.locker, f.rival}[i%4]
			workers.Go(func() {
				for range 50 {
					ctx, cancel := context.WithTimeout(f.ctx, random(200))
					lock, err := locker.Lock(ctx, "x")
					if cancel(); err != nil {
						continue
					}
					if holds.Add(1); inside.Add(1) != 1 || last.Swap(lock.Token()) >= lock.Token() {
						f.Errorf("token %d holds out of turn", lock.Token())
					}
					time.Sleep(random(5))
					inside.Add(-1)
					if err := lock.Unlock(f.ctx); err != nil {
						f.Error(err)
					}
				}
			})
		}
		workers.Wait()
		time.Sleep(time.Second)
		if f.queued(0); holds.Load() < 100 {
			f.Errorf("only %d holds", holds.Load())
		}
	})
}

// A starter answers from a timer, as a batch's sender would.
type starter struct{ *link }

func (s starter) StartEnqueue(ctx context.Context, c driver.Claim, done func(driver.Status, error)) {
	time.AfterFunc(time.Second, func() { done(s.Driver.Enqueue(ctx, c)) })
}

func TestACancelledCallLeavesAStartedClaimAtOnceAndRemovesIt(t *testing.T) {
	run(t, func(f *fixture) {
		locker := f.open(starter{f.link})
		ctx, cancel := context.WithCancel(f.ctx)
		time.AfterFunc(time.Millisecond, cancel)
		_, err := locker.Lock(ctx, "x")
		f.is(err, context.Canceled)
		f.at(time.Millisecond)
		time.Sleep(time.Second)
		f.queued(0)
		f.hold(locker, "x")
		if f.link.count("Enqueue") != 0 || f.link.count("Release") != 1 {
			f.Errorf("the calls were %v", f.link.calls)
		}
	})
}

func TestAHandOffFromAHoldThatTheStoreForgotIsCalledBack(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.claim = func(c *driver.Claim) { c.Notify = func(driver.Notice) {} }
		first := f.hold(f.locker, "x")
		second, third := f.later(f.locker, "x"), f.later(f.locker, "x")
		time.Sleep(10 * time.Millisecond) // the third has joined
		for range 3 {
			f.evict("x")
		}
		f.hold(f.rival, "x")
		f.is(first.Unlock(f.ctx), baton.ErrLost)
		heir := <-second
		synctest.Wait()
		f.is(context.Cause(heir.Context()), baton.ErrLost)
		f.is(heir.Unlock(f.ctx), baton.ErrLost)
		if synctest.Wait(); len(third) > 0 {
			f.Error("the lock was handed on")
		}
	})
}
