package sessions_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

// A trial has a client behind a link, whose session another claim keeps open.
type trial struct {
	name          string
	link          *link.Link
	direct, cut   driver.Driver
	sessionKeeper *claim
}

func TestClaimsOnASharedSession(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			for name, run := range map[string]func(*testing.T, trial){
				"LostReplyIsFoundByID":            lostReplyIsFound,
				"LostRequestLeavesNothing":        lostRequestLeavesNothing,
				"LateRequestLeavesNothing":        lateRequestLeavesNothing,
				"UnconfirmedReleaseIsFinished":    unconfirmedReleaseIsFinished,
				"ReleaseWakesOnlyTheNext":         releaseWakesOnlyTheNext,
				"WatchSurvivesAReconnect":         watchSurvivesAReconnect,
				"LeaseIsNeverLongerThanAShortTTL": leaseIsNeverLonger,
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					tr := trial{name: name, link: link.New(t, server), sessionKeeper: newClaim(name+" keeper", long)}
					tr.direct, tr.cut = newDriver(t, server.URL()), newDriver(t, tr.link.URL())
					tr.sessionKeeper.ask(t, tr.cut.Enqueue, driver.Holding)
					run(t, tr)
					tr.sessionKeeper.ask(t, tr.cut.Renew, driver.Holding)
				})
			}
		})
	}
}

// unanswered makes a call that the link keeps from being answered.
func unanswered(t *testing.T, call func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if call(ctx) == nil {
		t.Fatal("a call succeeded on a broken link")
	}
}

// enqueueUnanswered breaks the link just after a renewal, so that the first
// request to meet the fault is the one that adds the claim.
func (tr trial) enqueueUnanswered(t *testing.T, fault func()) *claim {
	t.Helper()
	c := newClaim(tr.name, long)
	warm := newClaim(tr.name, long) // so that the name's parent node exists
	warm.ask(t, tr.cut.Enqueue, driver.Holding)
	testserver.Eventually(t, "the session has just been renewed", func() bool {
		const shared = storekit.DefaultGrace / 8 // for how long a renewal serves other calls
		time.Sleep(shared)
		began := time.Now()
		warm.ask(t, tr.cut.Renew, driver.Holding)
		return time.Since(began) < shared/2
	})
	fault()
	unanswered(t, func(ctx context.Context) error {
		_, err := tr.cut.Enqueue(ctx, c.Claim)
		return err
	})
	if err := tr.direct.Release(within(t), warm.release()); err != nil {
		t.Fatal(err)
	}
	return c
}

func lostReplyIsFound(t *testing.T, tr trial) {
	c := tr.enqueueUnanswered(t, tr.link.DropReplies)
	added := awaitQueue(t, tr.direct, tr.name, 1)[0]
	tr.link.Reset()
	tr.link.Heal()
	if st := c.ask(t, tr.cut.Enqueue, driver.Holding); st.Token != added.Token {
		t.Errorf("the token is %d, and %d in the store", st.Token, added.Token)
	}
	awaitQueue(t, tr.direct, tr.name, 1)
}

func lostRequestLeavesNothing(t *testing.T, tr trial) {
	c := tr.enqueueUnanswered(t, tr.link.DropRequests)
	tr.link.Reset()
	tr.link.Heal()
	c.ask(t, tr.cut.Enqueue, driver.Gone)
	newClaim(tr.name, long).ask(t, tr.cut.Enqueue, driver.Holding)
}

func lateRequestLeavesNothing(t *testing.T, tr trial) {
	c := tr.enqueueUnanswered(t, tr.link.DropRequests)
	unanswered(t, func(ctx context.Context) error { return tr.cut.Release(ctx, c.release()) })
	tr.link.Heal()
	tr.sessionKeeper.ask(t, tr.cut.Renew, driver.Holding) // what was held back has arrived
	awaitQueue(t, tr.direct, tr.name, 0)
}

func unconfirmedReleaseIsFinished(t *testing.T, tr trial) {
	c := newClaim(tr.name, long)
	c.ask(t, tr.cut.Enqueue, driver.Holding)
	tr.link.Refuse()
	unanswered(t, func(ctx context.Context) error { return tr.cut.Release(ctx, c.release()) })
	c.ask(t, tr.cut.Renew, driver.Gone)
	awaitQueue(t, tr.direct, tr.name, 1)
	tr.link.Heal()
	awaitQueue(t, tr.direct, tr.name, 0)
}

func releaseWakesOnlyTheNext(t *testing.T, tr trial) {
	var queue []*claim
	for i := range 12 {
		queue = append(queue, newClaim(tr.name, long))
		queue[i].ask(t, tr.cut.Enqueue, map[bool]driver.State{true: driver.Holding, false: driver.Waiting}[i == 0])
	}
	for i := 1; i < len(queue); i++ {
		if err := tr.cut.Release(within(t), queue[i-1].release()); err != nil {
			t.Fatal(err)
		}
		testserver.Eventually(t, "the next is woken", func() bool { return queue[i].notices.Load() > 0 })
		queue[i].ask(t, tr.cut.Renew, driver.Holding)
		for _, later := range queue[i+1:] {
			if later.notices.Load() > 0 {
				t.Fatalf("release %d woke a claim that it did not unblock", i)
			}
		}
	}
}

func watchSurvivesAReconnect(t *testing.T, tr trial) {
	holder, waiter := newClaim(tr.name, long), newClaim(tr.name, long)
	holder.ask(t, tr.direct.Enqueue, driver.Holding)
	waiter.ask(t, tr.cut.Enqueue, driver.Waiting)
	waiter.ask(t, tr.cut.Renew, driver.Waiting)
	tr.link.Refuse()
	if err := tr.direct.Release(within(t), holder.release()); err != nil {
		t.Fatal(err)
	}
	tr.link.Heal()
	testserver.Eventually(t, "the waiter is woken", func() bool { return waiter.notices.Load() > 0 })
	waiter.ask(t, tr.cut.Renew, driver.Holding)
}

// Both servers lengthen this TTL to two seconds.
func leaseIsNeverLonger(t *testing.T, tr trial) {
	c := newClaim(tr.name, 1200*time.Millisecond)
	if st := c.ask(t, tr.cut.Enqueue, driver.Holding); st.Lease > c.TTL || st.Lease < c.TTL*2/3 {
		t.Errorf("the lease is %v for a TTL of %v", st.Lease, c.TTL)
	}
}

// It is not parallel, since it counts the whole process's goroutines.
func TestHoldsCostNoGoroutineOrConnection(t *testing.T) {
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			server := store.one(t)
			network := link.New(t, server)
			locker := newLocker(t, network.URL())
			lock(t, locker, "first")
			conns, goroutines := network.Conns(), runtime.NumGoroutine()
			for i := range 300 {
				lock(t, locker, fmt.Sprint("name ", i))
			}
			testserver.Eventually(t, "nothing has grown with the holds", func() bool {
				return network.Conns() <= conns && runtime.NumGoroutine() < goroutines+10
			})
		})
	}
}
