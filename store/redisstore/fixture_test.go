package redisstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
	"github.com/baton/baton/store/redisstore"
)

const (
	long = 5 * time.Minute // a lease that is not even renewed during a test
	hang = time.Minute     // tells a hang from a slow machine; below a renewal of long
)

func init() { logging.Disable() }

func openDriver(t testing.TB, url string) *redisstore.Store {
	t.Helper()
	d, err := driver.Open(bounded(t), url)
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

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), hang)
	t.Cleanup(cancel)
	return ctx
}

func lock(t testing.TB, locker *baton.Locker, name string, opts ...baton.Option) *baton.Lock {
	t.Helper()
	l, err := locker.Lock(bounded(t), name, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func unlock(t testing.TB, l *baton.Lock) {
	t.Helper()
	if err := l.Unlock(bounded(t)); err != nil {
		t.Fatal(err)
	}
}

// A waiter is a call of Lock that runs in the background.
type waiter struct {
	done chan struct{}
	lock *baton.Lock
	err  error
}

func startLock(t testing.TB, locker *baton.Locker, name string, opts ...baton.Option) *waiter {
	w, ctx := &waiter{done: make(chan struct{})}, bounded(t)
	go func() {
		defer close(w.done)
		w.lock, w.err = locker.Lock(ctx, name, opts...)
	}()
	return w
}

// queueUp returns once the store has confirmed the waiter's place.
func queueUp(t testing.TB, locker *baton.Locker, name string, opts ...baton.Option) *waiter {
	t.Helper()
	queued := make(chan struct{})
	signal := sync.OnceFunc(func() { close(queued) })
	w := startLock(t, locker, name, append(opts, baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind == baton.EventQueued {
			signal()
		}
	}))...)
	select {
	case <-queued:
	case <-w.done:
		t.Fatalf("Lock returned without waiting: %v", w.err)
	}
	return w
}

func (w *waiter) await(t testing.TB) *baton.Lock {
	t.Helper()
	if <-w.done; w.err != nil {
		t.Fatal(w.err)
	}
	return w.lock
}

func (w *waiter) mustStillWait(t testing.TB) {
	t.Helper()
	select {
	case <-w.done:
		t.Fatalf("Lock returned too early, with error %v", w.err)
	default:
	}
}

func newClaim(name string, ttl time.Duration) driver.Claim {
	id := fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	return driver.Claim{Name: name, ID: id, TTL: ttl, Notify: func(driver.Notice) {}}
}

func enqueue(t testing.TB, d driver.Driver, c driver.Claim, want driver.State) driver.Status {
	t.Helper()
	st, err := d.Enqueue(bounded(t), c)
	if err != nil || st.State != want {
		t.Fatalf("Enqueue on %q = %v, %v; want %v", c.Name, st.State, err, want)
	}
	return st
}

func release(t testing.TB, d driver.Driver, c driver.Claim, after time.Duration) {
	t.Helper()
	if err := d.Release(bounded(t), driver.Release{Name: c.Name, ID: c.ID, After: after}); err != nil {
		t.Fatal(err)
	}
}

func list(t testing.TB, d driver.Driver, name string) []driver.Entry {
	t.Helper()
	entries, err := d.List(bounded(t), driver.Query{Prefix: name, Exact: true})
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
	ctx := bounded(t)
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
	client := testserver.RedisClient(t, node)
	defer func() { _ = client.Close() }()
	reply, err := client.Do(bounded(t), args...).Result()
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

// onlyKey returns the key on a server that has just one.
func onlyKey(t testing.TB, client *redis.Client) string {
	t.Helper()
	keys, err := client.Keys(bounded(t), "*").Result()
	if err != nil || len(keys) != 1 {
		t.Fatalf("keys = %q, %v; want one", keys, err)
	}
	return keys[0]
}
