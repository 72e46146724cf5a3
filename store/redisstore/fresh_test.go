package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

// tooFresh wants the wait for a server that has just started, and returns what is left of it.
func tooFresh(t *testing.T, d driver.Driver, name string) time.Duration {
	t.Helper()
	st, err := d.Enqueue(locktest.Context(t), newClaim(name, long))
	if err != nil || !strings.Contains(fmt.Sprint(st.Grace), "restart_grace=0") {
		t.Fatalf("Enqueue on a fresh server = %+v, %v", st, err)
	}
	return st.Grace.Left
}

func TestANewClientOfARestartedServerWaitsUntilTheHolderIsTold(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	held := locktest.Lock(t, openLocker(t, server.URL()), "x")
	restarted := time.Now()
	server.Nodes[0].Restart(t)
	next := locktest.Open(t, redisserver.WithDefaults(server).URL())
	if waited := time.Since(restarted); waited < 10*time.Second || !errors.Is(held.Err(), baton.ErrLost) {
		t.Errorf("Open returned after %v; the first holder's error is %v", waited, held.Err())
	}
	locktest.Lock(t, next, "x")
}

func TestAFreshServerGrantsNothingInAnyLayout(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := redisserver.Start(t)
		d := openDriver(t, instead(server.URL(), endless)+query)
		if opening, later := d.OpeningGrace(), tooFresh(t, d, "x"); opening == nil || later > opening.Left {
			t.Errorf("the wait at Open is %v, and then %v", opening, later)
		}
	})
}

func TestWhoWaitsAtAFreshServer(t *testing.T) {
	t.Parallel()
	stock, durable := redisserver.Start(t), redisserver.Start(t, redisserver.Durable...)
	node := stock.Nodes[0]
	borrowed := redisstore.New(redisserver.Client(t, node), redisstore.FailoverGrace(time.Hour))
	t.Cleanup(func() { _ = borrowed.Close() })
	tooFresh(t, borrowed, "borrowed")
	tooFresh(t, openDriver(t, instead(addUser(t, durable.Nodes[0], "~* &* +@all -config"), endless)), "no CONFIG")

	for name, url := range map[string]string{
		"durable":          instead(durable.URL(), endless),
		"restart_grace=0":  stock.URL() + "&" + endless,
		"failover_grace=0": instead(stock.URL(), "failover_grace=0"),
		"no INFO":          instead(addUser(t, node, "~* &* +@all -info"), endless),
	} {
		d := openDriver(t, url)
		if enqueue(t, d, newClaim(name, long), driver.Holding); d.OpeningGrace() != nil {
			t.Errorf("%s: Open would wait: %v", name, d.OpeningGrace())
		}
	}
}

func TestOpenSitsOutTheWaitOfAFreshGroup(t *testing.T) {
	onReplicatedStores(t, func(t *testing.T, server *testserver.Store) {
		url := instead(server.URL(), "failover_grace=15s")
		tooFresh(t, openDriver(t, instead(server.URL(), endless)+"&prefix=other:"), "x")
		d := openDriver(t, url)
		if grace := d.OpeningGrace(); grace != nil {
			time.Sleep(grace.Left)
		}
		for i := range 20 { // on every shard
			enqueue(t, d, newClaim(fmt.Sprint(i), long), driver.Holding)
		}
	})
}

func TestOpenLeavesAWaitThatItsContextDoesNotAllow(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	locker, err := baton.Open(ctx, instead(redisserver.Start(t).URL(), endless))
	locktest.Must(t, err)
	defer func() { _ = locker.Close() }()
	if _, err := locker.Lock(ctx, "x", baton.Wait(3*time.Second)); !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "restart_grace=0") {
		t.Errorf("Lock = %v", err)
	}
}

func TestTheWaitCostsNothingOnceItIsOverAndReturnsWithARestart(t *testing.T) {
	t.Parallel()
	const wait = 3 * time.Second
	node, trips := redisserver.Start(t).Nodes[0], new(meter)
	client := redisserver.Client(t, node)
	client.AddHook(trips)
	d := redisstore.New(client, redisstore.FailoverGrace(wait))
	locker := newLocker(t, d)
	locktest.Unlock(t, locktest.Lock(t, locker, "x"))
	trips.Store(0)
	for range 10 {
		locktest.Unlock(t, locktest.Lock(t, locker, "x"))
	}
	if n := trips.Load(); n != 20 {
		t.Errorf("10 cycles took %d round trips", n)
	}
	restarted := time.Now()
	node.Restart(t)
	if locktest.Lock(t, locker, "x"); time.Since(restarted) < wait {
		t.Errorf("an idle client was granted %v after the restart", time.Since(restarted))
	}
}

func TestTheRedissonLayoutWaitsForRedissonsLease(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	enqueue(t, openDriver(t, server.URL()+"&layout=redisson"), newClaim("x", long), driver.Holding)
	command(t, server.Nodes[1], "replicaof", "no", "one")
	asked := time.Now()
	d := openDriver(t, server.URLFor([]string{server.Nodes[1].Addr})+"&layout=redisson")
	st, err := d.Enqueue(locktest.Context(t), newClaim("y", long))
	if err != nil || st.Grace == nil || st.Grace.Left > 30*time.Second || st.Grace.Left+time.Since(asked) < 29*time.Second {
		t.Errorf("Enqueue after a failover = %v, %v", st.Grace, err)
	}
}
