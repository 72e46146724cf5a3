package baton_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

var errThrottled = errors.New("slow down")

// throttled turns requests away for d from the first one, and says how long is left.
func throttled(d time.Duration) fault {
	var end atomic.Pointer[time.Time]
	return func(_ context.Context, _ int, send func() error) error {
		end.CompareAndSwap(nil, new(time.Now().Add(d)))
		if left := time.Until(*end.Load()); left > 0 {
			return &driver.NotNow{After: left, Err: errThrottled}
		}
		return send()
	}
}

func (f *fixture) sent(call string, want int) {
	f.Helper()
	if got := f.link.count(call); got != want {
		f.Fatalf("%d calls of %s, want %d", got, call, want)
	}
}

// opened is the link that the scheme "link" opens.
var opened *link

func init() {
	driver.Register("link", func(ctx context.Context, _ *url.URL) (driver.Driver, error) {
		if err := opened.pass(ctx, "Open", func() error { return nil }); err != nil {
			return nil, err
		}
		return opened, nil
	})
}

func (f *fixture) openThrough(ctx context.Context, fault fault, opts ...baton.Option) error {
	opened = f.link
	f.link.on("Open", fault)
	l, err := baton.Open(ctx, "link://", opts...)
	if err == nil {
		f.ok(l.Close())
	}
	return err
}

func TestOpenWaitsAsTheStoreAsksAndSaysWhyOnce(t *testing.T) {
	run(t, func(f *fixture) {
		var log bytes.Buffer
		f.ok(f.openThrough(f.ctx, func(_ context.Context, n int, _ func() error) error {
			if n <= 3 {
				return &driver.NotNow{After: 8 * time.Second, Err: errThrottled}
			}
			return nil
		}, baton.Logger(slog.New(slog.NewTextHandler(&log, nil)))))
		if f.at(24 * time.Second); strings.Count(log.String(), errThrottled.Error()) != 1 {
			f.Errorf("the log is %s", &log)
		}
	})
}

func TestOpenGivesUp(t *testing.T) {
	refuse := func(context.Context, int, func() error) error { return driver.ErrRefused }
	full := func(context.Context, int, func() error) error { return &driver.NotNow{Err: errThrottled} }
	for name, c := range map[string]struct {
		fault       fault
		want        []error
		least, most time.Duration
	}{
		"at once on a wrong password":          {refuse, []error{baton.ErrRefused}, 0, 0},
		"at once on a store that is down":      {reset, []error{baton.ErrUnavailable}, 0, 0},
		"after ten seconds of silence":         {swallow, []error{baton.ErrUnavailable}, 10 * time.Second, 10 * time.Second},
		"at once if the pause is too long":     {throttled(time.Hour), []error{baton.ErrUnavailable, errThrottled}, 0, 0},
		"at its deadline if the store is full": {full, []error{baton.ErrUnavailable, errThrottled}, 59 * time.Second, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
				defer cancel()
				f.is(f.openThrough(ctx, c.fault), c.want...)
				f.between(c.least, c.most)
			})
		})
	}
}

func TestEveryCallWaitsAsTheStoreAsks(t *testing.T) {
	const pause = 3 * time.Second
	for name, c := range map[string]struct {
		request string
		call    func(*fixture, *baton.Lock) error
	}{
		"List":    {"List", func(f *fixture, _ *baton.Lock) error { _, err := f.locker.List(f.ctx, ""); return err }},
		"Holders": {"List", func(f *fixture, _ *baton.Lock) error { _, err := f.locker.Holders(f.ctx, "a"); return err }},
		"Watch": {"List", func(f *fixture, _ *baton.Lock) (err error) {
			for _, err = range f.locker.Watch(f.ctx, "a") {
				break
			}
			return err
		}},
		"the look of Evict":    {"List", func(f *fixture, _ *baton.Lock) error { _, err := f.locker.Evict(f.ctx, "a", 0); return err }},
		"the removal of Evict": {"Release", func(f *fixture, _ *baton.Lock) error { _, err := f.locker.Evict(f.ctx, "a", 0); return err }},
		"Detach":               {"Renew", func(f *fixture, lock *baton.Lock) error { _, err := lock.Detach(f.ctx); return err }},
		"Attach": {"Renew", func(f *fixture, _ *baton.Lock) error {
			_, err := f.locker.Attach(f.ctx, f.detach(f.hold(f.rival, "b")))
			return err
		}},
		"Unlock": {"Release", func(f *fixture, lock *baton.Lock) error {
			err := lock.Unlock(f.ctx)
			f.at(0)
			f.hold(f.rival, "a")
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				lock := f.hold(f.locker, "a")
				f.link.on(c.request, throttled(pause))
				f.ok(c.call(f, lock))
				f.at(pause)
				f.sent(c.request, 2)
			})
		})
	}
}

func TestAHolderWaitsAsTheStoreAsks(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Renew", throttled(3*time.Second))
		lock := f.hold(f.locker, "a")
		time.Sleep(ttl - time.Second)
		f.ok(lock.Err())
		f.sent("Renew", 2)
	})
}

func TestAThrottledHolderHearsOfABreakInTime(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Renew", once(throttled(time.Minute)))
		lock := f.hold(f.locker, "a", baton.TTL(time.Hour))
		f.evict("a")
		<-lock.Context().Done()
		f.between(0, 7500*time.Millisecond)
	})
}

func TestAHolderTriesAgainBeforeItsLeaseEnds(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.on("Renew", once(throttled(time.Hour)))
		lock := f.hold(f.locker, "a")
		time.Sleep(6 * time.Second)
		f.sent("Renew", 1)
		time.Sleep(ttl)
		f.ok(lock.Err())
	})
}
