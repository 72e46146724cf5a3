package singlekey_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// A fixture is one server, with baton on it and a client for the foreign side.
type fixture struct {
	t      *testing.T
	store  *testserver.Store
	redis  *redis.Client
	driver *singlekey.Driver
	locker *baton.Locker
}

func start(t *testing.T, layout singlekey.Layout) *fixture {
	t.Helper()
	store := redisserver.Start(t)
	f := &fixture{t: t, store: store, redis: redisserver.Client(t, store.Nodes[0])}
	f.driver = newDriver(connect(t, store.URL()), layout)
	var err error
	if f.locker, err = baton.New(f.driver); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.locker.Close() })
	return f
}

func newClaim(name string) driver.Claim {
	return driver.Claim{Name: name, ID: fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()), Owner: "me", TTL: time.Hour}
}

func (f *fixture) enqueue(c driver.Claim, want driver.State) driver.Status {
	f.t.Helper()
	st, err := f.driver.Enqueue(f.t.Context(), c)
	if err != nil || st.State != want || st.Grace != nil {
		f.t.Fatalf("Enqueue on %q = %+v, %v; want %v", c.Name, st, err, want)
	}
	return st
}

func (f *fixture) renew(c driver.Claim, want driver.State) {
	f.t.Helper()
	if st, err := f.driver.Renew(f.t.Context(), c); err != nil || st.State != want {
		f.t.Fatalf("Renew on %q = %v, %v; want %v", c.Name, st.State, err, want)
	}
}

func (f *fixture) release(c driver.Claim) {
	f.t.Helper()
	f.must(f.driver.Release(f.t.Context(), driver.Release{Name: c.Name, ID: c.ID}))
}

func (f *fixture) lock(name string) *baton.Lock {
	f.t.Helper()
	lock, err := f.locker.TryLock(f.t.Context(), name)
	f.must(err)
	return lock
}

func (f *fixture) list(prefix string) []baton.Claim {
	f.t.Helper()
	claims, err := f.locker.List(f.t.Context(), prefix)
	f.must(err)
	return claims
}

func (f *fixture) do(args ...any) {
	f.t.Helper()
	f.must(f.redis.Do(f.t.Context(), args...).Err())
}

// value is empty for a missing key.
func (f *fixture) value(key string) string {
	f.t.Helper()
	value, err := f.redis.Get(f.t.Context(), key).Result()
	if !errors.Is(err, redis.Nil) {
		f.must(err)
	}
	return value
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// stamp is the timestamp recipe's value for a lock that ends after d.
func stamp(d time.Duration) string { return strconv.FormatInt(time.Now().Add(d).UnixMilli(), 10) }

func newDriver(conn *redisconn.Conn, layout singlekey.Layout) *singlekey.Driver {
	return singlekey.New(conn, failover.New(conn), layout)
}
