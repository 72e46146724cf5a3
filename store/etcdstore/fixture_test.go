package etcdstore_test

import (
	"context"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// within gives a context whose end tells a hang from a slow machine.
func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, url string, opts ...baton.Option) *baton.Locker {
	t.Helper()
	locker, err := baton.Open(t.Context(), url, opts...)
	must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func lock(t *testing.T, locker *baton.Locker, name string, opts ...baton.Option) *baton.Lock {
	t.Helper()
	held, err := locker.Lock(within(t), name, opts...)
	must(t, err)
	return held
}

func plainClient(t *testing.T, server *testserver.Store) *clientv3.Client {
	t.Helper()
	return clientAs(t, server, "", "")
}

func clientAs(t *testing.T, server *testserver.Store, user, password string) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: server.Addrs, Username: user, Password: password, Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// newClaim returns a claim whose ID repeats one hex digit.
func newClaim(name, digit string, ttl time.Duration) driver.Claim {
	return driver.Claim{Name: name, ID: strings.Repeat(digit, 32), TTL: ttl, Notify: func(driver.Notice) {}}
}

func ask(t *testing.T, call func(context.Context, driver.Claim) (driver.Status, error), c driver.Claim, want driver.State) driver.Status {
	t.Helper()
	st, err := call(within(t), c)
	if err != nil || st.State != want {
		t.Fatalf("the claim on %q is %v, %v; want %v", c.Name, st.State, err, want)
	}
	return st
}
