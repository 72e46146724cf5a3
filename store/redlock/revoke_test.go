package redlock_test

import (
	"errors"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// heldEverywhere returns a claim that all three servers have.
func (f *fixture) heldEverywhere() driver.Claim {
	f.t.Helper()
	c := newClaim("job")
	f.enqueue(c, driver.Holding)
	testserver.Eventually(f.t, "every server has the claim", func() bool {
		return f.Backlog(0)+f.Backlog(1)+f.Backlog(2) == 0 && f.servers.Size(f.t) == 3
	})
	return c
}

// missedBy sends a release from another client, and then makes one server forget it.
func (f *fixture) missedBy(server int, r driver.Release) {
	f.t.Helper()
	before, other := f.redis[server].Get(f.ctx, r.Name).Val(), connect(f.t, f.servers)
	f.must(other.Release(f.ctx, r))
	other.Drain()
	f.do(server, "SET", r.Name, before, "EX", 7200)
}

func revocation(c driver.Claim) driver.Release {
	return driver.Release{Name: c.Name, ID: c.ID, After: time.Hour, Revoke: true, Strict: true}
}

func TestOneServerWithTheRevocationTellsTheHolder(t *testing.T) {
	f := start(t)
	c := f.heldEverywhere()
	f.missedBy(0, revocation(c))
	f.servers.Nodes[1].Kill()
	f.renew(c, driver.Gone)
}

func TestARevokedClaimIsGoneOnlyWhenAMajorityLacksIt(t *testing.T) {
	f := start(t)
	c, breaker := f.heldEverywhere(), connect(t, f.servers)
	f.missedBy(0, revocation(c))
	f.do(1, "DEL", "job") // it missed the holder's request for more time
	f.servers.Nodes[2].Kill()
	f.must(breaker.Release(f.ctx, revocation(c)))
	if left := f.redis[0].PTTL(f.ctx, "job").Val(); left > time.Hour {
		t.Errorf("the server that missed the first revocation keeps the claim for %v", left)
	}
	f.do(0, "DEL", "job")
	if err := breaker.Release(f.ctx, revocation(c)); !errors.Is(err, driver.ErrGone) {
		t.Errorf("Release = %v", err)
	}
}

func TestADelayThatOnlyAMinorityKeepsIsNotConfirmed(t *testing.T) {
	f := start(t)
	c := f.heldEverywhere()
	f.do(1, "DEL", "job")
	f.servers.Nodes[2].Kill()
	if err := f.Release(f.ctx, driver.Release{Name: c.Name, ID: c.ID, After: time.Hour, Strict: true}); err == nil || errors.Is(err, driver.ErrGone) {
		t.Errorf("with one server for and one against, Release = %v", err)
	}
}
