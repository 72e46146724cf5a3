package zkstore_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
)

func revocation(t *testing.T, d driver.Driver, after time.Duration) driver.Release {
	t.Helper()
	entries, err := d.List(locktest.Context(t), driver.Query{Prefix: "job", Exact: true})
	if err != nil || len(entries) == 0 {
		t.Fatalf("List gave %v, %v", entries, err)
	}
	return driver.Release{Name: "job", ID: entries[0].ID, After: after, Revoke: true, Strict: true}
}

func revocationIsAMarkInTheNode(t *testing.T, server *testserver.Store) {
	const owner = "web-1 (released 1: 1 ms)" // a label that looks like a mark is none
	client, locker := plainClient(t, server), locktest.Open(t, urlOf(server, "", "/marked"))
	held := locktest.Lock(t, locker, "job", baton.Owner(owner))
	locktest.Must(t, locker.Driver().Release(locktest.Context(t), revocation(t, locker.Driver(), time.Minute)))
	children, _, err := client.Children("/marked/job")
	locktest.Must(t, err)
	if data, _, err := client.Get("/marked/job/" + children[0]); string(data) != owner+" (released 1: 60000 ms)" {
		t.Errorf("the node is %q, %v", data, err)
	}
	if claims, err := locker.List(t.Context(), "job"); len(claims) != 1 || !claims[0].Released || claims[0].Owner != owner || claims[0].Token != held.Token() {
		t.Errorf("List gave %+v, %v", claims, err)
	}
}

// Another library's waiter would not remove it.
func aRevokedNodeIsRemovedByItsOwnClient(t *testing.T, server *testserver.Store) {
	client, d := plainClient(t, server), locktest.Open(t, urlOf(server, "", "/own")).Driver()
	c := driver.Claim{Name: "job", ID: strings.Repeat("0", 32), TTL: time.Hour, Notify: func(driver.Notice) {}}
	_, err := d.Enqueue(locktest.Context(t), c)
	locktest.Must(t, err)
	locktest.Must(t, d.Release(locktest.Context(t), revocation(t, d, time.Second)))
	if st, err := d.Renew(locktest.Context(t), c); err != nil || st.State != driver.Gone {
		t.Fatalf("Renew gave %v, %v", st.State, err)
	}
	testserver.Eventually(t, "the node has gone", func() bool { return childCount(t, client, "/own/job") == 0 })
}

func aForeignClaimGoesAtOnceAndItsSuccessorStays(t *testing.T, server *testserver.Store) {
	client, d := plainClient(t, server), locktest.Open(t, urlOf(server, "", "/foreign")).Driver()
	create(t, client, "/foreign", "")
	join := func() { // the same path each time, as the plain recipe gives
		create(t, client, "/foreign/job", "")
		_, err := client.Create("/foreign/job/lock-", nil, zk.FlagEphemeralSequential, zk.WorldACL(zk.PermAll))
		locktest.Must(t, err)
	}
	join()
	r := revocation(t, d, time.Minute)
	locktest.Must(t, d.Release(locktest.Context(t), r))
	locktest.Must(t, client.Delete("/foreign/job", -1)) // which must be empty
	join()
	if err := d.Release(locktest.Context(t), r); !errors.Is(err, driver.ErrGone) || childCount(t, client, "/foreign/job") != 1 {
		t.Errorf("the repeated revocation gave %v", err)
	}
}
