package password

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
)

func TestConnectionsShareARunUntilItIsOldOrRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		s := NewSource(func() (string, error) {
			time.Sleep(patience / 2)
			runs++
			return strconv.Itoa(runs), nil
		})
		expect := func(get func(context.Context) (string, error), want string) {
			t.Helper()
			if got, err := get(t.Context()); got != want || err != nil {
				t.Errorf("got %q, %v; want the password of run %s", got, err, want)
			}
		}
		hasty, cancel := context.WithTimeout(t.Context(), patience/4)
		defer cancel()
		if _, err := s.Fresh(hasty); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that left got %v", err)
		}
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { expect(s.Fresh, "1") })
		}
		wg.Wait()
		time.Sleep(fresh)
		expect(s.Recent, "1")
		expect(s.Fresh, "2")
		s.Rejected()
		expect(s.Recent, "2")
		time.Sleep(fresh)
		expect(s.Recent, "3")
		time.Sleep(reusable)
		expect(s.Recent, "4")
	})
}

func TestAFailingCommandIsRunOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		s := NewSource(func() (string, error) { runs++; return "", errors.New("failed") })
		for range 30 {
			if _, err := s.Recent(t.Context()); !errors.As(err, new(*driver.NotNow)) {
				t.Fatalf("got %v, want an error that is waited out", err)
			}
			time.Sleep(100 * time.Millisecond)
		}
		if runs != 3 {
			t.Errorf("%d runs in 3 s", runs)
		}
	})
}

func TestTheLastPasswordServesWhileTheCommandFailsOrHangs(t *testing.T) {
	for _, takes := range []time.Duration{0, programTimeout} {
		synctest.Test(t, func(t *testing.T) {
			runs := 0
			s := NewSource(func() (string, error) {
				if runs++; runs == 1 {
					return "first", nil
				}
				time.Sleep(takes)
				return "", errors.New("failed")
			})
			for range 2 {
				asked := time.Now()
				if got, err := s.Fresh(t.Context()); got != "first" || time.Since(asked) > patience {
					t.Errorf("got %q and %v after %v", got, err, time.Since(asked))
				}
				time.Sleep(time.Minute)
			}
			s.Rejected()
			if got, err := s.Fresh(t.Context()); err == nil {
				t.Errorf("got %q, which was rejected", got)
			}
		})
	}
}
