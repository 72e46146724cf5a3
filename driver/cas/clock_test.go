package cas_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/testing/locktest"
)

const skew = 12 * time.Second

// A proxiedPath dates the answers by a clock of its own.
type proxiedPath struct {
	*path
	ahead func() time.Duration
}

func (p proxiedPath) Load(ctx context.Context, key string) (cas.Record, cas.Clock, error) {
	r, now, err := p.path.Load(ctx, key)
	now.Time = now.Time.Add(p.ahead())
	return r, now, err
}

func (p proxiedPath) Swap(ctx context.Context, w cas.Write) (string, cas.Clock, error) {
	version, now, err := p.path.Swap(ctx, w)
	now.Time = now.Time.Add(p.ahead())
	return version, now, err
}

func (p proxiedPath) List(ctx context.Context, prefix string) ([]cas.Record, cas.Clock, error) {
	records, now, err := p.path.List(ctx, prefix)
	now.Time = now.Time.Add(p.ahead())
	return records, now, err
}

func (s *shelf) proxied(t *testing.T, ahead func() time.Duration) (*baton.Locker, *path) {
	p := &path{shelf: s}
	locker, err := baton.New(cas.New(proxiedPath{p, ahead}, cas.Config{CheckClock: true}))
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker, p
}

func always(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

// forEachPair runs a test for each way in which two clients' proxies can be wrong.
func forEachPair(t *testing.T, test func(t *testing.T, s *shelf, first, second func() time.Duration)) {
	proxies := map[string]func() time.Duration{
		"Right": always(0), "Ahead": always(skew), "Behind": always(-skew),
		"Erratic": func() time.Duration { return (rand.N[time.Duration](3) - 1) * skew },
	}
	for a, first := range proxies {
		for b, second := range proxies {
			t.Run(a+"And"+b, func(t *testing.T) { bubble(t, func(t *testing.T, s *shelf) { test(t, s, first, second) }) })
		}
	}
}

func TestAProxysClockEndsNoLease(t *testing.T) {
	forEachPair(t, func(t *testing.T, s *shelf, first, second func() time.Duration) {
		holder, _ := s.proxied(t, first)
		held := locktest.Lock(t, holder, "x")
		old, _ := s.proxied(t, second)
		for range 15 { // for longer than a check of the clock lasts
			fresh, _ := s.proxied(t, second)
			locktest.Unlock(t, locktest.Lock(t, fresh, "sweeps"))
			fresh, _ = s.proxied(t, second)
			for _, rival := range []*baton.Locker{fresh, old} {
				if _, err := rival.TryLock(t.Context(), "x"); !errors.Is(err, baton.ErrBusy) || held.Err() != nil {
					t.Fatalf("beside a hold that says %v, a try gave %v", held.Err(), err)
				}
			}
			time.Sleep(47 * time.Second)
		}
		locktest.Must(t, holder.Close())
		died := time.Now()
		if locktest.Lock(t, old, "x"); time.Since(died) < ttl*2/3 || time.Since(died) > ttl+2*skew+4*time.Second {
			t.Errorf("granted %v after the holder died", time.Since(died))
		}
	})
}

func TestAProxysClockShortensNoBreak(t *testing.T) {
	forEachPair(t, func(t *testing.T, s *shelf, first, second func() time.Duration) {
		dead, _ := s.proxied(t, always(0))
		locktest.Lock(t, dead, "x", baton.TTL(time.Hour))
		locktest.Must(t, dead.Close())
		began, done := time.Now(), make(chan time.Duration)
		for _, proxy := range []func() time.Duration{first, second} {
			breaker, _ := s.proxied(t, proxy)
			go func() {
				if err := breaker.Break(t.Context(), "x"); err != nil {
					t.Error(err)
				}
				done <- time.Since(began)
			}()
			time.Sleep(time.Second)
		}
		for range 2 {
			if took := <-done; took < wait || took > wait+2*skew+4*time.Second {
				t.Errorf("Break took %v", took)
			}
		}
	})
}

// A released client goes by its proxy's clock alone.
func TestALeaseByTheProxysClockIsNotEndedByTheStores(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		released, err := baton.New(cas.New(proxiedPath{&path{shelf: s}, always(-skew)}, cas.Config{}))
		locktest.Must(t, err)
		defer func() { _ = released.Close() }()
		held := locktest.Lock(t, released, "x")
		rival, _ := s.proxied(t, always(-skew))
		if _, err := rival.Lock(t.Context(), "x", baton.Wait(time.Minute)); !errors.Is(err, baton.ErrBusy) {
			t.Errorf("beside a hold that says %v, a wait gave %v", held.Err(), err)
		}
	})
}

func TestWhatCheckingARightClockCosts(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		cost := func(p *path) string { return fmt.Sprint(p.loads.Swap(0), " loads, ", p.swaps.Swap(0), " swaps") }
		locker, p := s.proxied(t, always(0))
		for i, want := range []string{"2 loads, 2 swaps", "1 loads, 2 swaps"} {
			locktest.Unlock(t, locktest.Lock(t, locker, fmt.Sprint(i)))
			if got := cost(p); got != want {
				t.Errorf("lock %d took %s, want %s", i, got, want)
			}
		}
		locktest.Lock(t, locker, "0", baton.TTL(24*time.Hour))
		cost(p)
		if time.Sleep(65 * time.Minute); p.swaps.Load() != 6 {
			t.Errorf("holding for an hour took %s", cost(p))
		}
	})
}

func TestAClientThatMayNotWriteStillLists(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		dead, _ := s.proxied(t, always(0))
		locktest.Lock(t, dead, "x")
		locktest.Must(t, dead.Close())
		time.Sleep(2 * ttl)
		reader, p := s.proxied(t, always(0))
		p.disturb(func(func() error) error { return driver.ErrRefused })
		for range 3 {
			if claims, err := reader.List(t.Context(), ""); err != nil || len(claims) > 0 || p.swaps.Load() != 1 {
				t.Errorf("%+v, %v, after %d writes", claims, err, p.swaps.Load())
			}
		}
	})
}
