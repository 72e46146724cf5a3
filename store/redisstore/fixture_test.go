package redisstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

const (
	long = 5 * time.Minute // a lease that is not even renewed during a test
	hang = time.Minute     // tells a hang from a slow machine; below a renewal of long
)

func init() { logging.Disable() }

func openDriver(t testing.TB, url string) *redisstore.Store {
	t.Helper()
	d, err := driver.Open(locktest.Context(t), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d.(*redisstore.Store)
}

func openLocker(t testing.TB, url string, opts ...baton.Option) *baton.Locker {
	t.Helper()
	return newLocker(t, openDriver(t, url), opts...)
}

func newLocker(t testing.TB, d driver.Driver, opts ...baton.Option) *baton.Locker {
	t.Helper()
	locker, err := baton.New(d, append([]baton.Option{baton.TTL(long)}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func newClaim(name string, ttl time.Duration) driver.Claim {
	id := fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	return driver.Claim{Name: name, ID: id, TTL: ttl, Notify: func(driver.Notice) {}}
}

func enqueue(t testing.TB, d driver.Driver, c driver.Claim, want driver.State) driver.Status {
	t.Helper()
	st, err := d.Enqueue(locktest.Context(t), c)
	if err != nil || st.State != want || st.Grace != nil {
		t.Fatalf("Enqueue on %q = %+v, %v; want %v", c.Name, st, err, want)
	}
	return st
}

func release(t testing.TB, d driver.Driver, c driver.Claim, after time.Duration) {
	t.Helper()
	if err := d.Release(locktest.Context(t), driver.Release{Name: c.Name, ID: c.ID, After: after}); err != nil {
		t.Fatal(err)
	}
}

func list(t testing.TB, d driver.Driver, name string) []driver.Entry {
	t.Helper()
	entries, err := d.List(locktest.Context(t), driver.Query{Prefix: name, Exact: true})
	if err != nil {
		t.Fatal(err)
	}
	return entries
}

// inParallel calls fn with 0 to n-1, on enough goroutines to fill batches.
func inParallel(t testing.TB, n int, fn func(ctx context.Context, i int) error) {
	t.Helper()
	const workers = 256
	var wg sync.WaitGroup
	ctx := locktest.Context(t)
	for w := range workers {
		wg.Go(func() {
			for i := w; i < n; i += workers {
				if err := fn(ctx, i); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	if wg.Wait(); t.Failed() {
		t.FailNow()
	}
}

// command runs a command on one server, and returns the reply as text.
func command(t testing.TB, node *testserver.Process, args ...any) string {
	t.Helper()
	client := redisserver.Client(t, node)
	defer func() { _ = client.Close() }()
	reply, err := client.Do(locktest.Context(t), args...).Result()
	if err != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return fmt.Sprint(reply)
}

// calls counts how often a server ran the commands that match, scripts' own included.
func calls(t testing.TB, node *testserver.Process, pattern string) (n int) {
	t.Helper()
	stat := regexp.MustCompile(`cmdstat_(?:` + pattern + `):calls=(\d+)`)
	for _, match := range stat.FindAllStringSubmatch(command(t, node, "info", "commandstats"), -1) {
		count, _ := strconv.Atoi(match[1])
		n += count
	}
	return n
}

// dataKeys leaves out the record of the primary.
func dataKeys(t testing.TB, client *redis.Client) []string {
	t.Helper()
	keys, err := client.Keys(locktest.Context(t), "*").Result()
	locktest.Must(t, err)
	return slices.DeleteFunc(keys, redisserver.IsPrimaryRecord)
}

// onlyKey returns the bucket on a server that has just one.
func onlyKey(t testing.TB, client *redis.Client) string {
	t.Helper()
	keys := dataKeys(t, client)
	if len(keys) != 1 {
		t.Fatalf("keys = %q; want one", keys)
	}
	return keys[0]
}
