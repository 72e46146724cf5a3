package etcdstore_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/testserver"
)

const smallQuota = "--quota-backend-bytes=500000"

func TestHoldsAreRenewedAndReleasedInAFullDatabase(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	client, d := plainClient(t, server), open(t, server.URL()).Driver()
	claims := make([]driver.Claim, 100)
	for i := range claims {
		claims[i] = newClaim(fmt.Sprint(i), "0", time.Minute)
		claims[i].ID = fmt.Sprintf("%032x", i)
		ask(t, d.Enqueue, claims[i], driver.Holding)
	}
	broken, waiter := newClaim("job", "a", time.Minute), newClaim("job", "b", time.Minute)
	ask(t, d.Enqueue, broken, driver.Holding)
	ask(t, d.Enqueue, waiter, driver.Waiting)
	_, err := client.Put(within(t), "filler", strings.Repeat("x", 600_000))
	must(t, err)
	server.Nodes[0].Args = append(server.Nodes[0].Args, smallQuota)
	server.Nodes[0].Restart(t)
	testserver.Eventually(t, "the database is full", func() bool {
		status, err := client.Status(within(t), server.Addrs[0])
		return err == nil && status.DbSize > 500_000
	})
	if _, err := d.Enqueue(within(t), newClaim("new", "c", time.Minute)); !errors.Is(err, driver.ErrRefused) {
		t.Fatalf("a new claim gave %v", err)
	}

	var calls sync.WaitGroup
	for _, c := range claims {
		calls.Go(func() {
			if st, err := d.Renew(within(t), c); err != nil || st.State != driver.Holding {
				t.Errorf("a renewal gave %v, %v", st.State, err)
			}
			if err := d.Release(within(t), driver.Release{Name: c.Name, ID: c.ID, Strict: true}); err != nil {
				t.Errorf("a release gave %v", err)
			}
		})
	}
	calls.Wait()
	_, err = client.Delete(within(t), "/baton/job/@"+broken.ID)
	must(t, err)
	if err := d.Release(within(t), driver.Release{Name: broken.Name, ID: broken.ID, Strict: true}); !errors.Is(err, driver.ErrGone) {
		t.Errorf("the release of a broken claim gave %v", err)
	}
	ask(t, d.Renew, waiter, driver.Holding)
	if n := server.Size(t); n != 2 {
		t.Errorf("%d keys are left for the filler and one claim", n)
	}
}

// etcd makes the writes that are under way when it fills up, and yet refuses them.
// Its followers hold them up here, so that all are let in before it is full.
func TestAClaimThatIsUnderWayWhenTheDatabaseFillsLeavesNoKey(t *testing.T) {
	t.Parallel()
	server := etcdserver.ClusterWith(t, smallQuota, "--backend-batch-limit=1") // so that it measures its file after each write
	leader := etcdserver.Leader(t, server)
	client := plainClient(t, &testserver.Store{Addrs: []string{leader.Addr}})
	d := open(t, server.URLFor([]string{leader.Addr})).Driver()
	ask(t, d.Enqueue, newClaim("keeps the lease", "0", time.Hour), driver.Holding)
	followers := slices.DeleteFunc(slices.Clone(server.Nodes), func(p *testserver.Process) bool { return p == leader })
	for _, p := range followers {
		p.Pause()
	}
	var calls sync.WaitGroup
	for _, key := range []string{"a", "b", "c", "d"} {
		calls.Go(func() { _, _ = client.Put(within(t), key, strings.Repeat("x", 400_000)) })
	}
	time.Sleep(100 * time.Millisecond)
	var err error
	calls.Go(func() { _, err = d.Enqueue(within(t), newClaim("job", "1", time.Hour)) })
	time.Sleep(100 * time.Millisecond)
	for _, p := range followers {
		p.Resume()
	}
	calls.Wait()
	left, listErr := d.List(within(t), driver.Query{Prefix: "job"})
	must(t, listErr)
	if errors.Is(err, driver.ErrRefused) && len(left) > 0 {
		t.Errorf("the claim got %v, and is in the store", err)
	}
}
