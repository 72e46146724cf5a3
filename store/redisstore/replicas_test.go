package redisstore_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func withReplica(t *testing.T) *testserver.Store {
	server := redisserver.Start(t)
	addReplica(t, server)
	return server
}

func addReplica(t *testing.T, server *testserver.Store) {
	t.Helper()
	primary := server.Nodes[0]
	command(t, primary, "config", "set", "repl-diskless-sync-delay", "0")
	replica := redisserver.Start(t, "--replicaof", "127.0.0.1", testserver.Port(primary.Addr)).Nodes[0]
	server.Nodes = append(server.Nodes, replica)
	testserver.Eventually(t, "the replica is online", func() bool { return redisserver.HasReplicas(primary, len(server.Nodes)-1) })
	// A replica is listed as online up to a second before it is sent any write.
	command(t, primary, "set", "probe", "")
	reader := redisserver.Client(t, replica)
	testserver.Eventually(t, "the replica follows", func() bool { return reader.Exists(t.Context(), "probe").Val() == 1 })
	command(t, primary, "del", "probe")
}

// unconfirmed fails the test unless the call's outcome is unknown for lack of replicas.
func unconfirmed(t *testing.T, call func(driver.Driver, context.Context, driver.Claim) (driver.Status, error), d driver.Driver, c driver.Claim) {
	t.Helper()
	if _, err := call(d, locktest.Context(t), c); err == nil || errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "replicas confirmed") {
		t.Fatalf("got %v, want an unknown outcome for lack of replicas", err)
	}
}

func TestConformanceOfReplicaConfirmation(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	byDefault, fixed, none := openDriver(t, server.URL()), openDriver(t, server.URL()+"&replicas=1"), openDriver(t, server.URL()+"&replicas=0")
	held := newClaim("held", long)
	enqueue(t, fixed, held, driver.Holding)
	unconfirmed(t, driver.Driver.Renew, openDriver(t, server.URL()+"&replicas=2"), held)

	server.Nodes[1].Pause()
	for name, d := range map[string]driver.Driver{"default": byDefault, "fixed": fixed} {
		c := newClaim(name, long)
		unconfirmed(t, driver.Driver.Enqueue, d, c)
		// A repeat on a fresh connection must not pass for want of a write to wait for.
		unconfirmed(t, driver.Driver.Enqueue, openDriver(t, server.URL()+"&replicas=1"), c)
		unconfirmed(t, driver.Driver.Renew, d, held)
		release(t, d, c, 0)
	}
	enqueue(t, none, newClaim("none", long), driver.Holding)

	server.Nodes[1].Kill()
	testserver.Eventually(t, "the replica is dropped", func() bool { return !redisserver.HasReplicas(server.Nodes[0], 1) })
	enqueue(t, byDefault, newClaim("alone", long), driver.Holding)
	unconfirmed(t, driver.Driver.Enqueue, fixed, newClaim("not alone", long))
}

func TestAMessageGrantsOnlyWhileThereIsNoReplica(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	handOff := func(name string) driver.State {
		holder, next, notices := newClaim(name, long), newClaim(name, long), make(chan driver.Notice, 100)
		next.Notify = func(n driver.Notice) { notices <- n }
		enqueue(t, d, holder, driver.Holding)
		enqueue(t, d, next, driver.Waiting)
		if name == "first" {
			<-notices // the hint that follows the subscription
		}
		release(t, d, holder, 0)
		return (<-notices).State
	}
	if got := handOff("first"); got != driver.Holding {
		t.Errorf("with no replica the notice says %v", got)
	}
	addReplica(t, server)
	time.Sleep(200 * time.Millisecond) // for how long the client believes its last count
	if got := handOff("second"); got == driver.Holding {
		t.Error("a notice granted the lock although the primary has a replica")
	}
}

func TestAnEmptyRestartTellsTheHolderAndTokensStillRise(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	held := locktest.Lock(t, openLocker(t, server.URL()), "x", baton.TTL(3*time.Second))
	server.Nodes[0].Restart(t)
	if next := locktest.Lock(t, openLocker(t, server.URL()), "x"); next.Token() <= held.Token() {
		t.Errorf("token %d came after %d", next.Token(), held.Token())
	}
	testserver.Eventually(t, "the holder is told", func() bool { return errors.Is(held.Err(), baton.ErrLost) })
}

// A failover that forgot it would end MinHold with the lease.
func TestADelayedReleaseWaitsForReplicas(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	d, c := openDriver(t, server.URL()+"&replicas=1"), newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	server.Nodes[1].Pause()
	err := d.Release(locktest.Context(t), driver.Release{Name: c.Name, ID: c.ID, After: time.Hour})
	if err == nil || !strings.Contains(err.Error(), "replicas confirmed") {
		t.Errorf("got %v, want an unknown outcome for lack of replicas", err)
	}
}
