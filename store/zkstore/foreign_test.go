package zkstore_test

import (
	"context"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

const rounds = 100

func curator(t *testing.T, addr string) []string {
	java := zkserver.Java(t, "curator-recipes", "curator-framework", "curator-client", "guava")
	return append(java, "testdata/Counter.java", addr, "/baton/stock", strconv.Itoa(rounds))
}

func kazoo(t *testing.T, addr, kind string) []string {
	// Debian's python3-kazoo is installed for this interpreter only.
	return []string{testserver.Program(t, "/usr/bin/python3"), "testdata/counter.py", addr, "/baton/stock", strconv.Itoa(rounds), kind}
}

func TestBatonCuratorAndKazooLoseNoUpdate(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	countTogether(t, server, curator(t, server.Addrs[0]), kazoo(t, server.Addrs[0], "curator"))
}

func TestBatonAndKazoosOwnLockLoseNoUpdate(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	countTogether(t, server, kazoo(t, server.Addrs[0], "own"))
}

func countTogether(t *testing.T, server *testserver.Store, commands ...[]string) {
	client, locker := plainClient(t, server), locktest.Open(t, server.URL())
	create(t, client, "/counter", "0")
	create(t, client, "/baton", "")
	create(t, client, "/baton/stock", "") // kazoo fails if a container is removed under it
	counter := func() int {
		data, _, err := client.Get("/counter")
		if err != nil {
			t.Error(err)
		}
		n, _ := strconv.Atoi(string(data))
		return n
	}

	// Everyone queues behind this hold, and baton goes on until the others have
	// finished, so that they are sure to compete.
	gate := locktest.Lock(t, locker, "stock")
	var running, ours atomic.Int64
	var workers sync.WaitGroup
	t.Cleanup(workers.Wait)
	for _, args := range commands {
		running.Add(1)
		workers.Go(func() {
			defer running.Add(-1)
			if out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
				t.Errorf("%s: %v\n%s", args[0], err, out)
			}
		})
	}
	testserver.Eventually(t, "List shows the other clients in the queue", func() bool {
		claims, _ := locker.List(t.Context(), "stock")
		return len(claims) == 1+len(commands) || running.Load() < int64(len(commands))
	})
	increment := func(ctx context.Context) error {
		if baton.Held(ctx, "stock").Token() <= gate.Token() {
			t.Error("the token did not rise")
		}
		seen := counter()
		time.Sleep(2 * time.Millisecond)
		ours.Add(1)
		_, err := client.Set("/counter", []byte(strconv.Itoa(seen+1)), -1)
		return err
	}
	for range 2 {
		workers.Go(func() {
			for running.Load() > 0 {
				if err := locker.Do(t.Context(), "stock", increment); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	if n := counter(); n != 0 {
		t.Errorf("the counter reached %d while baton held the lock", n)
	}
	locktest.Must(t, gate.Unlock(t.Context()))
	workers.Wait()

	theirs := len(commands) * rounds
	t.Logf("%d updates by baton and %d by the others", ours.Load(), theirs)
	if got, want := counter(), int(ours.Load())+theirs; got != want || ours.Load() == 0 {
		t.Errorf("the counter is %d after %d updates, %d of them by baton", got, want, ours.Load())
	}
}
