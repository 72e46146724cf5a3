package scenario

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
)

var (
	nameCount = flag.Int("names", 2000, "how many names NamesUsedOnce uses")
	seed      = flag.Uint64("seed", 1, "chooses the deadlines of TinyDeadlines")
)

// inParallel calls f with 0 to n-1 from so many goroutines.
func inParallel(t *testing.T, goroutines, n int, f func(i int) error) {
	t.Helper()
	var next atomic.Int64
	g, ctx := errgroup.WithContext(t.Context())
	for range goroutines {
		g.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := f(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(t, g.Wait())
}

func (s *site) awaitEmpty(t *testing.T) {
	t.Helper()
	testserver.Eventually(t, "the store is empty", func() bool { return s.store.Size(t) == 0 })
}

func tinyDeadlines(t *testing.T, s *site) {
	holder := s.client(t, endless)
	lock := holder.lock()
	names := []string{t.Name(), t.Name() + "/a", t.Name() + "/b", t.Name() + "/c"}
	t.Logf("seed %d", *seed)
	var c *client
	// Goroutines inherit the label, which tells them from those of other tests.
	pprof.Do(t.Context(), pprof.Labels("test", t.Name()), func(ctx context.Context) {
		c = s.client(t, endless)
		inParallel(t, 2, 2000, func(i int) error {
			random := rand.New(rand.NewPCG(*seed, uint64(i))) // the same for call i, whichever goroutine makes it
			ctx, cancel := context.WithTimeout(ctx, time.Duration(random.Int64N(int64(2*time.Millisecond))))
			defer cancel()
			err := c.Do(ctx, names[i%len(names)], func(context.Context) error { return nil })
			if errors.Is(err, context.DeadlineExceeded) {
				return nil
			}
			return err
		})
	})
	testserver.Eventually(t, "no goroutine waits or releases", func() bool { return !running(t, "/baton.(") })
	holder.holdsAlone(lock)
	s.awaitEmpty(t)
	check(t, c.Close())
	testserver.Eventually(t, "the driver has no goroutine", func() bool { return !running(t, "/baton/") })
}

// running reports whether a goroutine with the test's label has such a frame.
func running(t *testing.T, frame string) bool {
	var profile strings.Builder
	check(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	return slices.ContainsFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool {
		return strings.Contains(stack, fmt.Sprintf(`"test":%q`, t.Name())) && strings.Contains(stack, frame)
	})
}

func namesUsedOnce(t *testing.T, s *site) {
	s.awaitEmpty(t)
	c := s.client(t, endless)
	lock := c.lock()
	if s.store.Size(t) == 0 {
		t.Fatal("the store's size does not count a held lock")
	}
	unlock(t, lock)
	inParallel(t, 32, *nameCount, func(i int) error {
		return c.Do(t.Context(), fmt.Sprint("order/", i), func(context.Context) error { return nil })
	})
	s.awaitEmpty(t)
}

func moreLocksThanConnections(t *testing.T, s *site) {
	const held = 200
	c := s.faultyClient(t, roomy)
	locks := make([]*baton.Lock, held)
	inParallel(t, 4, held, func(i int) (err error) {
		locks[i], err = c.Lock(t.Context(), fmt.Sprint(t.Name(), i))
		return err
	})
	if c.link != nil && c.link.Conns() > held/2 {
		t.Errorf("%d locks use %d connections", held, c.link.Conns())
	}
	c.awaitRenewals(4*held, locks[0])
	inParallel(t, 4, held, func(i int) error { return locks[i].Unlock(t.Context()) })
	s.awaitEmpty(t)
}

func awkwardNames(t *testing.T, s *site) {
	names := []string{
		"a", "a/b", "A", "a ", "{x}", "}", "%", "..", "订单", "🔒", "_", "*", "a\x00b", "'\"\\",
		strings.Repeat("n", 512), strings.Repeat("n", 511) + "m", strings.Repeat("🔒", 128),
	}
	slices.Sort(names)
	s.awaitEmpty(t)
	c, other := s.client(t, endless), s.client(t, endless)
	for _, name := range names {
		lock, err := c.TryLock(t.Context(), name)
		check(t, err)
		defer unlock(t, lock)
	}
	for _, prefix := range append([]string{""}, names...) {
		claims, err := other.List(t.Context(), prefix)
		check(t, err)
		var got []string
		for _, claim := range claims {
			got = append(got, claim.Name)
		}
		want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		if !slices.Equal(got, want) {
			t.Errorf("List(%q) = %q, want %q", prefix, got, want)
		}
	}
	for _, name := range names {
		_, err := other.TryLock(t.Context(), name)
		wantError(t, fmt.Sprintf("a second try of %q", name), err, baton.ErrBusy)
	}
}
