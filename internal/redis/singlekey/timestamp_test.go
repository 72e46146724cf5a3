package singlekey_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/testing/redisserver"
)

func (f *fixture) expectStamp(name string, notBefore time.Time) {
	f.t.Helper()
	ms, err := strconv.ParseInt(f.value(name), 10, 64)
	if ttl := f.redis.TTL(f.t.Context(), name).Val(); err != nil || ttl != -1 || ms < notBefore.UnixMilli() {
		f.t.Errorf("the key has value %q and TTL %v; want at least %d and none", f.value(name), ttl, notBefore.UnixMilli())
	}
}

func TestTimestampKeepsItsHoldAfterALosingGetset(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Timestamp)
	f.do("SET", "job", stamp(-time.Second))
	c, end := newClaim("job"), time.Now().Add(time.Hour)
	token := f.enqueue(c, driver.Holding).Token
	f.expectStamp("job", end)

	for _, theirs := range []time.Duration{time.Minute, -time.Minute} {
		f.do("GETSET", "job", stamp(theirs))
		f.enqueue(newClaim("job"), driver.Busy)
		if got := f.list(""); len(got) != 1 || got[0].Token != token {
			t.Errorf("List = %+v", got)
		}
		f.renew(c, driver.Holding)
		f.expectStamp("job", end)
	}
	f.do("GETSET", "job", stamp(time.Minute))
	f.release(c)
	if size := redisserver.WithLayout(f.store, "timestamp").Size(t); size != 0 {
		t.Errorf("%d keys are left", size)
	}
}

func TestTimestampSparesAnotherExpiryLateInTheLease(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Timestamp)
	c := newClaim("job")
	c.TTL = 3 * time.Second
	f.enqueue(c, driver.Holding)
	time.Sleep(c.TTL * 3 / 4)
	theirs := stamp(time.Hour) // from a client whose clock is ahead
	f.do("GETSET", "job", theirs)
	f.release(c)
	if got := f.value("job"); got != theirs {
		t.Errorf("the successor's value became %q", got)
	}
}

func TestTimestampTakesOverOnlyFromAPastExpiry(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Timestamp)
	for value, want := range map[string]driver.State{
		stamp(-time.Second): driver.Holding, stamp(-time.Second) + ".25": driver.Holding,
		stamp(time.Hour): driver.Busy, stamp(time.Hour) + ".25": driver.Busy,
		"42": driver.Busy, "1700000000": driver.Busy, "": driver.Busy, "-170000000000": driver.Busy, "soon": driver.Busy,
	} {
		name := "job " + value + "!"
		f.do("SET", name, value)
		if listed := len(f.list(name)) > 0; listed != (want == driver.Busy) {
			t.Errorf("value %q: listed = %v", value, listed)
		}
		if f.enqueue(newClaim(name), want); want == driver.Busy && f.value(name) != value {
			t.Errorf("value %q became %q", value, f.value(name))
		}
	}
}

func TestTimestampReleaseRemovesALapsedKeyButNotASuccessors(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Timestamp)
	c := newClaim("job")
	c.TTL = 50 * time.Millisecond
	f.enqueue(c, driver.Holding)
	time.Sleep(2 * c.TTL)
	f.release(c)
	if size := redisserver.WithLayout(f.store, "timestamp").Size(t); size != 0 {
		t.Errorf("%d keys are left", size)
	}
	theirs := stamp(time.Hour)
	f.do("SET", "job", theirs)
	f.release(c)
	if got := f.value("job"); got != theirs {
		t.Errorf("the successor's value became %q", got)
	}
}
