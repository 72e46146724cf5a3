package once_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/memstore"
)

type work = func(context.Context) ([]byte, error)

// A consumer is a Guard on a store in memory.
type consumer struct {
	*once.Guard
	t      *testing.T
	locker *baton.Locker
	runs   atomic.Int32
}

func newConsumer(t *testing.T, store driver.Driver, opts ...once.Option) *consumer {
	t.Helper()
	c := &consumer{t: t}
	var err error
	if c.locker, err = baton.New(store); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.locker.Close() })
	if c.Guard, err = once.New(c.locker, opts...); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *consumer) count(context.Context) ([]byte, error) {
	return fmt.Append(nil, "run ", c.runs.Add(1)), nil
}

// want delivers key with an empty payload.
func (c *consumer) want(key string, fn work, result string, replayed bool, target error) {
	c.t.Helper()
	got, again, err := c.Do(c.t.Context(), key, nil, fn)
	if string(got) != result || again != replayed || !errors.Is(err, target) {
		c.t.Errorf("got %.40q, %v, %v; want %.40q, %v, %v", got, again, err, result, replayed, target)
	}
}

func returns(result string, err error) work {
	return func(context.Context) ([]byte, error) { return []byte(result), err }
}

func TestResultIsReplayedUntilItExpires(t *testing.T) {
	for keep, opt := range map[time.Duration]once.Option{24 * time.Hour: nil, time.Minute: once.Keep(time.Minute)} {
		synctest.Test(t, func(t *testing.T) {
			c := newConsumer(t, memstore.New(), opt)
			c.want("a", c.count, "run 1", false, nil)
			c.want("A", c.count, "run 2", false, nil)
			time.Sleep(keep - time.Millisecond)
			c.want("a", c.count, "run 1", true, nil)
			time.Sleep(time.Millisecond)
			c.want("a", c.count, "run 3", false, nil)
		})
	}
}

func TestEmptyResultIsAResult(t *testing.T) {
	c := newConsumer(t, memstore.New())
	c.want("k", func(context.Context) ([]byte, error) { return nil, nil }, "", false, nil)
	c.want("k", c.count, "", true, nil)
}

func TestErrorAndPanicStoreNothing(t *testing.T) {
	c := newConsumer(t, memstore.New())
	if _, _, err := c.Do(t.Context(), "k", nil, returns("half", baton.ErrBusy)); !errors.Is(err, baton.ErrBusy) || errors.Is(err, once.ErrInFlight) {
		t.Errorf("the function's own error became %v", err)
	}
	func() {
		defer func() {
			if v := recover(); v != "boom" {
				t.Errorf("recovered %v", v)
			}
		}()
		c.want("k", func(context.Context) ([]byte, error) { panic("boom") }, "", false, nil)
	}()
	c.want("k", c.count, "run 1", false, nil)
}

func TestOtherPayloadIsAMismatch(t *testing.T) {
	c := newConsumer(t, memstore.New())
	c.want("k", c.count, "run 1", false, nil)
	if result, replayed, err := c.Do(t.Context(), "k", []byte{0}, c.count); result != nil || replayed || !errors.Is(err, once.ErrMismatch) {
		t.Errorf("got %q, %v, %v", result, replayed, err)
	}
}

func TestDuplicateOfARunIsInFlight(t *testing.T) {
	c := newConsumer(t, memstore.New())
	c.want("k", func(ctx context.Context) ([]byte, error) {
		c.want("k", c.count, "", false, once.ErrInFlight)
		_, _, nested := c.Do(ctx, "k", nil, c.count)
		if forget := c.Forget(ctx, "k"); !errors.Is(nested, once.ErrInFlight) || !errors.Is(forget, once.ErrInFlight) {
			t.Errorf("with the run's own context, Do gave %v and Forget %v", nested, forget)
		}
		return c.count(ctx)
	}, "run 1", false, nil)
}

func TestWaitingDuplicatesShareOneRun(t *testing.T) {
	c := newConsumer(t, memstore.New(), once.Wait(time.Minute))
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			if result, _, err := c.Do(t.Context(), "k", nil, c.count); string(result) != "run 1" || err != nil {
				t.Errorf("got %q, %v", result, err)
			}
		})
	}
	wg.Wait()
}

func TestForgetLetsOneKeyRunAgain(t *testing.T) {
	c := newConsumer(t, memstore.New())
	c.want("a", c.count, "run 1", false, nil)
	c.want("b", c.count, "run 2", false, nil)
	for range 2 {
		if err := c.Forget(t.Context(), "a"); err != nil {
			t.Error(err)
		}
	}
	c.want("a", c.count, "run 3", false, nil)
	c.want("b", c.count, "run 2", true, nil)

	c = newConsumer(t, memstore.New(), once.Responses(struct{ driver.Responses }{memstore.New()}))
	if err := c.Forget(t.Context(), "a"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a store that cannot remove gave %v", err)
	}
}

func TestScopesShareNothing(t *testing.T) {
	store := memstore.New()
	a, ab := newConsumer(t, store, once.Scope("a")), newConsumer(t, store, once.Scope("ab"))
	a.want("bc", returns("1", nil), "1", false, nil)
	ab.want("bc", returns("2", nil), "2", false, nil)
	ab.want("c", returns("3", nil), "3", false, nil)
	newConsumer(t, store, once.Scope("a")).want("bc", a.count, "1", true, nil)
}

func TestTooLargeResultIsNotRunAgain(t *testing.T) {
	c, most := newConsumer(t, memstore.New()), strings.Repeat("x", 7<<20)
	c.want("fits", returns(most, nil), most, false, nil)
	c.want("fits", c.count, most, true, nil)
	c.want("k", returns(most+"x", nil), most+"x", false, once.ErrNotKept)
	c.want("k", c.count, "", true, once.ErrNotKept)
}

func TestResultIsStoredAfterACancellationOrALoss(t *testing.T) {
	store := memstore.New()
	c := newConsumer(t, store)
	ctx, cancel := context.WithCancel(t.Context())
	if _, _, err := c.Do(ctx, "cancelled", nil, func(ctx context.Context) ([]byte, error) {
		cancel()
		<-ctx.Done()
		return c.count(ctx)
	}); err != nil {
		t.Error(err)
	}
	c.want("cancelled", c.count, "run 1", true, nil)

	c.want("lost", func(ctx context.Context) ([]byte, error) {
		claims, err := c.locker.List(ctx, "once/")
		if err != nil {
			return nil, err
		}
		for _, claim := range claims {
			store.Lose(claim.Name)
		}
		<-ctx.Done()
		return c.count(ctx)
	}, "run 2", false, baton.ErrLost)
	c.want("lost", c.count, "run 2", true, nil)
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := memstore.New()
		c := newConsumer(t, memstore.New(), once.Responses(results))
		result, _, err := c.Do(t.Context(), "k", nil, func(ctx context.Context) ([]byte, error) {
			results.SetOutage(true)
			return c.count(ctx)
		})
		// ErrUnavailable would say that the function did not run.
		if string(result) != "run 1" || !errors.Is(err, once.ErrNotKept) || errors.Is(err, baton.ErrUnavailable) {
			t.Errorf("got %q, %v", result, err)
		}
		c.want("k", c.count, "", false, baton.ErrUnavailable)
	})
}

func TestBadInput(t *testing.T) {
	c := newConsumer(t, memstore.New())
	for _, key := range []string{"", strings.Repeat("k", 513)} {
		c.want(key, c.count, "", false, driver.ErrInvalid)
		if err := c.Forget(t.Context(), key); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("Forget: %v", err)
		}
	}
	c.want("k", nil, "", false, driver.ErrInvalid)
	c.want(strings.Repeat("\xff\x00", 256), c.count, "run 1", false, nil)

	for _, opt := range []once.Option{once.Keep(0), once.Wait(-1), once.Responses(nil)} {
		if _, err := once.New(c.locker, opt); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("a bad option gave %v", err)
		}
	}
	if _, err := once.New(nil); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("no locker gave %v", err)
	}
	bare := newConsumer(t, struct{ driver.Driver }{memstore.New()}, once.Responses(memstore.New()))
	if _, err := once.New(bare.locker); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a store without responses gave %v", err)
	}
}
