package sessions_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// A contest is a holder and a waiter, on clients of their own.
type contest struct {
	name    string
	locker  *baton.Locker
	holder  *baton.Lock
	granted chan *baton.Lock
}

func startContest(t *testing.T, server *testserver.Store, name string, ttl time.Duration) *contest {
	t.Helper()
	c := &contest{name: name, locker: newLocker(t, server.URL(), baton.TTL(ttl)), granted: make(chan *baton.Lock, 1)}
	c.holder = lock(t, c.locker, name)
	rival := newLocker(t, server.URL(), baton.TTL(ttl))
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		next, err := rival.Lock(t.Context(), name)
		if err != nil {
			t.Errorf("the waiter failed: %v", err)
			return
		}
		if c.holder.Err() == nil || next.Token() <= c.holder.Token() {
			t.Errorf("token %d was granted beside or after token %d", next.Token(), c.holder.Token())
		}
		c.granted <- next
	}()
	testserver.Eventually(t, "the waiter has queued", func() bool {
		claims, _ := c.locker.List(t.Context(), name)
		return len(claims) == 2
	})
	return c
}

// finish waits for the hand-over, and checks that the store ends empty.
func (c *contest) finish(t *testing.T, server *testserver.Store) {
	t.Helper()
	select {
	case next := <-c.granted:
		_ = next.Unlock(t.Context())
	case <-within(t).Done():
		t.Fatal("the waiter was never served")
	}
	if err := lock(t, c.locker, c.name).Unlock(t.Context()); err != nil {
		t.Errorf("the first holder's client cannot lock again: %v", err)
	}
	testserver.Eventually(t, "the store is empty", func() bool { return server.Size(t) == 0 })
}

func TestThreeNodes(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.three(t)
			t.Run("HoldSurvivesTheLeadersDeath", func(t *testing.T) {
				leader := store.leader(t, server)
				defer leader.Restart(t)
				holdSurvives(t, server, leader.Kill)
			})
			t.Run("HoldSurvivesAHungFollower", func(t *testing.T) {
				follower := server.Nodes[0]
				if follower == store.leader(t, server) {
					follower = server.Nodes[1]
				}
				defer follower.Await(t)
				defer follower.Resume()
				holdSurvives(t, server, follower.Pause)
			})
			t.Run("HoldEndsWithoutAQuorumAndLeavesNoOrphan", func(t *testing.T) {
				holdEndsWithoutQuorum(t, server, store.leader(t, server))
			})
			t.Run("LeaderAloneRenewsNothing", func(t *testing.T) {
				leaderAloneRenewsNothing(t, server, store.leader(t, server))
			})
		})
	}
}

func holdSurvives(t *testing.T, server *testserver.Store, fault func()) {
	const ttl = 15 * time.Second // room for an election on a slow machine
	c := startContest(t, server, t.Name(), ttl)
	fault()
	select {
	case <-c.holder.Context().Done():
	case <-time.After(ttl):
	}
	if err := c.holder.Unlock(t.Context()); err != nil {
		t.Errorf("the hold did not survive: %v", err)
	}
	c.finish(t, server)
}

func others(server *testserver.Store, leader *testserver.Process, do func(*testserver.Process)) {
	for _, node := range server.Nodes {
		if node != leader {
			do(node)
		}
	}
}

func holdEndsWithoutQuorum(t *testing.T, server *testserver.Store, leader *testserver.Process) {
	const ttl = 4 * time.Second
	c := startContest(t, server, t.Name(), ttl)
	others(server, leader, (*testserver.Process).Kill)
	time.Sleep(ttl + time.Second)
	if cause := context.Cause(c.holder.Context()); !errors.Is(cause, baton.ErrLost) {
		t.Errorf("after a lease without a quorum, the hold has ended with %v", cause)
	}
	others(server, leader, func(p *testserver.Process) { p.Launch(t) })
	others(server, leader, func(p *testserver.Process) { p.Await(t) })
	c.finish(t, server) // the lost hold is never unlocked
}

// A leader takes a while to notice that its followers are gone, and until then
// answers what needs no quorum.
func leaderAloneRenewsNothing(t *testing.T, server *testserver.Store, leader *testserver.Process) {
	const ttl = 4 * time.Second
	d := newDriver(t, server.URLFor([]string{leader.Addr}))
	c := newClaim(t.Name(), ttl)
	c.ask(t, d.Enqueue, driver.Holding)
	others(server, leader, (*testserver.Process).Pause)
	defer others(server, leader, (*testserver.Process).Resume)
	time.Sleep(ttl / 6) // too long for the last renewal to be shared
	unanswered(t, func(ctx context.Context) error {
		_, err := d.Renew(ctx, c.Claim)
		return err
	})
}
