package redisstore_test

import (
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
)

// endless is a wait that no test outlasts.
const endless = "failover_grace=1h"

// withheld waits until the store answers, and wants it to report the wait.
func withheld(t *testing.T, d driver.Driver, name string) {
	t.Helper()
	c := newClaim(name, long)
	testserver.Eventually(t, "the grant is withheld", func() bool {
		st, err := d.Enqueue(locktest.Context(t), c)
		if err == nil && st.Grace == nil {
			t.Fatalf("Enqueue on %q = %v while a forgotten lease may run", name, st.State)
		}
		return strings.Contains(fmt.Sprint(st.Grace), "failover_grace")
	})
}

// renewal waits until the store answers a holder.
func renewal(t *testing.T, d driver.Driver, c driver.Claim) driver.State {
	t.Helper()
	var st driver.Status
	var err error
	c.Held = true
	testserver.Eventually(t, "the renewal is answered", func() bool {
		st, err = d.Renew(locktest.Context(t), c)
		return err == nil
	})
	return st.State
}

func inEachLayout(t *testing.T, test func(t *testing.T, query string)) {
	t.Parallel()
	for name, query := range map[string]string{"Queue": "&", "Plain": "&layout=plain&", "Timestamp": "&layout=timestamp&", "Redisson": "&layout=redisson&"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, query)
		})
	}
}

func defaultURL(server *testserver.Store) string {
	return strings.TrimSuffix(server.URL(), "&replicas=1")
}

func TestPromotingTheReplicaThatLacksAHoldMakesNoSecondHolder(t *testing.T) {
	t.Parallel()
	server := redisserver.Sentinel(t)
	old, spare, other := server.Nodes[0], server.Nodes[1], server.Nodes[2]
	url := defaultURL(server)
	keeper, kept := openDriver(t, url), newClaim("kept", long)
	enqueue(t, keeper, kept, driver.Holding)
	testserver.Eventually(t, "the spare has the first hold", func() bool { return command(t, spare, "exists", onlyKey(t, redisserver.Client(t, old))) == "1" })

	command(t, other, "config", "set", "replica-priority", 0)
	command(t, spare, "config", "set", "masterauth", "wrong")
	command(t, spare, "client", "kill", "type", "master")
	for _, sentinel := range server.Nodes[3:] {
		testserver.Eventually(t, "the Sentinels prefer the spare", func() bool {
			return strings.Contains(command(t, sentinel, "sentinel", "replicas", redisserver.MasterName), "slave-priority 0")
		})
	}
	const lease = 10 * time.Second // the default, as is the wait
	enqueue(t, keeper, newClaim("lost", lease), driver.Holding)
	enqueue(t, openDriver(t, url+"&layout=plain"), newClaim("lost", lease), driver.Holding)
	leaseEnds := time.Now().Add(lease)
	old.Kill()
	testserver.Eventually(t, "the spare is promoted", func() bool { return redisserver.IsPrimary(spare) })

	if got := renewal(t, keeper, kept); got != driver.Holding {
		t.Errorf("the hold that the new primary has is %v", got)
	}
	// A new client believes the first Sentinel to answer, and they learn of a failover one by one.
	for _, sentinel := range server.Nodes[3:] {
		testserver.Eventually(t, "every Sentinel names the spare", func() bool { return namedPrimary(t, sentinel) == spare.Addr })
	}
	withheld(t, openDriver(t, url+"&layout=plain&"+endless), "lost")
	if locktest.Lock(t, openLocker(t, url), "lost"); time.Now().Before(leaseEnds) {
		t.Errorf("granted again %v before the lease ended", time.Until(leaseEnds))
	}
}

func TestADeposedPrimaryThatRunsOnGrantsNothing(t *testing.T) {
	onReplicatedStores(t, func(t *testing.T, server *testserver.Store) {
		old, name, url := server.Nodes[0], onFirstPrimary(t, server, 1)[0], defaultURL(server)
		d, held := openDriver(t, url), newClaim(name, long)
		enqueue(t, d, held, driver.Holding)
		// To the primary, replicas that follow another look just like this.
		stopReplication(t, old)
		held.Held = true
		unconfirmed(t, driver.Driver.Renew, d, held)
		unconfirmed(t, driver.Driver.Enqueue, openDriver(t, url), held)
	})
}

func TestTheSurvivorOfAPairGoesOnAfterTheWait(t *testing.T) {
	t.Parallel()
	server := redisserver.Cluster(t)
	names, url := onFirstPrimary(t, server, 2), defaultURL(server)+"&failover_grace=2s"
	d, kept := openDriver(t, url), newClaim(names[0], long)
	enqueue(t, d, kept, driver.Holding)
	renewal(t, d, kept)
	server.Nodes[0].Kill()
	awaitPromotion(t, server)
	asked := time.Now()
	if got := renewal(t, d, kept); got != driver.Holding {
		t.Errorf("the hold that the new primary has is %v", got)
	}
	if locktest.Lock(t, openLocker(t, url), names[1]); time.Since(asked) < 2*time.Second {
		t.Errorf("granted after only %v", time.Since(asked))
	}
}

func TestNothingIsGrantedAfterALossThatAClientSaw(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		for name, lose := range map[string]func(*testserver.Process){
			"flush":   func(node *testserver.Process) { command(t, node, "flushall") },
			"restart": func(node *testserver.Process) { node.Restart(t) },
		} {
			server := redisserver.Start(t)
			url := server.URL() + query + endless
			holder := openDriver(t, url)
			enqueue(t, holder, newClaim(name, long), driver.Holding)
			locktest.Must(t, holder.Close()) // so that only the waiter can tell
			d, waiter := openDriver(t, url), newClaim(name, long)
			st, err := d.Enqueue(locktest.Context(t), waiter)
			locktest.Must(t, err)
			if st.State == driver.Busy { // its next try would come within milliseconds
				enqueue(t, d, newClaim("another", long), driver.Holding)
			}
			lose(server.Nodes[0])
			if st.State == driver.Waiting && renewal(t, d, waiter) != driver.Gone {
				t.Errorf("after a %s the waiter's claim is not gone", name)
			}
			withheld(t, d, name)
			withheld(t, openDriver(t, url), "by a new client")
		}
	})
}

func TestAWaiterStartsOnlyAfterTheFlushedHolderWasTold(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	url := server.URL() + "&failover_grace=4s"
	held := locktest.Lock(t, openLocker(t, url), "x", baton.TTL(4*time.Second))
	next := locktest.QueueUp(t, openLocker(t, url), "x", baton.TTL(2*time.Second))
	command(t, server.Nodes[0], "flushall")
	if next.Await(t); !errors.Is(held.Err(), baton.ErrLost) {
		t.Errorf("two holders: the first one's error is %v", held.Err())
	}
}

func TestAnEvictedBucketStartsTheWait(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d, c := openDriver(t, server.URL()+"&"+endless), newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	command(t, server.Nodes[0], "del", onlyKey(t, redisserver.Client(t, server.Nodes[0])))
	if got := renewal(t, d, c); got != driver.Gone {
		t.Errorf("the claim is %v", got)
	}
	withheld(t, d, "x")
}

func TestAFlushOfAnIdleServerAndABreakStallNothing(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := redisserver.Start(t)
		d := openDriver(t, server.URL()+query+endless)
		for range 3 {
			broken, c := newClaim("x", long), newClaim("x", long)
			enqueue(t, d, broken, driver.Holding)
			release(t, openDriver(t, server.URL()+query), broken, 0)
			renewal(t, d, broken)
			enqueue(t, d, c, driver.Holding)
			release(t, d, c, 0)
			command(t, server.Nodes[0], "flushall")
		}
	})
}

// Each round follows the last within the time that a survey is trusted.
func TestAQuickRunOfFlushesOfAnIdleServerStallsNothing(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := redisserver.Start(t)
		d, admin := openDriver(t, server.URL()+query+endless), redisserver.Client(t, server.Nodes[0])
		for range 50 {
			c := newClaim("x", long)
			enqueue(t, d, c, driver.Holding)
			renewal(t, d, c)
			release(t, d, c, 0)
			if err := admin.FlushAll(t.Context()).Err(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestARestartIsWaitedOutUnlessEveryWriteWasOnDisk(t *testing.T) {
	t.Parallel()
	snapshots, durable := redisserver.Start(t), redisserver.Start(t, redisserver.Durable...)
	for _, server := range []*testserver.Store{snapshots, durable} {
		enqueue(t, openDriver(t, server.URL()), newClaim("saved", long), driver.Holding)
		command(t, server.Nodes[0], "save")
		server.Nodes[0].Restart(t)
	}
	withheld(t, openDriver(t, snapshots.URL()+"&"+endless), "x")
	enqueue(t, openDriver(t, snapshots.URL()+"&failover_grace=0"), newClaim("y", long), driver.Holding)
	enqueue(t, openDriver(t, durable.URL()+"&"+endless), newClaim("x", long), driver.Holding)
}

func TestAHoldIsNotAttachedDuringTheWait(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := redisserver.Start(t)
		url, c := server.URL()+query+endless, newClaim("x", long)
		token := enqueue(t, openDriver(t, url), c, driver.Holding).Token
		command(t, server.Nodes[0], "save")
		server.Nodes[0].Restart(t)
		d := openDriver(t, url)
		if st, err := d.Attach(locktest.Context(t), c, token); err != nil || !strings.Contains(fmt.Sprint(st.Grace), "failover_grace") {
			t.Errorf("Attach = %v, %v", st.State, err)
		}
		if got := renewal(t, d, c); got != driver.Holding {
			t.Errorf("a hold that the server kept is %v", got)
		}
	})
}

func TestAFullCacheKeepsTheLocks(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t, "--maxmemory", "3mb", "--maxmemory-policy", "volatile-ttl")
	node, d, c := server.Nodes[0], openDriver(t, server.URL()), newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	// Stored buckets can have a TTL.
	client := redisserver.Client(t, node)
	command(t, node, "eval", `local h = redis.call('HGET', KEYS[1], '#')
		redis.call('HSET', KEYS[1], '#', h:sub(1, 9) .. struct.pack('>d', ARGV[1]) .. h:sub(18))
		return redis.call('EXPIRE', KEYS[1], 300)`, 1, onlyKey(t, client), time.Now().Add(long).UnixMicro())
	renewal(t, d, c)
	for i := range 100 {
		locktest.Must(t, client.Set(t.Context(), fmt.Sprint("cache/", i), strings.Repeat("v", 50_000), time.Hour).Err())
	}
	if stats := command(t, node, "info", "stats"); strings.Contains(stats, "evicted_keys:0") {
		t.Fatal("nothing was evicted")
	}
	enqueue(t, openDriver(t, server.URL()), newClaim("x", long), driver.Waiting)
}

func TestAReplicaCountsOnceItHasCaughtUp(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t, "--repl-diskless-sync-delay", "0")
	primary, d, held := server.Nodes[0], openDriver(t, server.URL()+"&"+endless), newClaim("held", long)
	enqueue(t, d, held, driver.Holding)
	command(t, primary, "eval", `for i = 1, 2000 do redis.call('SET', i, i) end return 1`, 0)
	replica := redisserver.Start(t, "--key-load-delay", "100000", "--loading-process-events-interval-bytes", "1024").Nodes[0]
	command(t, replica, "replicaof", "127.0.0.1", testserver.Port(primary.Addr))
	testserver.Eventually(t, "the replica is listed while it loads", func() bool { return redisserver.HasReplicas(primary, 1) })
	enqueue(t, d, held, driver.Holding)
	enqueue(t, d, newClaim("x", long), driver.Holding)
	enqueue(t, openDriver(t, server.URL()+"&"+endless), newClaim("y", long), driver.Holding)
}

func TestAHungReplicaIsNamedWithTheWayOut(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	d := openDriver(t, server.URL())
	enqueue(t, d, newClaim("x", long), driver.Holding)
	server.Nodes[1].Pause()
	_, err := d.Enqueue(locktest.Context(t), newClaim("y", long))
	if err == nil || !strings.Contains(err.Error(), server.Nodes[1].Addr) || !strings.Contains(err.Error(), "replicas=0") {
		t.Errorf("got %v", err)
	}
}

func TestTheAddressOfAReplicaIsRefused(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	mustNotOpen(t, "redis://"+server.Nodes[1].Addr, driver.ErrRefused, "read-only replica, not a primary; it follows "+server.Nodes[0].Addr)
	borrowed, _ := metered(t, &testserver.Store{Nodes: server.Nodes[1:]})
	if _, err := borrowed.Enqueue(locktest.Context(t), newClaim("x", long)); err == nil || !strings.Contains(err.Error(), "read-only replica") {
		t.Errorf("Enqueue = %v", err)
	}
	for _, f := range borrowed.Examine(locktest.Context(t)) {
		if f.Check == "replicas" && (f.Verdict != driver.Risk || !strings.Contains(f.Detail, "read-only replica")) {
			t.Errorf("%+v", f)
		}
	}
}

func TestAUserWhoMayNotKeepTheRecordStillLocks(t *testing.T) {
	t.Parallel()
	node := redisserver.Start(t).Nodes[0]
	handOver(t, addUser(t, node, "~* &* +@all -set"))
	handOver(t, addUser(t, node, "~* &* +@all -get"))
}

// setCounter overwrites the last token in a server's only bucket.
func setCounter(t *testing.T, node *testserver.Process, token int64) {
	t.Helper()
	command(t, node, "eval", `local h = redis.call('HGET', KEYS[1], '#')
		return redis.call('HSET', KEYS[1], '#', h:sub(1, 1) .. struct.pack('>d', ARGV[1]) .. h:sub(10))`,
		1, onlyKey(t, redisserver.Client(t, node)), token)
}

func TestANewcomerNeverPassesALiveClaimWhateverTheCounterDid(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t, redisserver.Durable...)
	d, first := openDriver(t, server.URL()), newClaim("x", long)
	enqueue(t, d, first, driver.Holding)
	release(t, d, first, 0)
	setCounter(t, server.Nodes[0], time.Now().AddDate(1, 0, 0).UnixMicro())
	expectVerdicts(t, server.URL(), verdicts{"clock": driver.Risk})

	held := enqueue(t, d, newClaim("x", long), driver.Holding).Token
	setCounter(t, server.Nodes[0], 1)
	if token := enqueue(t, d, newClaim("x", long), driver.Waiting).Token; token <= held || len(list(t, d, "x")) != 2 {
		t.Errorf("token %d came after %d, and List = %+v", token, held, list(t, d, "x"))
	}
}
