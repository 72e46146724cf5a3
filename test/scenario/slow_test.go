package scenario

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/testing/testserver"
	dedupe "github.com/baton/baton/once"
	"github.com/baton/baton/test/link"
)

// slowLease is the default.
const slowLease = 10 * time.Second

// lockWork is a text in each request that works on a lock, where a renewal may need a new
// connection. Its login is no part of the store's answer. Elsewhere everything is delayed.
var lockWork = map[string]string{
	"redis": "eval", "redis+sentinel": "eval", "redis+cluster": "eval", "redlock": "eval", "postgres": "set transaction", "mysql": "start transaction",
}

// longestRoundTrip lists the stores that cannot bear a third of the lease, as docs/guarantees.md does.
var longestRoundTrip = map[string]time.Duration{"zookeeper": slowLease / 8, "kubernetes": slowLease / 8}

// A slowClient has the store's own driver, with all its optional parts.
type slowClient struct {
	*baton.Locker
	t     *testing.T
	store *testserver.Store
	link  *link.Link // nil if the store has no server
	held  []*baton.Lock
}

func (s *site) slowClient(t *testing.T, holds int) *slowClient {
	c, url := &slowClient{t: t, store: s.store}, s.store.URL()
	if network(s) {
		c.link = link.New(t, s.store)
		url = c.link.URL()
	}
	var err error
	c.Locker, err = baton.New(open(t, url), baton.TTL(slowLease), baton.Wait(hangLimit))
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	for i := range holds {
		lock, err := c.Lock(t.Context(), fmt.Sprint(t.Name(), "/held/", i))
		check(t, err)
		c.held = append(c.held, lock)
		time.Sleep(slowLease / 8 / time.Duration(holds)) // so their renewals do not fall together
	}
	return c
}

// keepsHolds makes each round trip take so long, or those with a text, for more than a
// lease. Each of the jobs is repeated meanwhile.
func (c *slowClient) keepsHolds(roundTrip time.Duration, only string, jobs ...func(context.Context)) {
	ctx, cancel := context.WithTimeout(c.t.Context(), slowLease*6/5)
	defer cancel()
	var running sync.WaitGroup
	switch {
	case only != "":
		c.link.DelayRequestsWith(only, roundTrip)
	case c.link != nil:
		c.link.Delay(roundTrip/2, roundTrip/2)
	default:
		running.Go(func() {
			for ctx.Err() == nil {
				occupyFile(c.t, c.store, func() { storekit.Pause(ctx, roundTrip) })
				storekit.Pause(ctx, time.Second)
			}
		})
	}
	for _, job := range jobs {
		running.Go(func() {
			for job(ctx); storekit.Pause(ctx, 2*time.Second); {
				job(ctx)
			}
		})
	}
	if <-ctx.Done(); c.link != nil {
		c.link.Heal()
	}
	running.Wait()
	for _, lock := range c.held {
		unlock(c.t, lock)
	}
}

// occupyFile keeps all others from writing to a store that has no server, while f runs.
func occupyFile(t *testing.T, store *testserver.Store, f func()) {
	tx, err := testserver.DB(t, store).Begin()
	if err == nil {
		_, err = tx.Exec("DELETE FROM baton_claims WHERE false")
		f()
		err = errors.Join(err, tx.Rollback())
	}
	if err != nil {
		t.Error(err)
	}
}

func slowStore(t *testing.T, s *site) {
	roundTrip, limited := longestRoundTrip[s.kind.Name]
	if !limited {
		roundTrip = slowLease / 3
	}
	scheme, _, _ := strings.Cut(s.store.URL(), ":")
	s.slowClient(t, 1).keepsHolds(roundTrip, lockWork[scheme])
}

// slowStoreAndBusyLocker has eight round trips in a third of the lease, since a renewal
// may have to connect, log in and prepare its statements.
func slowStoreAndBusyLocker(t *testing.T, s *site) {
	c := s.slowClient(t, 10)
	var jobs []func(context.Context)
	add := func(n int, kind string, job func(ctx context.Context, name string)) {
		for i := range n {
			jobs = append(jobs, func(ctx context.Context) { job(ctx, fmt.Sprint(t.Name(), "/", kind, "/", i)) })
		}
	}
	// These may fail, since the store cannot serve them all.
	add(1000, "watched", func(ctx context.Context, name string) {
		for range c.Watch(ctx, name) { //nolint:errcheck // see above
			continue
		}
	})
	add(200, "listed", func(ctx context.Context, name string) { _, _ = c.List(ctx, name) })
	add(200, "free", func(ctx context.Context, name string) {
		_ = c.Do(ctx, name, func(context.Context) error { return nil })
	})
	add(20, "waiting", func(ctx context.Context, _ string) {
		if _, err := c.Lock(ctx, t.Name()+"/held/0"); err == nil {
			t.Error("a waiter was granted a name that is held")
		}
	})
	if _, ok := c.Driver().(driver.Responses); ok {
		guard, err := dedupe.New(c.Locker)
		check(t, err)
		add(100, "order", func(ctx context.Context, key string) {
			_, _, _ = guard.Do(ctx, key, nil, func(context.Context) ([]byte, error) { return make([]byte, 20<<10), nil })
		})
	}
	c.keepsHolds(slowLease/24, "", jobs...)
}
