package redlock_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redlock"
)

func TestHungServerIsNotWaitedForAndIsCleanedUpLater(t *testing.T) {
	f := start(t)
	f.servers.Nodes[0].Pause()
	const cycles = 10
	for range cycles {
		c := newClaim("job")
		f.enqueue(c, driver.Holding)
		f.renew(c, driver.Holding)
		f.release(c)
	}
	// No call has even sat out the brief wait for a straggler.
	if f.GaveUpOn(0) {
		t.Error("a call waited for the hung server")
	}
	testserver.Eventually(t, "its requests are still open", func() bool { return f.Backlog(0) >= 2*cycles })

	f.servers.Nodes[0].Resume()
	f.Drain()
	if stats := f.redis[0].Info(f.ctx, "commandstats").Val(); !strings.Contains(stats, "cmdstat_set:") {
		t.Error("the server never ran the late requests")
	}
	if size := f.servers.Size(t); size != 0 || f.Tracked() != 0 {
		t.Errorf("%d keys are left in the servers, and %d claims in the client", size, f.Tracked())
	}
}

func TestBacklogOfAHungServerStopsGrowing(t *testing.T) {
	f := start(t)
	c := newClaim("job")
	f.enqueue(c, driver.Holding)
	f.servers.Nodes[2].Pause()
	testserver.Eventually(t, "renewals leave the server out", func() bool {
		before := f.Backlog(2)
		for range 50 {
			f.renew(c, driver.Holding)
		}
		return before >= redlock.MaxBacklog && f.Backlog(2) == before
	})
	f.servers.Nodes[2].Resume()
	testserver.Eventually(t, "the backlog is gone", func() bool { return f.Backlog(2) == 0 })
	f.servers.Nodes[0].Kill()
	testserver.Eventually(t, "the server counts again", func() bool {
		st, err := f.Enqueue(f.ctx, newClaim("other"))
		return err == nil && st.State == driver.Holding
	})
}

func TestMinorityIsUndone(t *testing.T) {
	f := start(t)
	f.do(0, "SET", "job", "theirs")
	f.do(1, "SET", "job", "theirs")
	if st := f.enqueue(newClaim("job"), driver.Busy); st.Recheck <= 0 {
		t.Errorf("Recheck = %v", st.Recheck)
	}
	f.Drain()
	if !f.has(0, "job") || !f.has(1, "job") || f.has(2, "job") || f.Tracked() != 0 {
		t.Error("the servers or the client are not as they were")
	}
}

func TestSplitVoteDoesNotWaitForAHungServer(t *testing.T) {
	f := start(t)
	f.do(0, "SET", "job", "theirs")
	f.servers.Nodes[2].Pause()
	f.enqueue(newClaim("job"), driver.Busy)
	if !f.GaveUpOn(2) {
		t.Error("the next split vote would wait for the server again")
	}
	f.servers.Nodes[2].Resume()
	f.Drain()
	if f.has(1, "job") || f.has(2, "job") || f.GaveUpOn(2) {
		t.Error("the claim was not undone, or the server is still given up on")
	}
}

func TestHoldSpreadsToAllServersAndOutlivesAnyOne(t *testing.T) {
	f := start(t)
	f.do(2, "SET", "job", "a loser's")
	c := newClaim("job")
	var token int64
	testserver.Eventually(t, "two servers grant", func() bool {
		c = newClaim("job")
		st, err := f.Enqueue(f.ctx, c)
		token = st.Token
		return err == nil && st.State == driver.Holding
	})
	f.do(2, "DEL", "job")
	testserver.Eventually(t, "the third has the claim", func() bool {
		f.renew(c, driver.Holding)
		return f.has(2, "job")
	})
	f.servers.Nodes[0].Kill()
	if got := f.renew(c, driver.Holding).Token; got != token {
		t.Errorf("the token changed from %d to %d", token, got)
	}
	connect(t, f.servers).enqueue(newClaim("job"), driver.Busy)
}

func TestClaimOnAMinorityIsGoneAndDoesNotSpread(t *testing.T) {
	f := start(t)
	f.servers.Nodes[2].Kill()
	c := newClaim("job")
	f.enqueue(c, driver.Holding)
	f.do(1, "DEL", "job")
	if st, err := f.Renew(f.ctx, c); err == nil {
		t.Errorf("with one server for and one against, Renew = %v", st.State)
	}
	testserver.Eventually(t, "the dead server's requests have failed", func() bool { return f.Backlog(2) == 0 })
	f.servers.Nodes[2].Restart(t)
	testserver.Eventually(t, "the claim is gone", func() bool {
		st, err := f.Renew(f.ctx, c)
		return err == nil && st.State == driver.Gone
	})
	if f.Drain(); f.has(1, "job") {
		t.Error("the claim came back")
	}
}

func TestTokensRiseWhenTheServerWithTheFastClockDies(t *testing.T) {
	f := start(t)
	ahead := time.Now().Add(time.Hour).UnixMicro()
	f.do(0, "SET", "baton:recipe:{all}:token", ahead)
	f.servers.Nodes[2].Kill()
	first := newClaim("job")
	high := f.enqueue(first, driver.Holding).Token
	f.release(first)
	f.Drain()

	f.servers.Nodes[0].Kill()
	f.servers.Nodes[2].Restart(t)
	if next := connect(t, f.servers).enqueue(newClaim("job"), driver.Holding).Token; high <= ahead || next <= high {
		t.Errorf("the tokens after %d were %d and %d", ahead, high, next)
	}
}

func TestRestartGraceKeepsAnEmptyServerFromASecondMajority(t *testing.T) {
	f := start(t)
	f.servers.Nodes[2].Kill()
	f.enqueue(newClaim("job"), driver.Holding)
	f.Drain()
	f.servers.Nodes[1].Restart(t)
	f.servers.Nodes[2].Restart(t)

	wary := connect(t, f.servers, redlock.RestartGrace(time.Hour))
	second := newClaim("job")
	if st, err := wary.Enqueue(f.ctx, second); err == nil || !strings.Contains(err.Error(), "restart_grace") {
		t.Errorf("Enqueue = %v, %v", st.State, err)
	}
	wary.release(second)
	wary.Drain()

	// With a grace below the lease, the second holder that it exists to prevent.
	hasty := connect(t, f.servers, redlock.RestartGrace(time.Second))
	testserver.Eventually(t, "the grace has passed", func() bool {
		st, err := hasty.Enqueue(f.ctx, second)
		return err == nil && st.State == driver.Holding
	})
}

func TestWithoutAMajorityTheStoreIsUnavailableAndThenRecovers(t *testing.T) {
	t.Parallel()
	servers := redisserver.Redlock(t)
	locker, err := baton.Open(t.Context(), servers.URL(), baton.TTL(2*time.Second))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = locker.Close() }()
	held, err := locker.Lock(t.Context(), "held")
	if err != nil {
		t.Fatal(err)
	}
	servers.Nodes[0].Kill()
	servers.Nodes[1].Kill()
	if _, err := locker.TryLock(t.Context(), "job"); !errors.Is(err, baton.ErrUnavailable) {
		t.Errorf("TryLock: %v", err)
	}
	if _, err := locker.List(t.Context(), ""); !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), servers.Addrs[1]) {
		t.Errorf("List: %v", err)
	}
	if <-held.Context().Done(); !errors.Is(held.Err(), baton.ErrLost) {
		t.Errorf("the hold ended with %v", held.Err())
	}
	servers.Nodes[0].Restart(t)
	if _, err := locker.Lock(t.Context(), "job", baton.Wait(time.Minute)); err != nil {
		t.Error(err)
	}
}

func TestListAndBreakGoByTheMajority(t *testing.T) {
	f := start(t)
	f.do(0, "SET", "job/minority", "theirs")
	for server, seconds := range []int{3000, 1000} {
		f.do(server, "SET", "job/majority", "theirs", "EX", seconds)
	}
	f.do(2, "SET", "job/majority", "theirs")
	var entries []driver.Entry
	testserver.Eventually(t, "all three servers are heard", func() bool {
		var err error
		entries, err = f.List(f.ctx, driver.Query{Prefix: "job/"})
		return err == nil && len(entries) == 1
	})
	if e := entries[0]; e.Name != "job/majority" || (time.Until(e.Expires)-3000*time.Second).Abs() > 5*time.Minute {
		t.Errorf("List = %+v", e)
	}
	f.release(driver.Claim{Name: entries[0].Name, ID: entries[0].ID})
	if f.Drain(); f.servers.Size(t) != 1 {
		t.Errorf("%d keys are left", f.servers.Size(t))
	}
}

func TestKeyOfTheWrongTypeOnAMajorityIsRefused(t *testing.T) {
	f := start(t)
	f.do(0, "RPUSH", "cart", "phone")
	f.do(1, "RPUSH", "cart", "phone")
	if _, err := f.Enqueue(f.ctx, newClaim("cart")); !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "is a list") {
		t.Errorf("Enqueue: %v", err)
	}
	if f.Drain(); f.has(2, "cart") {
		t.Error("the refused claim stayed on the third server")
	}
	for server := range 2 {
		if n := f.redis[server].LLen(f.ctx, "cart").Val(); n != 1 {
			t.Errorf("the list on server %d was changed", server)
		}
	}
}

func TestFlushedServersGiveANewClientNoSecondMajority(t *testing.T) {
	f := start(t)
	f.heldEverywhere()
	f.do(0, "FLUSHALL")
	f.do(1, "FLUSHDB")
	if st, err := connect(t, f.servers).Enqueue(f.ctx, newClaim("job")); err == nil || !strings.Contains(err.Error(), "failover_grace") {
		t.Errorf("Enqueue = %v, %v", st.State, err)
	}
}
