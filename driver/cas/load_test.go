package cas_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/testing/locktest"
)

// A frontedPath sends each request through a front, which may delay, refuse or repeat it.
type frontedPath struct {
	*path
	front func(ctx context.Context, write bool, request func() error) error
}

func (p frontedPath) Load(ctx context.Context, key string) (r cas.Record, now cas.Clock, err error) {
	err = p.front(ctx, false, func() (err error) {
		r, now, err = p.path.Load(ctx, key)
		return err
	})
	return r, now, err
}

func (p frontedPath) Swap(ctx context.Context, w cas.Write) (version string, now cas.Clock, err error) {
	err = p.front(ctx, true, func() (err error) {
		version, now, err = p.path.Swap(ctx, w)
		return err
	})
	return version, now, err
}

func (p frontedPath) Watch(ctx context.Context, _ string, _ func()) error {
	return p.front(ctx, false, func() error { return errLost })
}

func (s *shelf) behind(t *testing.T, front func(ctx context.Context, write bool, request func() error) error) *baton.Locker {
	locker, err := baton.New(cas.New(frontedPath{&path{shelf: s}, front}, cas.Config{CheckClock: true}))
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func after(ctx context.Context, d time.Duration, request func() error) error {
	if !storekit.Pause(ctx, d) {
		return ctx.Err()
	}
	return request()
}

func TestAHoldOutlivesASlowStoreAndWritesOneAtATime(t *testing.T) {
	for delay := 400 * time.Millisecond; delay < ttl/3; delay += 580 * time.Millisecond {
		bubble(t, func(t *testing.T, s *shelf) {
			var slow atomic.Bool
			var writing atomic.Int64
			held := locktest.Lock(t, s.behind(t, func(ctx context.Context, write bool, request func() error) error {
				if !slow.Load() {
					return request()
				}
				if write {
					defer writing.Add(-1)
					if writing.Add(1) > 1 {
						t.Errorf("%v: a write was sent beside another", delay)
					}
				}
				return after(ctx, delay, request)
			}), "x")
			slow.Store(true)
			if time.Sleep(11 * time.Minute); held.Err() != nil { // the check of the clock runs out meanwhile
				t.Errorf("%v: %v", delay, held.Err())
			}
		})
	}
}

func TestAWriteThatHangsDoesNotCostTheHold(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		var hang atomic.Bool
		held := locktest.Lock(t, s.behind(t, func(ctx context.Context, _ bool, request func() error) error {
			if hang.Swap(false) {
				return after(ctx, time.Hour, request)
			}
			return request()
		}), "x")
		hang.Store(true)
		time.Sleep(time.Minute)
		locktest.Unlock(t, held)
	})
}

func TestASlowHolderLeavesRoomForABreak(t *testing.T) {
	for phase := time.Duration(0); phase < ttl/3; phase += 217 * time.Millisecond {
		bubble(t, func(t *testing.T, s *shelf) {
			front := func(ctx context.Context, write bool, request func() error) error {
				if write {
					return after(ctx, 2*time.Second, request)
				}
				return request()
			}
			held := locktest.Lock(t, s.behind(t, front), "x")
			time.Sleep(ttl + phase)
			if err := s.behind(t, front).Break(locktest.Context(t), "x"); err != nil || !errors.Is(held.Err(), baton.ErrLost) {
				t.Errorf("the break gave %v, and the hold says %v", err, held.Err())
			}
		})
	}
}

func TestWaitersDoNotCostTheHoldWhereWritesAreSlow(t *testing.T) {
	for phase := time.Duration(0); phase < ttl/3; phase += 517 * time.Millisecond {
		bubble(t, func(t *testing.T, s *shelf) {
			var slow atomic.Bool
			var writes atomic.Int64
			front := func(ctx context.Context, write bool, request func() error) error {
				if write && slow.Load() {
					return after(ctx, 1900*time.Millisecond+time.Duration(writes.Add(1)*67%200)*time.Millisecond, request)
				}
				return request()
			}
			held := locktest.Lock(t, s.behind(t, front), "x")
			var served sync.WaitGroup
			for range 3 { // the first sees the store become slow, and the others find it so
				time.Sleep(phase)
				locker := s.behind(t, front)
				served.Go(func() {
					if err := locker.Do(t.Context(), "x", func(context.Context) error { return nil }); err != nil {
						t.Errorf("phase %v: a waiter got %v", phase, err)
					}
				})
				time.Sleep(ttl)
				slow.Store(true)
				time.Sleep(ttl)
			}
			time.Sleep(time.Minute)
			if err := held.Unlock(t.Context()); err != nil {
				t.Errorf("phase %v: %v", phase, err)
			}
			served.Wait()
		})
	}
}

func TestWaitersDoNotCostTheHoldWhereEveryRequestIsSlow(t *testing.T) {
	for delay := 1100 * time.Millisecond; delay < ttl/3; delay += 530 * time.Millisecond {
		bubble(t, func(t *testing.T, s *shelf) {
			var slow atomic.Bool
			front := func(ctx context.Context, _ bool, request func() error) error {
				if slow.Load() {
					return after(ctx, delay, request)
				}
				return request()
			}
			own := s.behind(t, front)
			held := locktest.Lock(t, own, "x")
			slow.Store(true)
			time.Sleep(ttl)
			var waiters sync.WaitGroup
			for _, locker := range []*baton.Locker{own, s.behind(t, front), s.behind(t, front)} {
				waiters.Go(func() {
					if err := locker.Do(t.Context(), "x", func(context.Context) error { return nil }); err != nil {
						t.Errorf("%v: a waiter got %v", delay, err)
					}
				})
				time.Sleep(time.Minute)
			}
			slow.Store(false)
			if err := held.Unlock(t.Context()); err != nil {
				t.Errorf("%v: %v", delay, err)
			}
			waiters.Wait()
		})
	}
}

func TestOneSlowWriteDoesNotCostAWaiterItsPlace(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		holder, _ := s.client(t, cas.Config{})
		locktest.Lock(t, holder, "x")
		var hiccup atomic.Bool
		locktest.QueueUp(t, s.behind(t, func(ctx context.Context, write bool, request func() error) error {
			if write && hiccup.Swap(false) {
				defer time.Sleep(2 * time.Second)
			}
			return request()
		}), "x")
		before, err := holder.List(t.Context(), "x")
		locktest.Must(t, err)
		hiccup.Store(true)
		time.Sleep(3 * ttl)
		if now, err := holder.List(t.Context(), "x"); err != nil || len(now) != 2 || now[1].Token != before[1].Token {
			t.Errorf("the queue was %+v, and is %+v, %v", before, now, err)
		}
	})
}

func TestThousandsOfOtherNamesDoNotCostAHold(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		server := make(chan struct{}, 8) // it serves 160 requests a second, in order
		var flying, most atomic.Int64
		locker := s.behind(t, func(ctx context.Context, _ bool, request func() error) error {
			defer flying.Add(-1)
			most.Store(max(most.Load(), flying.Add(1)))
			select {
			case server <- struct{}{}:
				defer func() { <-server }()
				return after(ctx, 50*time.Millisecond, request)
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		held := locktest.Lock(t, locker, "x")
		var crowd sync.WaitGroup
		var failed atomic.Int64
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second) // 9,000 requests take 57 s
		defer cancel()
		for i := range 3000 {
			crowd.Go(func() {
				if locker.Do(ctx, fmt.Sprint(i), func(context.Context) error { return nil }) != nil {
					failed.Add(1)
				}
			})
		}
		if crowd.Wait(); held.Err() != nil || failed.Load() > 0 || most.Load() > 48 {
			t.Errorf("the hold says %v, %d others failed, and %d requests were in flight", held.Err(), failed.Load(), most.Load())
		}
	})
}

func TestTheWholeClientWaitsAsItIsToldButAHolderTriesInTime(t *testing.T) {
	for refusing, most := range map[time.Duration]int64{time.Second: 5, 8 * time.Second: 1} {
		bubble(t, func(t *testing.T, s *shelf) {
			other, _ := s.client(t, cas.Config{})
			var until atomic.Pointer[time.Time]
			var refused atomic.Int64
			until.Store(new(time.Time))
			locker := s.behind(t, func(_ context.Context, _ bool, request func() error) error {
				if time.Now().Before(*until.Load()) {
					refused.Add(1)
					return &driver.NotNow{After: 8 * time.Second, Err: errors.New("slow down")}
				}
				return request()
			})
			var held *baton.Lock
			if most > 1 {
				held = locktest.Lock(t, locker, "own")
			}
			var ahead []*baton.Lock
			var waiters []*locktest.Waiter
			for i := range 20 {
				ahead = append(ahead, locktest.Lock(t, other, fmt.Sprint(i)))
				waiters = append(waiters, locktest.QueueUp(t, locker, fmt.Sprint(i)))
			}
			time.Sleep(3 * time.Second)
			until.Store(new(time.Now().Add(refusing)))
			if time.Sleep(9 * time.Second); refused.Load() > most {
				t.Errorf("%d requests were refused in %v", refused.Load(), refusing)
			}
			if held != nil {
				locktest.Unlock(t, held)
			}
			for i, waiter := range waiters {
				locktest.Unlock(t, ahead[i])
				waiter.Await(t)
			}
		})
	}
}

func TestAReadAnswersNoCallThatBeganAfterIt(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		other, _ := s.client(t, cas.Config{})
		held := locktest.Lock(t, other, "x")
		locker := s.behind(t, func(_ context.Context, _ bool, request func() error) error {
			defer time.Sleep(300 * time.Millisecond)
			return request()
		})
		early := make(chan error)
		go func() {
			_, err := locker.TryLock(t.Context(), "x")
			early <- err
		}()
		time.Sleep(100 * time.Millisecond)
		locktest.Unlock(t, held)
		_, err := locker.TryLock(t.Context(), "x")
		if first := <-early; err != nil && first != nil {
			t.Errorf("the name is free, but the tries gave %v and %v", first, err)
		}
	})
}

func TestAWriteThatLostOnlyToItsOwnCopyHasSucceeded(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		var between atomic.Pointer[func()]
		locker := s.behind(t, func(_ context.Context, write bool, request func() error) error {
			if write && request() == nil {
				if f := between.Swap(nil); f != nil {
					(*f)()
				}
			}
			return request()
		})
		ctx := locktest.Context(t)
		held := locktest.Lock(t, locker, "x")
		time.Sleep(3 * ttl)
		locktest.Unlock(t, held)

		other, _ := s.client(t, cas.Config{})
		held = locktest.Lock(t, locker, "x")
		between.Store(new(func() { locktest.Unlock(t, locktest.Lock(t, other, "x")) }))
		locktest.Unlock(t, held)

		held = locktest.Lock(t, locker, "x")
		_, err := other.Evict(ctx, "x", 0)
		if locktest.Must(t, err); !errors.Is(held.Unlock(ctx), baton.ErrLost) {
			t.Error("the release of an evicted claim reports no loss")
		}

		if found, err := locker.Driver().(driver.Swapper).SwapResponse(ctx, "k", nil, []byte("mark"), time.Hour); found != nil || err != nil {
			t.Errorf("a swap found %q, %v", found, err)
		}
	})
}
