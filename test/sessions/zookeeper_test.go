package sessions_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

// From 3.8.4 on, asking whether "/" exists needs the right to read it. Older
// servers do not check that, so the test also looks at the requests.
func TestZooKeeperRenewalsNeedNoRightToTheTopNode(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	zkserver.CloseTop(t, server, "/baton")
	var named atomic.Bool
	tap := newTap(t, server.Addrs[0], func(request []byte) {
		if bytes.Contains(request, []byte("\x00\x00\x00\x01/")) { // a path is its length and its bytes
			named.Store(true)
		}
	})
	const ttl = 10 * time.Second // a dozen servers start at the same time
	held := lock(t, newLocker(t, server.URLFor([]string{tap.addr}), baton.TTL(ttl)), "job")
	time.Sleep(ttl)
	if err := held.Unlock(within(t)); err != nil || named.Load() {
		t.Errorf("Unlock gave %v; a request named the top node: %v", err, named.Load())
	}
}

// The reply about one node has 88 bytes, and a node in a shared request adds 9.
func TestZooKeeperHoldersRenewalsShareRequestsOnASlowServer(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	var slow atomic.Bool
	tap := newTap(t, server.Addrs[0], func([]byte) {
		if slow.Load() {
			time.Sleep(20 * time.Millisecond)
		}
	})
	d, claims := newDriver(t, server.URLFor([]string{tap.addr})), make([]*claim, 500)
	for i := range claims {
		claims[i] = newClaim(strings.Repeat("/", 512), long) // the longest path
		claims[i].Mode = driver.Shared
		claims[i].ask(t, d.Enqueue, driver.Holding)
		claims[i].Held = true
	}
	slow.Store(true)
	renewAll := func() (gone []int) {
		states := make([]driver.Status, len(claims))
		var all errgroup.Group
		for i, c := range claims {
			all.Go(func() (err error) {
				states[i], err = d.Renew(within(t), c.Claim)
				return err
			})
		}
		locktest.Must(t, all.Wait())
		for i, st := range states {
			if st.State != driver.Holding {
				gone = append(gone, i)
			}
		}
		return gone
	}
	before := tap.received.Load()
	if gone, each := renewAll(), int(tap.received.Load()-before)/len(claims); gone != nil || each > 44 {
		t.Errorf("claims %v are gone, and each renewal read %d bytes", gone, each)
	}
	locktest.Must(t, newDriver(t, server.URL()).Release(within(t), claims[300].release()))
	if gone := renewAll(); !slices.Equal(gone, []int{300}) {
		t.Errorf("claims %v are gone, want only the one that was removed", gone)
	}
}

// By default the shortest session is two ticks, and the leader hears of a follower's
// clients only twice in each. Other tests' servers leave far more room.
func TestZooKeeperWithItsDefaultTickTellsAHolderFirst(t *testing.T) {
	t.Parallel()
	server := zkserver.EnsembleWith(t, zkserver.Defaults()...)
	leader := zkserver.Leader(t, server)
	follower := server.Nodes[0]
	if follower == leader {
		follower = server.Nodes[1]
	}
	const ttl = 4 * time.Second
	held := lock(t, newLocker(t, server.URLFor([]string{follower.Addr}), baton.TTL(ttl)), "job")
	waiter := locktest.QueueUp(t, newLocker(t, server.URLFor([]string{leader.Addr})), "job")
	time.Sleep(ttl)
	locktest.Must(t, held.Err())
	follower.Pause()
	defer follower.Resume()
	if waiter.Await(t); held.Err() == nil {
		t.Error("the waiter began before the holder was told")
	}
}

// Long names make 1,600 claims as large as 25,000 usual ones.
func TestZooKeeperOutlivesAClientWithManyClaims(t *testing.T) {
	t.Parallel()
	server := zkserver.EnsembleWith(t, append(zkserver.Defaults(), "maxSessionTimeout=8000")...)
	large := newDriver(t, server.URL())
	var claims errgroup.Group
	claims.SetLimit(16)
	for i := range 1600 {
		claims.Go(func() error {
			c := newClaim(fmt.Sprint(strings.Repeat("/", 500), i%400), time.Hour)
			c.Mode = driver.Shared
			_, err := large.Enqueue(t.Context(), c.Claim)
			return err
		})
	}
	if err := claims.Wait(); err != nil {
		t.Fatal(err)
	}
	if n := zkserver.Stat(zkserver.Leader(t, server).Addr, "ephemerals_count"); n != "1600" {
		t.Fatalf("the ensemble has %q claims", n)
	}
	_ = large.Close() // which leaves the sessions to expire, as a kill does
	testserver.Eventually(t, "all servers serve, and have dropped the claims", func() bool {
		for _, addr := range server.Addrs {
			if zkserver.Stat(addr, "ephemerals_count") != "0" {
				return false
			}
		}
		return true
	})
	leader := zkserver.Leader(t, server)
	leader.Restart(t)
	lock(t, newLocker(t, server.URLFor([]string{leader.Addr})), "job")
}
