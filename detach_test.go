package baton_test

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/store/memstore"
)

func (f *fixture) detach(lock *baton.Lock) string {
	f.Helper()
	handle, err := lock.Detach(f.ctx)
	f.ok(err)
	return handle
}

func (f *fixture) attach(l *baton.Locker, handle string) *baton.Lock {
	f.Helper()
	lock, err := l.Attach(f.ctx, handle)
	f.ok(err)
	return lock
}

func TestAHoldPassesOnWithItsTokenAndLease(t *testing.T) {
	run(t, func(f *fixture) {
		const name = "a name's \"text\"\x00 $(x)"
		first := f.hold(f.locker, name, baton.TTL(time.Minute), baton.Limit(2))
		time.Sleep(15 * time.Second)
		handle := f.detach(first)
		if !regexp.MustCompile(`^baton1_[\w-]+$`).MatchString(handle) || first.Context().Err() == nil || first.Err() == nil {
			f.Fatalf("handle %q, and the first Lock says %v", handle, first.Err())
		}
		f.ok(first.Unlock(f.ctx))
		f.ok(f.locker.Close())
		time.Sleep(time.Minute - time.Second)

		second := f.attach(f.rival, " "+handle+"\r\n")
		time.Sleep(time.Hour)
		if f.ok(second.Err()); second.Token() != first.Token() || second.Exclusive() || baton.Held(second.Context(), name) != second {
			f.Fatalf("token %d, want %d and a counted hold", second.Token(), first.Token())
		}
		f.detach(second)
		f.ok(f.attach(f.rival, handle).Unlock(f.ctx))
		_, err := f.rival.Attach(f.ctx, handle)
		f.is(err, baton.ErrLost)
		f.queued(0)
	})
}

func TestAttachNeverTakesANewLock(t *testing.T) {
	run(t, func(f *fixture) {
		handle := f.detach(f.hold(f.locker, "x"))
		_, err := f.open(memstore.New()).Attach(f.ctx, handle)
		f.is(err, baton.ErrLost)
		next := f.hold(f.rival, "x")
		f.at(ttl)
		_, err = f.locker.Attach(f.ctx, handle)
		f.is(err, baton.ErrLost)
		f.ok(next.Unlock(f.ctx))
		f.queued(0)
	})
}

func TestMinHoldAndMaxHoldCountFromTheFirstGrant(t *testing.T) {
	run(t, func(f *fixture) {
		least := f.detach(f.hold(f.locker, "least", baton.MinHold(time.Minute)))
		most := f.detach(f.hold(f.locker, "most", baton.MaxHold(7*time.Second)))
		time.Sleep(5 * time.Second)
		f.ok(f.attach(f.rival, least).Unlock(f.ctx))
		<-f.attach(f.rival, most).Context().Done()
		f.at(7 * time.Second)
		_, err := f.rival.Attach(f.ctx, most)
		f.is(err, baton.ErrLost)
		f.hold(f.locker, "least")
		f.at(time.Minute)
	})
}

func TestABadHandleIsRefusedWithoutARequest(t *testing.T) {
	run(t, func(f *fixture) {
		handle := f.detach(f.hold(f.rival, "x"))
		bad := map[string]string{
			"": "empty", " \n": "empty", "x": "not a whole handle", strings.Repeat(handle, 1000): "not a whole handle",
			"baton2" + handle[6:]: "later version",
		}
		for i := len("baton1_"); i < len(handle); i++ {
			other := map[bool]string{false: "A", true: "B"}[handle[i] == 'A']
			bad[handle[:i]], bad[handle[:i]+other+handle[i+1:]] = "cut off", "damaged"
		}
		for text, cause := range bad {
			_, err := f.locker.Attach(f.ctx, text)
			if f.is(err, baton.ErrInvalid); !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), handle[7:20]) {
				f.Errorf("%.40q gave %v", text, err)
			}
		}
		if f.link.count("Renew") > 0 {
			f.Error("the store was asked")
		}
	})
}

func TestDetachAndAttachOutlastAShortOutage(t *testing.T) {
	run(t, func(f *fixture) {
		lock := f.hold(f.locker, "x")
		f.store.SetOutage(true)
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		_, err := lock.Detach(ctx)
		f.is(err, context.DeadlineExceeded, baton.ErrUnavailable)
		f.store.SetOutage(false)
		time.Sleep(3 * ttl)
		f.ok(lock.Err()) // it is renewed again

		f.link.on("Renew", func(ctx context.Context, n int, send func() error) error {
			if n%3 != 0 {
				return loseReply(ctx, n, send)
			}
			return send()
		})
		handle := f.detach(f.attach(f.locker, f.detach(lock)))
		f.store.SetOutage(true)
		_, err = f.locker.Attach(f.ctx, handle)
		f.is(err, baton.ErrUnavailable)
	})
}

type withoutHandles struct{ driver.Driver }

func (withoutHandles) Features() driver.Features { return driver.Features{} }

func TestWhatCannotBeDetached(t *testing.T) {
	run(t, func(f *fixture) {
		refused := func(lock *baton.Lock, want error) {
			f.Helper()
			_, err := lock.Detach(f.ctx)
			f.is(err, want)
		}
		outer := f.hold(f.locker, "x")
		inner, err := f.locker.Lock(outer.Context(), "x")
		f.ok(err)
		refused(outer, baton.ErrInvalid)
		f.ok(inner.Unlock(f.ctx))
		refused(inner, baton.ErrInvalid)
		f.ok(f.rival.Break(f.ctx, "x"))
		refused(outer, baton.ErrLost)
		f.is(outer.Err(), baton.ErrLost)

		plain := f.open(withoutHandles{f.store})
		refused(f.hold(plain, "y"), errors.ErrUnsupported)
		_, err = plain.Attach(f.ctx, f.detach(f.hold(f.locker, "z")))
		f.is(err, errors.ErrUnsupported)
	})
}
