package etcdstore_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/etcdstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	drivertest.Run(t, func(t *testing.T) driver.Driver {
		d, err := driver.Open(t.Context(), server.URL())
		must(t, err)
		return d
	})
}

func TestNewBorrowsAClient(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	client := plainClient(t, server)
	locker, err := baton.New(etcdstore.New(client, etcdstore.Prefix("/shop/")))
	must(t, err)
	held := lock(t, locker, "job")
	if _, err := open(t, "etcd://"+server.Addrs[0]+"/shop").TryLock(t.Context(), "job"); !errors.Is(err, baton.ErrBusy) {
		t.Errorf("a client of the same prefix got %v", err)
	}
	must(t, held.Unlock(t.Context()))
	must(t, locker.Close())
	if left, err := client.Get(within(t), "/shop/", clientv3.WithPrefix()); err != nil || left.Count != 0 {
		t.Errorf("after Close, the client reads %v, %v", left, err)
	}
}

func TestStoredLayout(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	client, locker := plainClient(t, server), open(t, server.URL())
	held := lock(t, locker, "a/b@100%", baton.Limit(3), baton.Owner("web 1"))
	all, err := client.Get(within(t), "/", clientv3.WithPrefix())
	if err != nil || len(all.Kvs) != 1 {
		t.Fatalf("the keys are %v, %v", all, err)
	}
	if kv := all.Kvs[0]; !regexp.MustCompile(`^/baton/a%2Fb%40100%25/@[0-9a-f]{32}$`).Match(kv.Key) ||
		string(kv.Value) != "1 2 3 web 1" || kv.CreateRevision != held.Token() || kv.Lease == 0 {
		t.Errorf("the key of token %d is %v", held.Token(), kv)
	}

	_, err = client.Put(within(t), "/baton/job/@newer", "2 0 0 web-2")
	must(t, err)
	if _, err := locker.Lock(within(t), "job"); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("behind a claim in another format, Lock gave %v", err)
	}
	testserver.Eventually(t, "the refused claim is removed", func() bool { return server.Size(t) == 2 })
}

func TestATTLThatTheServerLengthens(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	client, d := plainClient(t, server), open(t, server.URL()).Driver()
	for digit, c := range map[string]struct {
		ttl     time.Duration
		seconds int64
	}{"1": {time.Second, 2}, "2": {30*time.Second + time.Millisecond, 31}} {
		claim := newClaim(digit, digit, c.ttl)
		if st := ask(t, d.Enqueue, claim, driver.Holding); st.Lease > c.ttl {
			t.Errorf("the lease is %v for a TTL of %v", st.Lease, c.ttl)
		}
		granted := func(id clientv3.LeaseID) bool {
			lease, err := client.TimeToLive(within(t), id)
			return err == nil && lease.GrantedTTL == c.seconds
		}
		testserver.Eventually(t, fmt.Sprintf("a TTL of %v gets a lease of %d s", c.ttl, c.seconds), func() bool {
			_, _ = d.Enqueue(within(t), claim) // on a slow machine the first lease may be over
			leases, err := client.Leases(within(t))
			return err == nil && slices.ContainsFunc(leases.Leases, func(l clientv3.LeaseStatus) bool { return granted(l.ID) })
		})
	}
}

// Such a release moves the key to a lease that its owner's renewals do not reach.
func TestAnotherClientsDelayedReleaseEndsRenewals(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	owner, other := open(t, server.URL()).Driver(), open(t, server.URL()).Driver()
	for digit, state := range []driver.State{driver.Holding, driver.Waiting} {
		claim := newClaim("job", strconv.Itoa(digit), time.Hour)
		ask(t, owner.Enqueue, claim, state)
		must(t, other.Release(within(t), driver.Release{Name: claim.Name, ID: claim.ID, After: time.Minute}))
		ask(t, owner.Renew, claim, driver.Gone)
	}
	if n := server.Size(t); n != 2 {
		t.Errorf("%d of the two claims are kept for the delay", n)
	}
}

func TestCompactionIsNoLossOfData(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	client, d := plainClient(t, server), open(t, server.URL()).Driver()
	c := newClaim("job", "1", time.Minute)
	ask(t, d.Enqueue, c, driver.Holding)
	for range 2 {
		put, err := client.Put(within(t), "other", "")
		must(t, err)
		_, err = client.Compact(within(t), put.Header.Revision)
		must(t, err)
		time.Sleep(1500 * time.Millisecond) // too long for the last renewal to be shared
		if grace := ask(t, d.Renew, c, driver.Holding).Grace; grace != nil {
			t.Fatal(grace)
		}
	}
}
