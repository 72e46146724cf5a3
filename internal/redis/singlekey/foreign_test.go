package singlekey_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/singlekey"
)

func TestKeyWithNoExpiryIsListedAndBroken(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		f.do("SETNX", "job", "1")
		if st := f.enqueue(newClaim("job"), driver.Busy); st.Recheck <= 0 {
			t.Errorf("Recheck = %v", st.Recheck)
		}
		want := baton.Claim{Name: "job", State: "holding", Mode: "exclusive"}
		if got := f.list("j"); len(got) != 1 || got[0] != want {
			t.Errorf("List = %+v", got)
		}
		f.must(f.locker.Break(t.Context(), "job"))
		f.lock("job")
	})
}

func TestForeignHoldShowsItsExpiryAndIsWaitedOut(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		hold := func(name string, d time.Duration) time.Time {
			end := time.Now().Add(d).Truncate(time.Millisecond)
			if layout == singlekey.Plain {
				f.do("SET", name, "1", "NX", "PX", d.Milliseconds())
			} else {
				f.do("SETNX", name, stamp(d))
			}
			return end
		}
		end := hold("long", time.Hour)
		if got := f.list("long"); len(got) != 1 || got[0].Expires.Sub(end).Abs() > time.Minute {
			t.Errorf("List = %+v, want an expiry at %v", got, end)
		}
		end = hold("short", 300*time.Millisecond)
		_, err := f.locker.Lock(t.Context(), "short", baton.Wait(time.Minute))
		if early := time.Until(end); err != nil || early > 0 {
			t.Errorf("Lock = %v, with %v of the foreign hold left", err, early)
		}
	})
}

func TestBreakSparesAForeignSuccessor(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		f.do("SET", "job", stamp(time.Hour))
		listed, err := f.driver.List(t.Context(), driver.Query{Prefix: "job", Exact: true})
		f.must(err)
		successor := stamp(2 * time.Hour)
		f.do("SET", "job", successor)
		f.release(driver.Claim{Name: "job", ID: listed[0].ID})
		if got := f.value("job"); got != successor {
			t.Errorf("the successor's value became %q", got)
		}
	})
}

func TestBreakingAllThatIsListedDestroysNoData(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		data := map[string]string{"visits": "1", "session": stamp(time.Hour), "page": strings.Repeat("x", 513)}
		for key, value := range data {
			f.do("SET", key, value)
		}
		f.lock("job")
		claims := f.list("")
		if len(claims) != 1 || claims[0].Name != "job" {
			t.Fatalf("List = %+v", claims)
		}
		f.must(f.locker.Break(t.Context(), "job"))
		if got := append(f.list("page"), f.list("baton")...); len(got) > 0 {
			t.Errorf("List shows data or baton's own keys: %+v", got)
		}
		if err := f.locker.Break(t.Context(), "page"); !errors.Is(err, driver.ErrRefused) {
			t.Errorf("Break of a long value: %v", err)
		}
		for key, value := range data {
			if got := f.value(key); got != value {
				t.Errorf("%s became %q", key, got)
			}
		}
	})
}

func TestKeyOfTheWrongTypeIsRefusedAndLeftAlone(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		c := newClaim("cart")
		f.enqueue(c, driver.Holding)
		f.do("DEL", "cart")
		f.do("HSET", "cart", "phone", "2")

		f.renew(c, driver.Gone)
		f.release(c)
		_, err := f.locker.Lock(t.Context(), "cart")
		for _, err := range []error{err, f.locker.Break(t.Context(), "cart")} {
			if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), `"cart" is a hash`) {
				t.Errorf("got %v", err)
			}
		}
		if got := f.list("cart"); len(got) > 0 {
			t.Errorf("List = %+v", got)
		}
		if f.redis.HGet(t.Context(), "cart", "phone").Val() != "2" || f.redis.TTL(t.Context(), "cart").Val() != -1 {
			t.Error("the hash was changed")
		}
	})
}

func TestHolderLeavesTheKeyToAForeignSuccessor(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		c := newClaim("job")
		f.enqueue(c, driver.Holding)
		f.do("DEL", "job")
		f.renew(c, driver.Gone)
		f.do("SETNX", "job", stamp(time.Hour))
		theirs := f.value("job")
		f.renew(c, driver.Gone)
		f.release(c)
		if got := f.value("job"); got != theirs {
			t.Errorf("the successor's value became %q", got)
		}
	})
}

func TestListSkipsKeysThatTheUserMayNotRead(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		f.do("SET", "secret", "1")
		f.do("ACL", "SETUSER", "app", "on", ">pw", "+@all", "~lock:*", "~baton:recipe:*")
		f.driver = newDriver(connect(t, "redis://app:pw@"+f.store.Addrs[0]+"?restart_grace=0"), layout)
		f.enqueue(newClaim("lock:a"), driver.Holding)
		if got, err := f.driver.List(t.Context(), driver.Query{}); err != nil || len(got) != 1 {
			t.Errorf("List = %+v, %v", got, err)
		}
	})
}

func TestAKeyThatTheUserMayNotTouchFailsNoOtherCall(t *testing.T) {
	f := start(t, singlekey.Plain)
	f.do("ACL", "SETUSER", "app", "on", ">pw", "+@all", "~lock:*", "~baton:recipe:*")
	d := newDriver(connect(t, "redis://app:pw@"+f.store.Addrs[0]+"?restart_grace=0"), singlekey.Plain)
	f.do("CLIENT", "PAUSE", "50") // so that the calls pile up into batches
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			if st, err := d.Enqueue(t.Context(), newClaim(fmt.Sprint("lock:", i))); err != nil || st.State != driver.Holding {
				t.Errorf("an allowed key: %v, %v", st.State, err)
			}
		})
		wg.Go(func() {
			if _, err := d.Enqueue(t.Context(), newClaim(fmt.Sprint("other:", i))); !errors.Is(err, driver.ErrRefused) {
				t.Errorf("a forbidden key: %v", err)
			}
		})
	}
	wg.Wait()
}

func TestEvictReportsAForeignClaimAndBreakAsksOnlyOnce(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Plain)
	f.do("SET", "job", "1")
	id := f.holderID("job")
	if removed, err := f.locker.Evict(t.Context(), "job", 0); err != nil || !removed {
		t.Errorf("Evict = %v, %v", removed, err)
	}
	// A repeat could hit a successor with the same value.
	f.do("SET", "job", "1")
	err := f.driver.Release(t.Context(), driver.Release{Name: "job", ID: id, After: time.Hour, Revoke: true, Strict: true})
	if !errors.Is(err, driver.ErrGone) || f.value("job") != "" {
		t.Errorf("Release = %v, and the key has %q", err, f.value("job"))
	}
}

func (f *fixture) holderID(name string) string {
	f.t.Helper()
	entries, err := f.driver.List(f.t.Context(), driver.Query{Prefix: name, Exact: true})
	f.must(err)
	return entries[0].ID
}
