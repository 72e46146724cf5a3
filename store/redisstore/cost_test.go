package redisstore_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// reads counts the single fields that the scripts read during work.
func reads(t *testing.T, server *testserver.Store, work func()) int {
	t.Helper()
	before := calls(t, server.Nodes[0], "hget")
	work()
	return calls(t, server.Nodes[0], "hget") - before
}

func claimAs(name string, mode driver.Mode, limit int) driver.Claim {
	c := newClaim(name, long)
	c.Mode, c.Limit = mode, limit
	return c
}

func holders(t *testing.T, d driver.Driver, name string) (n int) {
	t.Helper()
	entries, err := d.List(locktest.Context(t), driver.Query{Prefix: name, Exact: true, Holders: true})
	locktest.Must(t, err)
	for _, e := range entries {
		if e.State == driver.Holding {
			n++
		}
	}
	return n
}

func TestAClaimWithAHugeLimitLeavesNoCostBehind(t *testing.T) {
	t.Parallel()
	const crowd = 2000
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	enqueue(t, d, claimAs("x", driver.Counted, 3), driver.Holding) // so that the client never idles
	fill(t, d, crowd, func(int) driver.Claim { return claimAs("x", driver.Counted, 3) })
	queue := list(t, d, "x")[1:]
	handOffs := func() int {
		return reads(t, server, func() {
			for range 10 {
				release(t, d, driver.Claim{Name: "x", ID: queue[0].ID}, 0)
				queue = queue[1:]
			}
		})
	}
	usual := handOffs()

	huge := claimAs("x", driver.Counted, 1_000_000)
	enqueue(t, d, huge, driver.Holding)
	if n, held := handOffs(), holders(t, d, "x"); n != usual || held != 4 {
		t.Errorf("while it holds, hand-offs read %d fields in place of %d, and there are %d holders", n, usual, held)
	}
	release(t, d, huge, 0)
	large := claimAs("x", driver.Counted, crowd/2)
	enqueue(t, d, large, driver.Waiting)
	release(t, d, large, 0)
	if n := handOffs(); n != usual {
		t.Errorf("after it has left, hand-offs read %d fields in place of %d", n, usual)
	}
}

func TestSharedHoldersReadOnlyTheirOwnClaims(t *testing.T) {
	t.Parallel()
	const crowd = 5000
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	claims := fill(t, d, crowd, func(int) driver.Claim { return claimAs("x", driver.Shared, 0) })
	if n := reads(t, server, func() {
		inParallel(t, crowd, func(ctx context.Context, i int) error {
			claims[i].Held = true
			if st, err := d.Renew(ctx, claims[i]); err != nil || st.State != driver.Holding {
				return fmt.Errorf("a held claim is %v: %w", st.State, err)
			}
			return nil
		})
	}); n > crowd {
		t.Errorf("%d renewals read %d fields", crowd, n)
	}
	if n := reads(t, server, func() {
		enqueue(t, d, claimAs("x", driver.Shared, 0), driver.Holding)
		release(t, d, claims[crowd/2], 0)
		enqueue(t, d, newClaim("x", long), driver.Waiting)
	}); n > 10 {
		t.Errorf("two joins and a release read %d fields", n)
	}
}

func TestListingTheHoldersSkipsTheWaiters(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	for mode, limit := range map[driver.Mode]int{driver.Exclusive: 0, driver.Counted: 10} {
		fill(t, d, 500, func(int) driver.Claim { return claimAs(mode.String(), mode, limit) })
		var held int
		if n := reads(t, server, func() { held = holders(t, d, mode.String()) }); n > 30 || held != max(limit, 1) {
			t.Errorf("%v: %d fields were read for %d holders", mode, n, held)
		}
	}
}

func TestAnUncontendedCycleRunsSevenCommandsInItsScripts(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	cycle := func() int {
		c := newClaim("x", long)
		enqueue(t, d, c, driver.Holding)
		release(t, d, c, 0)
		return calls(t, server.Nodes[0], "time|hmget|hset|hdel|exists|pexpireat|persist|publish")
	}
	if before, after := cycle(), cycle(); after-before != 7 {
		t.Errorf("it ran %d", after-before)
	}
}

func TestAClientsOwnWaiterIsReportedAndWokenLikeAnyOther(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d, holder, next, notices := openDriver(t, server.URL()), newClaim("x", long), newClaim("x", long), make(chan driver.Notice, 100)
	next.Notify = func(n driver.Notice) { notices <- n }
	enqueue(t, d, holder, driver.Holding)
	st := enqueue(t, d, next, driver.Waiting)
	<-notices // the hint that follows the subscription
	next.Held = true
	if renewed, err := d.Renew(locktest.Context(t), next); err != nil || renewed.State != driver.Waiting || st.Ahead != holder.ID {
		t.Errorf("behind %q, and before its release, the renewal gave %+v, %v", st.Ahead, renewed, err)
	}
	before := calls(t, server.Nodes[0], "publish")
	release(t, d, holder, 0)
	if n, published := <-notices, calls(t, server.Nodes[0], "publish")-before; n.Token != st.Token || published != 1 {
		t.Errorf("the notice is %+v, after %d messages", n, published)
	}
}
