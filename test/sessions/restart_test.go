package sessions_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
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

// The client's session has run out by the time the server is back, so its end is no
// sign. Nor are the tokens, which a new client has driven past the old ones.
func TestAClientSeesALossOfDataHoweverLateItComesBack(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			const ttl = 2 * time.Second
			server := store.one(t)
			network := link.New(t, server)
			clients := map[string]driver.Driver{"": nil, "?failover_grace=0": nil}
			for params := range clients {
				clients[params] = newDriver(t, network.URL()+params)
			}
			// comeBack returns the waits that are reported after an outage.
			comeBack := func(meanwhile func()) (byDefault, turnedOff *driver.Grace) {
				network.Refuse()
				over := time.After(2 * ttl)
				meanwhile()
				<-over
				network.Heal()
				return join(t, clients[""], ttl).Grace, join(t, clients["?failover_grace=0"], ttl).Grace
			}
			for _, d := range clients {
				join(t, d, ttl)
			}
			if grace, _ := comeBack(func() { server.Nodes[0].Restart(t) }); grace != nil {
				t.Errorf("after a restart that kept the data: %v", grace)
			}
			grace, turnedOff := comeBack(func() {
				loseData(t, server.Nodes[0], store.data)
				newcomer := newDriver(t, server.URL())
				for range 100 {
					join(t, newcomer, long)
				}
			})
			if grace == nil || turnedOff != nil {
				t.Errorf("after the loss, the wait is %v by default and %v with failover_grace=0", grace, turnedOff)
			}
		})
	}
}

// ZooKeeper hangs up on a session that has seen more than it has, and gives no reason.
func TestAHolderWithALongLeaseIsToldOfALossOfData(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			locker := newLocker(t, server.URL(), baton.TTL(time.Hour))
			for range 20 { // more writes than the new server will get
				locktest.Unlock(t, lock(t, locker, "job"))
			}
			held := lock(t, locker, "job")
			loseData(t, server.Nodes[0], store.data)
			select {
			case <-held.Context().Done():
			case <-time.After(long / 3): // far from the end of the server's longest session
				t.Error("the holder was not told")
			}
		})
	}
}

// Here the session is in the backup, and so goes on.
func TestAClientSeesThatABackupWasRestored(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			node, backup, network := server.Nodes[0], t.TempDir(), link.New(t, server)
			d := newDriver(t, network.URL())
			join(t, d, long)
			node.Kill()
			locktest.Must(t, os.CopyFS(backup, os.DirFS(filepath.Join(node.Dir, store.data))))
			node.Restart(t)
			for range 5 {
				time.Sleep(time.Second) // so that the session is renewed in between
				if grace := join(t, d, long).Grace; grace != nil {
					t.Fatalf("after a restart that kept the data: %v", grace)
				}
			}

			network.Refuse()
			node.Kill()
			locktest.Must(t, os.RemoveAll(filepath.Join(node.Dir, store.data)))
			locktest.Must(t, os.CopyFS(filepath.Join(node.Dir, store.data), os.DirFS(backup)))
			node.Restart(t)
			other := newDriver(t, server.URLFor(server.Addrs)+"-other") // it adds to the server's count of writes
			for range 30 {
				join(t, other, long)
			}
			time.Sleep(2 * time.Second)
			network.Heal()
			if join(t, d, long).Grace == nil {
				t.Error("no wait is reported")
			}
		})
	}
}

// join makes claims on new names until one holds, as package baton does after an outage.
func join(t *testing.T, d driver.Driver, ttl time.Duration) (st driver.Status) {
	t.Helper()
	testserver.Eventually(t, "a claim holds", func() bool {
		var err error
		st, err = d.Enqueue(within(t), newClaim(rand.Text(), ttl).Claim)
		return err == nil && st.State == driver.Holding
	})
	return st
}

func loseData(t *testing.T, node *testserver.Process, dir string) {
	t.Helper()
	node.Kill()
	if err := os.RemoveAll(filepath.Join(node.Dir, dir)); err != nil {
		t.Fatal(err)
	}
	node.Restart(t)
}
