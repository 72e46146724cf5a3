package sessions_test

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
	_ "github.com/baton/baton/store/etcdstore"
	_ "github.com/baton/baton/store/zkstore"
)

var stores = []struct {
	name, data string // data is the directory that a server keeps it in
	one, three func(testing.TB) *testserver.Store
	leader     func(testing.TB, *testserver.Store) *testserver.Process
}{
	{"zookeeper", "version-2", zkserver.Start, zkserver.Ensemble, zkserver.Leader},
	{"etcd", "data", etcdserver.Start, etcdserver.Cluster, etcdserver.Leader},
}

// long is a TTL that no test waits out.
const long = time.Minute

// within gives a context that ends well before a long lease does.
func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), long*2/3)
	t.Cleanup(cancel)
	return ctx
}

func newLocker(t *testing.T, url string, opts ...baton.Option) (l *baton.Locker) {
	t.Helper()
	testserver.Eventually(t, "the store opens", func() bool { // it may be choosing a leader
		l, _ = baton.Open(t.Context(), url, opts...)
		return l != nil
	})
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func lock(t *testing.T, l *baton.Locker, name string, opts ...baton.Option) *baton.Lock {
	t.Helper()
	held, err := l.Lock(within(t), name, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return held
}

func newDriver(t *testing.T, url string) driver.Driver {
	t.Helper()
	d, err := driver.Open(within(t), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d
}

type claim struct {
	driver.Claim
	notices atomic.Int64
}

func newClaim(name string, ttl time.Duration) *claim {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	c := &claim{}
	c.Claim = driver.Claim{Name: name, ID: hex.EncodeToString(id[:]), TTL: ttl, Notify: func(n driver.Notice) {
		if n.Ahead == "" { // that wakes nobody
			c.notices.Add(1)
		}
	}}
	return c
}

// ask repeats a call until the store answers, and checks the answer.
func (c *claim) ask(t *testing.T, call func(context.Context, driver.Claim) (driver.Status, error), want driver.State) driver.Status {
	t.Helper()
	ctx := within(t)
	st, err := call(ctx, c.Claim)
	for ; err != nil && ctx.Err() == nil; st, err = call(ctx, c.Claim) {
		time.Sleep(10 * time.Millisecond)
	}
	if err != nil || st.State != want {
		t.Fatalf("claim on %q is %v, %v; want %v", c.Name, st.State, err, want)
	}
	return st
}

func (c *claim) release() driver.Release { return driver.Release{Name: c.Name, ID: c.ID} }

// awaitQueue waits until a name has this many claims.
func awaitQueue(t *testing.T, d driver.Driver, name string, n int) []driver.Entry {
	t.Helper()
	for ctx := within(t); ; time.Sleep(10 * time.Millisecond) {
		entries, err := d.List(ctx, driver.Query{Prefix: name, Exact: true})
		if err == nil && len(entries) == n {
			return entries
		}
		if ctx.Err() != nil {
			t.Fatalf("%q never had %d claims", name, n)
		}
	}
}
