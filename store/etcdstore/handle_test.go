package etcdstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/locktest"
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
