package etcdstore_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestAHoldPassesBetweenClientsOfAPlainUser(t *testing.T) {
	t.Parallel()
	url := urlOf(startWithUsers(t), "app:s3cret@", "/baton")
	first, second := open(t, url, baton.TTL(time.Minute)), open(t, url)
	held := lock(t, first, "job")
	handle, err := held.Detach(within(t))
	must(t, err)
	waiter := locktest.QueueUp(t, second, "job")
	must(t, first.Close()) // which revokes its own lease

	taken, err := second.Attach(within(t), handle)
	must(t, err)
	if claims, err := second.Holders(within(t), "job"); taken.Token() != held.Token() || len(claims) != 1 || claims[0].Token != held.Token() || claims[0].Released {
		t.Errorf("token %d became %d, and the holders are %+v, %v", held.Token(), taken.Token(), claims, err)
	}
	waiter.MustStillWait(t)
	locktest.Unlock(t, taken)
	waiter.Await(t)
}

func TestOnlyADetachedHoldCanBeAttached(t *testing.T) {
	t.Parallel()
	d := open(t, etcdserver.Start(t).URL()).Driver()
	c := newClaim("job", "1", time.Minute)
	token := ask(t, d.Enqueue, c, driver.Holding).Token
	c.Held = true
	mover := d.(driver.Mover)
	attach := func(token int64, want driver.State) {
		t.Helper()
		ask(t, func(ctx context.Context, c driver.Claim) (driver.Status, error) { return mover.Attach(ctx, c, token) }, c, want)
	}
	attach(token, driver.Gone)
	ask(t, mover.Detach, c, driver.Holding)
	ask(t, mover.Detach, c, driver.Holding)
	attach(token+1, driver.Gone)
	attach(token, driver.Holding)

	must(t, d.Release(within(t), driver.Release{Name: c.Name, ID: c.ID, After: time.Minute, Strict: true}))
	attach(token, driver.Gone)
	ask(t, d.Renew, c, driver.Gone)
	if entries, err := d.List(within(t), driver.Query{}); len(entries) != 1 || !entries[0].Released {
		t.Errorf("during the delay, List gives %+v, %v", entries, err)
	}
}

func TestAHoldGoesOnThroughAndAfterAMinHoldThatOutlastsItsTTL(t *testing.T) {
	t.Parallel()
	const ttl = 4 * time.Second
	server := etcdserver.Start(t)
	d, rival := open(t, server.URL()).Driver(), open(t, server.URL())
	c := newClaim("job", "1", ttl)
	token := ask(t, d.Enqueue, c, driver.Holding).Token
	c.Held = true
	leases := map[int64]bool{}
	for client, end := plainClient(t, server), time.Now().Add(ttl*3/2); time.Since(end) < ttl/2; time.Sleep(ttl / 16) {
		c.Keep = max(0, time.Until(end))
		if st := ask(t, d.Renew, c, driver.Holding); st.Token != token || st.Lease < ttl*2/3 {
			t.Fatalf("with %v to keep, the status is %+v", c.Keep, st)
		}
		if claims, err := rival.Holders(within(t), "job"); len(claims) != 1 || claims[0].Released {
			t.Fatalf("with %v to keep, the holders are %+v, %v", c.Keep, claims, err)
		}
		key, err := client.Get(within(t), "/baton/job/@"+c.ID)
		must(t, err)
		leases[key.Kvs[0].Lease] = true
	}
	if len(leases) < 2 || len(leases) > 4 { // two, unless a renewal was slow
		t.Errorf("the key has been on %d leases", len(leases))
	}
}

func TestALateRenewalDoesNotShortenAMinHold(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	client, d := plainClient(t, server), open(t, server.URL()).Driver()
	c := newClaim("job", "1", time.Minute)
	ask(t, d.Enqueue, c, driver.Holding)
	c.Held = true
	for _, c.Keep = range []time.Duration{time.Hour, 2 * time.Hour, 0, time.Hour} {
		ask(t, d.Renew, c, driver.Holding)
	}
	key, err := client.Get(within(t), "/baton/job/@"+c.ID)
	must(t, err)
	if lease, err := client.TimeToLive(within(t), clientv3.LeaseID(key.Kvs[0].Lease)); err != nil || lease.GrantedTTL < 7200 {
		t.Errorf("the lease is %+v, %v", lease, err)
	}
}

func TestAHoldThatHasEndedLeavesNoLongLease(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	client := plainClient(t, server)
	const day = 24 * time.Hour
	for name, round := range map[string]struct {
		keep    time.Duration // moves the key to another lease
		release driver.Release
	}{
		"released":             {},
		"with a delay":         {release: driver.Release{After: time.Minute}},
		"broken":               {release: driver.Release{After: time.Minute, Revoke: true}},
		"during a MinHold":     {keep: 2 * day},
		"broken while it kept": {keep: 2 * day, release: driver.Release{After: time.Minute, Revoke: true}},
	} {
		first, second := open(t, server.URL()), open(t, server.URL())
		c := newClaim(name, "1", day)
		c.ID = fmt.Sprintf("%032x", name[:min(len(name), 16)])
		ask(t, first.Driver().Enqueue, c, driver.Holding)
		c.Held = true
		ask(t, first.Driver().(driver.Mover).Detach, c, driver.Holding)
		must(t, first.Close())
		c.Keep = round.keep
		ask(t, second.Driver().Renew, c, driver.Holding)
		round.release.Name, round.release.ID, round.release.Strict = c.Name, c.ID, true
		must(t, second.Driver().Release(within(t), round.release))
		testserver.Eventually(t, name+": no lease of a day is left", func() bool {
			all, err := client.Leases(within(t))
			must(t, err)
			return !slices.ContainsFunc(all.Leases, func(l clientv3.LeaseStatus) bool {
				lease, err := client.TimeToLive(within(t), l.ID)
				must(t, err)
				return lease.TTL > 3600
			})
		})
	}
}
