package zkstore_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/zkstore"
)

func childCount(t *testing.T, client *zk.Conn, path string) int {
	t.Helper()
	children, _, err := client.Children(path)
	if !errors.Is(err, zk.ErrNoNode) {
		locktest.Must(t, err)
	}
	return len(children)
}

// Some claims are refused when they join, and some when they are removed.
func refusedClaimsHoldUpNoRemoval(t *testing.T, server *testserver.Store) {
	client, locker := plainClient(t, server), locktest.Open(t, urlOf(server, "", "/refusing"), baton.TTL(3*time.Second))
	locktest.Lock(t, locker, "keeps the session")
	for name, rights := range map[string]int32{"closed": zk.PermAdmin, "sticky": zk.PermAll &^ zk.PermDelete} {
		_, err := client.Create("/refusing/"+name, nil, 0, zk.WorldACL(rights))
		locktest.Must(t, err)
	}
	for range 100 {
		if _, err := locker.Lock(locktest.Context(t), "closed"); !errors.Is(err, driver.ErrRefused) {
			t.Fatalf("Lock gave %v", err)
		}
		if err := locktest.Lock(t, locker, "sticky", baton.Shared()).Unlock(t.Context()); !errors.Is(err, driver.ErrRefused) {
			t.Fatalf("Unlock gave %v", err)
		}
	}
	locktest.Lock(t, locker, "job", baton.MaxHold(100*time.Millisecond))
	rival := locktest.Open(t, urlOf(server, "", "/refusing"))
	if _, err := rival.Lock(locktest.Context(t), "job", baton.Wait(10*time.Second)); err != nil {
		t.Errorf("long after the MaxHold and the lease, a rival got %v", err)
	}
}

// The server looks for empty containers once a minute, and then takes 6 ms for each.
func namesGoAsFastAsTheyCome(t *testing.T, server *testserver.Store) {
	client, locker := plainClient(t, server), newLocker(t, server, zkstore.Root("/once"))
	create(t, client, "/once", "")
	create(t, client, "/once/lasting", "")
	locktest.Unlock(t, locktest.Lock(t, locker, "lasting"))
	var workers sync.WaitGroup
	for worker := range 32 {
		workers.Go(func() {
			for i := range 50 {
				held, err := locker.Lock(t.Context(), fmt.Sprint(worker, " ", i))
				if err == nil {
					err = held.Unlock(t.Context())
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	if n := childCount(t, client, "/once"); n > 1100 {
		t.Errorf("%d of 1600 names are left", n)
	}
	testserver.Eventually(t, "only the marker and the lasting node are left", func() bool { return childCount(t, client, "/once") == 2 })

	locktest.Unlock(t, locktest.Lock(t, locker, "last"))
	locktest.Must(t, locker.Close())
	if n := childCount(t, client, "/once"); n != 2 {
		t.Errorf("%d nodes are left after Close", n)
	}
}

// A claim under a node that its session made lists the queue only if it is not alone.
func othersAreSeenUnderANodeThatBatonMade(t *testing.T, server *testserver.Store) {
	client, locker := plainClient(t, server), newLocker(t, server, zkstore.Root("/made"))
	for _, prefix := range []string{"_c_0f-lock-", "0f__lock__", "baton1-0f-x-lock-"} { // Curator, kazoo, baton
		held := locktest.Lock(t, locker, prefix)
		theirs, err := client.Create("/made/"+prefix+"/"+prefix, nil, zk.FlagEphemeralSequential, zk.WorldACL(zk.PermAll))
		locktest.Must(t, err)
		locktest.Unlock(t, held)
		if _, err := locker.TryLock(t.Context(), prefix); !errors.Is(err, baton.ErrBusy) {
			t.Fatalf("behind %s, TryLock gave %v", theirs, err)
		}
		locktest.Must(t, client.Delete(theirs, -1))
		next := locktest.Lock(t, locker, prefix)
		if claims, err := locker.List(t.Context(), prefix); len(claims) != 1 || claims[0].Token != next.Token() || next.Token() <= held.Token() {
			t.Errorf("token %d came after %d, and the store has %v, %v", next.Token(), held.Token(), claims, err)
		}
	}
}

func aNamesNodeMayBeReplaced(t *testing.T, server *testserver.Store) {
	client, locker := plainClient(t, server), newLocker(t, server, zkstore.Root("/replaced"))
	locktest.Unlock(t, locktest.Lock(t, locker, "job"))
	if err := client.Delete("/replaced/job", -1); !errors.Is(err, zk.ErrNoNode) {
		locktest.Must(t, err)
	}
	create(t, client, "/replaced/job", "theirs")
	locktest.Unlock(t, locktest.Lock(t, locker, "job"))
	locktest.Must(t, locker.Close())
	if data, _, err := client.Get("/replaced/job"); string(data) != "theirs" {
		t.Errorf("the node is now %q, %v", data, err)
	}
}

func changedDataIsNoRelease(t *testing.T, server *testserver.Store) {
	client, url := plainClient(t, server), urlOf(server, "", "/changed")
	held := locktest.Lock(t, locktest.Open(t, url), "job")
	waiter := locktest.QueueUp(t, locktest.Open(t, url), "job")
	children, _, err := client.Children("/changed/job")
	locktest.Must(t, err)
	for i := range 20 {
		for _, child := range children {
			_, err := client.Set("/changed/job/"+child, []byte(strconv.Itoa(i)), -1)
			locktest.Must(t, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
	waiter.MustStillWait(t)
	locktest.Unlock(t, held)
	waiter.Await(t)
}

func noRightAboveTheRootIsNeeded(t *testing.T, server *testserver.Store) {
	client := plainClient(t, server)
	create(t, client, "/tenants", "")
	create(t, client, "/tenants/shop", "")
	_, err := client.SetACL("/tenants", zk.WorldACL(zk.PermAdmin), -1)
	locktest.Must(t, err)
	locktest.Unlock(t, locktest.Lock(t, newLocker(t, server, zkstore.Root("/tenants/shop/locks/a")), "job"))
}
