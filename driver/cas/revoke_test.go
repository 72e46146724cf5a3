package cas_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/testing/locktest"
)

const wait = 10 * time.Second // of a Break

// dropNewFields does to the records what a write by a released client does.
func (s *shelf) dropNewFields() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, r := range s.records {
		r.Body = bytes.ReplaceAll(r.Body, []byte(`,"x":true`), nil)
		s.records[key] = r
	}
}

func TestASecondRevocationNeitherRemovesNorWrites(t *testing.T) {
	for phase := time.Duration(0); phase < time.Second; phase += 70 * time.Millisecond {
		for _, mixed := range []bool{false, true} {
			bubble(t, func(t *testing.T, s *shelf) {
				holder, _ := s.client(t, cas.Config{})
				c := claimOf("a")
				_, err := holder.Driver().Enqueue(t.Context(), c)
				locktest.Must(t, err)
				time.Sleep(phase)
				r := driver.Release{Name: c.Name, ID: c.ID, After: wait, Revoke: true, Strict: true}
				first, _ := s.client(t, cas.Config{})
				second, p := s.client(t, cas.Config{})
				for range 20 { // it comes to know the clock better than the first
					_, err := second.List(t.Context(), "")
					locktest.Must(t, err)
					time.Sleep(1050 * time.Millisecond)
				}
				began := time.Now()
				locktest.Must(t, first.Driver().Release(t.Context(), r))
				if mixed {
					s.dropNewFields()
				}
				for ; time.Since(began) < wait; time.Sleep(100 * time.Millisecond) {
					locktest.Must(t, second.Driver().Release(t.Context(), r))
				}
				if n := p.swaps.Load(); n > 0 {
					t.Errorf("%d writes", n)
				}
				if time.Sleep(2 * time.Second); !errors.Is(second.Driver().Release(t.Context(), r), driver.ErrGone) {
					t.Error("the claim stays")
				}
			})
		}
	}
}

func TestARevocationThatIsDelayedLeavesTheHolderItsTime(t *testing.T) {
	for delayed := range int64(2) {
		bubble(t, func(t *testing.T, s *shelf) {
			holder, _ := s.client(t, cas.Config{})
			held := locktest.Lock(t, holder, "x", baton.TTL(time.Hour))
			time.Sleep(ttl)
			breaker, p := s.client(t, cas.Config{})
			landed := make(chan struct{})
			p.disturb(func(write func() error) error {
				if p.swaps.Load() <= delayed {
					return write()
				}
				time.AfterFunc(3*wait, func() { _ = write(); close(landed) })
				return errLost
			})
			if err := breaker.Break(t.Context(), "x"); !errors.Is(err, baton.ErrUnavailable) {
				t.Fatal(err)
			}
			<-landed
			rival, _ := s.client(t, cas.Config{})
			if _, err := rival.TryLock(t.Context(), "x"); !errors.Is(err, baton.ErrBusy) {
				t.Errorf("beside a hold that says %v, a try gave %v", held.Err(), err)
			}
			if time.Sleep(wait / 2); !errors.Is(held.Err(), baton.ErrLost) {
				t.Errorf("the hold says %v", held.Err())
			}
		})
	}
}

func TestAHolderWithALongLeaseHearsOfABreakByReading(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		holder, _ := s.client(t, cas.Config{})
		held := locktest.Lock(t, holder, "x", baton.TTL(time.Hour), baton.MinHold(2*time.Hour))
		context.AfterFunc(held.Context(), func() { _ = held.Unlock(t.Context()) })
		time.Sleep(time.Minute)
		breaker, _ := s.client(t, cas.Config{})
		began := time.Now()
		locktest.Must(t, breaker.Break(t.Context(), "x"))
		if took := time.Since(began); took > wait/2 || !errors.Is(held.Err(), baton.ErrLost) {
			t.Errorf("after %v, the hold says %v", took, held.Err())
		}
		locktest.Lock(t, breaker, "x", baton.Wait(0))
	})
}

func TestDetachLeavesAWholeLease(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		locker, _ := s.client(t, cas.Config{})
		held := locktest.Lock(t, locker, "x", baton.TTL(time.Hour))
		time.Sleep(15 * time.Minute)
		began := time.Now()
		_, err := held.Detach(t.Context())
		locktest.Must(t, err)
		if end, err := s.leaseEnd(held.Token()); err != nil || end.Sub(began) < time.Hour {
			t.Errorf("%v is left: %v", end.Sub(began), err)
		}
	})
}
