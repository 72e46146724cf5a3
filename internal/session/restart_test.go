package session_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/baton/baton"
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

			node := server.Nodes[0]
			node.Kill()
			if err := os.RemoveAll(filepath.Join(node.Dir, store.data)); err != nil {
				t.Fatal(err)
			}
			node.Restart(t)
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
