package singlekey_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/testing/redisserver"
)

const counterKey = "baton:recipe:{all}:token"

func TestIdleNamesLeaveOnlyOneCounter(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		for i := range 200 {
			c := newClaim(strconv.Itoa(i))
			f.enqueue(c, driver.Holding)
			f.release(c)
		}
		if keys := slices.DeleteFunc(f.redis.Keys(t.Context(), "*").Val(), redisserver.IsPrimaryRecord); len(keys) != 1 || keys[0] != counterKey {
			t.Errorf("left: %q", keys)
		}
	})
}

func TestTokensRiseWhenTheCounterIsLostOrAheadOfTheClock(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		first := f.enqueue(newClaim("job"), driver.Holding).Token
		f.store.Nodes[0].Restart(t)
		lock, err := f.locker.Lock(t.Context(), "job")
		if f.must(err); lock.Token() <= first {
			t.Errorf("token %d came after %d", lock.Token(), first)
		}
		ahead := time.Now().Add(time.Hour).UnixMicro()
		f.do("SET", counterKey, ahead)
		if got := f.enqueue(newClaim("other"), driver.Holding).Token; got != ahead+1 {
			t.Errorf("token %d came after %d", got, ahead)
		}
	})
}

func TestRestartGraceIsReportedAndHoldsAreRenewed(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		held := newClaim("held")
		f.enqueue(held, driver.Holding)
		f.driver = newDriver(connect(t, redisserver.WithDefaults(f.store).URL()+"?restart_grace=1h"), layout)
		f.renew(held, driver.Holding)
		if st, err := f.driver.Enqueue(t.Context(), newClaim("job")); err != nil || !strings.Contains(fmt.Sprint(st.Grace), "restart_grace") {
			t.Errorf("Enqueue = %v, %v", st.State, err)
		}
	})
}

func TestUnsupportedRequestsChangeNothing(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		for _, mode := range []baton.Option{baton.Shared(), baton.Limit(2)} {
			if _, err := f.locker.Lock(t.Context(), "job", mode); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("got %v", err)
			}
		}
		_, err := f.locker.Lock(t.Context(), counterKey)
		if !errors.Is(err, driver.ErrInvalid) || !errors.Is(f.locker.Break(t.Context(), counterKey), driver.ErrInvalid) {
			t.Errorf("a reserved name: %v", err)
		}
		if n := f.redis.DBSize(t.Context()).Val(); n != 0 {
			t.Errorf("%d keys were made", n)
		}
	})
}

func TestUnknownFormatVersionIsRefused(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		f.enqueue(newClaim("job"), driver.Holding)
		key := "job"
		if layout == singlekey.Timestamp {
			key = "baton:recipe:{all}:claim:job"
		}
		f.do("SETRANGE", key, len("baton/"), "2")
		_, err := f.locker.Lock(t.Context(), "job")
		for _, err := range []error{err, f.locker.Break(t.Context(), "job")} {
			if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "version 2") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAnyNameIsItsOwnKeyOnACluster(t *testing.T) {
	t.Parallel()
	store := redisserver.Cluster(t)
	conn := connect(t, store.URL())
	for _, layout := range layouts {
		f := &fixture{t: t, driver: newDriver(conn, layout)}
		for _, name := range []string{"a", "}", "{", "{}", "{x}", "{}{x}", "}{x}", "a{x}b", "{{x}}", "订单", "\x00"} {
			c := newClaim(name)
			f.enqueue(c, driver.Holding)
			if n, err := conn.Client.Exists(t.Context(), name).Result(); n != 1 {
				t.Errorf("no key %q: %v", name, err)
			}
			f.release(c)
		}
	}
	if size := redisserver.WithLayout(store, "plain").Size(t); size != 0 {
		t.Errorf("%d keys are left", size)
	}
}
