package redisstore_test

import (
	"fmt"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestHoldsAndWaitersCarryOnThroughASlotMigration(t *testing.T) {
	t.Parallel()
	server := redisserver.Cluster(t)
	from, to := server.Nodes[0], server.Nodes[1]
	name := onFirstPrimary(t, server, 1)[0]
	key := onlyKey(t, redisserver.Client(t, from))
	slot, fromID, toID := redisconn.Slot(key), command(t, from, "cluster", "myid"), command(t, to, "cluster", "myid")
	steps := []func(){
		func() {
			command(t, to, "cluster", "setslot", slot, "importing", fromID)
			command(t, from, "cluster", "setslot", slot, "migrating", toID)
		},
		func() {
			command(t, from, "migrate", "127.0.0.1", testserver.Port(to.Addr), key, 0, hang.Milliseconds())
		},
		func() {
			command(t, to, "cluster", "setslot", slot, "node", toID)
			command(t, from, "cluster", "setslot", slot, "node", toID)
		},
	}

	d, locker := openDriver(t, server.URL()), openLocker(t, server.URL())
	held := locktest.Lock(t, locker, name)
	var waiters []*locktest.Waiter
	for range steps {
		waiters = append(waiters, locktest.QueueUp(t, locker, name))
	}
	last := newClaim(name, long)
	token := enqueue(t, d, last, driver.Waiting).Token
	for i, step := range steps {
		step()
		if st, err := d.Renew(locktest.Context(t), last); err != nil || st.State != driver.Waiting || st.Token != token {
			t.Fatalf("step %d: Renew = %+v, %v", i, st, err)
		}
		if entries := list(t, d, name); len(entries) != 2+len(steps)-i || entries[0].Token != held.Token() {
			t.Fatalf("step %d: List = %+v", i, entries)
		}
		waiters[i].MustStillWait(t)
		locktest.Unlock(t, held)
		held = waiters[i].Await(t)
	}
	locktest.Unlock(t, held)
	release(t, d, last, 0)
	if next := locktest.Lock(t, locker, name).Token(); next <= token {
		t.Errorf("token %d came after %d", next, token)
	}
	if keys := dataKeys(t, redisserver.Client(t, from)); len(keys) > 0 {
		t.Errorf("the old shard has %q", keys)
	}
}

func TestLoadSpreadsOverAllShards(t *testing.T) {
	t.Parallel()
	const names = 900
	server := redisserver.Cluster(t)
	fill(t, openDriver(t, server.URL()), names, func(i int) driver.Claim { return newClaim(fmt.Sprint("order/", i), long) })
	for _, node := range server.Nodes[:3] {
		client, claims := redisserver.Client(t, node), 0
		for _, key := range dataKeys(t, client) {
			claims += int(client.HLen(locktest.Context(t), key).Val()) - 1 // less the header
		}
		if t.Logf("%s has %d of %d claims", node.Addr, claims, names); claims < names/4 {
			t.Error("that is too few")
		}
	}
}
