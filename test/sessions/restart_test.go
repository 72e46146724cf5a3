package sessions_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

func TestHoldAndWaiterSurviveARestart(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			c := startContest(t, server, "job", long)
			server.Nodes[0].Restart(t)
			awaitQueue(t, c.locker.Driver(), c.name, 2) // on the session of the hold
			if err := c.holder.Unlock(within(t)); err != nil {
				t.Errorf("the hold did not survive: %v", err)
			}
			c.finish(t, server)
		})
	}
}

func TestClientCarriesOnAfterTheDataIsLost(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			locker := newLocker(t, server.URL(), baton.TTL(4*time.Second))
			held := lock(t, locker, "job")

			loseData(t, server.Nodes[0], store.data)
			select {
			case <-held.Context().Done():
			case <-within(t).Done():
			}
			if cause := context.Cause(held.Context()); !errors.Is(cause, baton.ErrLost) {
				t.Errorf("the hold has ended with %v", cause)
			}
			lock(t, locker, "job")
		})
	}
}

func TestAWaiterDoesNotPassAHolderThatTheStoreForgot(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			network := link.New(t, server)
			held := lock(t, newLocker(t, network.URL()), "job") // the default lease
			rival := newLocker(t, server.URL(), baton.TTL(2*time.Second))
			waiter := locktest.QueueUp(t, rival, "job")
			network.Drop()
			loseData(t, server.Nodes[0], store.data)
			if waiter.Await(t); held.Err() == nil {
				t.Error("the waiter began before the holder was told")
			}
		})
	}
}

func loseData(t *testing.T, node *testserver.Process, dir string) {
	t.Helper()
	node.Kill()
	if err := os.RemoveAll(filepath.Join(node.Dir, dir)); err != nil {
		t.Fatal(err)
	}
	node.Restart(t)
}
