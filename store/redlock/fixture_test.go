package redlock_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redlock"
)

// A fixture is a store in the plain layout on which nothing times out or lapses
// within a test: a call that waits for a paused server hangs, and a claim that
// is not removed stays.
type fixture struct {
	*redlock.Store
	t       *testing.T
	ctx     context.Context
	servers *testserver.Store
	redis   []*redis.Client // for the test's own commands
}

func start(t *testing.T, args ...string) *fixture {
	t.Parallel()
	return connect(t, redisserver.Redlock(t, args...))
}

func connect(t *testing.T, servers *testserver.Store, opts ...redlock.Option) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, servers: servers}
	var clients []*redis.Client
	for _, node := range servers.Nodes {
		client := redis.NewClient(&redis.Options{
			Addr: node.Addr, DialTimeout: time.Hour, ReadTimeout: time.Hour, DialerRetries: 1, PoolSize: 16,
		})
		t.Cleanup(func() { _ = client.Close() })
		clients, f.redis = append(clients, client), append(f.redis, redisserver.Client(t, node))
	}
	var err error
	f.Store, err = redlock.New(clients, append([]redlock.Option{redlock.PlainLayout(), redlock.RestartGrace(0)}, opts...)...)
	f.must(err)
	t.Cleanup(func() { f.must(f.Close()) })
	return f
}

func newClaim(name string) driver.Claim {
	return driver.Claim{Name: name, ID: fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()), Owner: "me", TTL: 2 * time.Hour}
}

func (f *fixture) enqueue(c driver.Claim, want driver.State) driver.Status {
	f.t.Helper()
	st, err := f.Enqueue(f.ctx, c)
	if err != nil || st.State != want {
		f.t.Fatalf("Enqueue on %q = %v, %v; want %v", c.Name, st.State, err, want)
	}
	return st
}

func (f *fixture) renew(c driver.Claim, want driver.State) driver.Status {
	f.t.Helper()
	st, err := f.Renew(f.ctx, c)
	if err != nil || st.State != want {
		f.t.Fatalf("Renew on %q = %v, %v; want %v", c.Name, st.State, err, want)
	}
	return st
}

func (f *fixture) release(c driver.Claim) {
	f.t.Helper()
	f.must(f.Release(f.ctx, driver.Release{Name: c.Name, ID: c.ID}))
}

func (f *fixture) do(server int, args ...any) {
	f.t.Helper()
	f.must(f.redis[server].Do(f.ctx, args...).Err())
}

func (f *fixture) has(server int, key string) bool {
	f.t.Helper()
	n, err := f.redis[server].Exists(f.ctx, key).Result()
	f.must(err)
	return n == 1
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}
