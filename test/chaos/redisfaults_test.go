package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/chaos/worker"
)

var redisData = []string{"appendonlydir", "*.rdb"}

// losePrimaryData brings a primary back empty before anything replaces it, so its
// replicas are emptied too.
var losePrimaryData = serverFault{name: "restart a primary without its data", class: serverClass, claims: forgotten, released: notRestarted,
	inject: func(r *run, d draw) {
		r.holdOn(d)
		r.amidNewcomers(d, func() { r.restartEmpty(redisData, r.leader(d)) })
	}}

// losePrimaryDisk is losePrimaryData for a server with appendfsync always, which is trusted
// from its start. A new process learns of the loss only once a holder has checked in.
var losePrimaryDisk = serverFault{name: "restart a primary without its disk", class: serverClass, claims: forgotten, noNewcomers: true,
	inject: func(r *run, d draw) {
		r.holdOn(d)
		r.restartEmpty(redisData, r.leader(d))
		r.forgot = now()
		time.Sleep(worker.Wait * 2 / 3)
		r.dismiss(r.newcomer(d))()
	}}

var flush = serverFault{name: "FLUSHALL", class: serverClass, claims: forgotten, released: absent, inject: func(r *run, d draw) {
	r.holdOn(d)
	r.amidNewcomers(d, r.flushAll)
}}

func (r *run) flushAll() {
	for _, primary := range r.leaders() {
		r.command(primary, "FLUSHALL")
	}
}

var fill = serverFault{name: "fill with cache keys", class: serverClass, inject: func(r *run, d draw) {
	r.holdOn(d)
	r.overfill()
}}

var evictClaims = serverFault{name: "fill until claims are evicted", class: serverClass, claims: forgotten, released: absent, inject: func(r *run, d draw) {
	r.holdOn(d)
	time.Sleep(time.Second) // Redis counts a key's idle time in seconds
	r.amidNewcomers(d, r.overfill)
}}

func (r *run) overfill() {
	client, value := redisserver.Client(r.t, r.Nodes[0]), strings.Repeat("x", 64<<10)
	for i := range 256 { // these fill the server twice over
		check(r.t, client.Set(r.t.Context(), fmt.Sprint("cache:", i), value, worker.Wait).Err())
	}
	if strings.Contains(r.command(r.Nodes[0], "INFO", "stats"), "evicted_keys:0\r") {
		r.t.Error("the server evicted nothing")
	}
}

var rebuildReplica = serverFault{name: "a replica joins empty", class: serverClass, inject: func(r *run, d draw) {
	r.restartEmpty(redisData, d.pick(r.replicasOf(r.leader(d))))
}}

var cutOffReplicas = serverFault{name: "cut a primary off from its replicas", class: serverClass, inject: func(r *run, d draw) {
	primary := r.leader(d)
	r.stopReplication(primary)
	time.Sleep(d.length)
	r.allowAll(primary)
}}

var killAheadOfReplicas = serverFault{name: "kill leader ahead of its replicas", class: leaderClass, inject: func(r *run, d draw) {
	primary := r.leader(d)
	r.stopReplication(primary)
	r.holdOn(d)
	if d.lone { // or it would learn of a loss as soon as the next holder begins
		defer r.longest().cutOff()()
	}
	r.restart(r.failover, primary)
	primary.Await(r.t)
	time.Sleep(lease)
	r.allowAll(primary)
}}

// promoteLaggingReplica loses the primary together with the replica that confirmed the
// latest grants. A lone holder is also cut off, so only its own lease can tell it before
// the wait is over.
var promoteLaggingReplica = serverFault{name: "promote the replica that lags", class: leaderClass, inject: func(r *run, d draw) {
	primary := r.leader(d)
	replicas := r.replicasOf(primary)
	lagging, current := replicas[d.node%len(replicas)], replicas[(d.node+1)%len(replicas)]
	lagging.Pause()
	r.command(primary, "CLIENT", "KILL", "TYPE", "replica") // the other connects again
	time.Sleep(takeHold)
	r.holdOn(d)
	if d.lone {
		defer r.longest().cutOff()()
	}
	primary.Kill()
	current.Pause()
	lagging.Resume()
	time.Sleep(r.failover)
	current.Resume()
	time.Sleep(lease)
	primary.Launch(r.t)
	if d.lone {
		time.Sleep(worker.Wait + lease)
	}
}}

// deposeUnderSentinel promotes a replica while the primary runs on, for longer than
// the grace, with the workers that cannot reach a Sentinel.
var deposeUnderSentinel = serverFault{name: "depose a primary that runs on", class: leaderClass, inject: func(r *run, d draw) {
	primary, nowhere := r.leader(d), testserver.Addr(r.t)
	_, stragglers := r.sides(d)
	for _, h := range stragglers {
		for _, sentinel := range r.Addrs {
			h.link.Redirect(r.t, sentinel, nowhere)
		}
	}
	r.command(primary, "ACL", "SETUSER", "default", "-replicaof", "-slaveof")
	r.holdOn(d)
	testserver.Eventually(r.t, "a Sentinel starts a failover", func() bool {
		time.Sleep(100 * time.Millisecond)
		_, err := r.try(d.pick(r.Nodes[3:]), "SENTINEL", "FAILOVER", redisserver.MasterName)
		return err == nil
	})
	time.Sleep(split)
	r.allowAll(primary)
	for _, h := range stragglers {
		for _, sentinel := range r.Addrs {
			h.link.Redirect(r.t, sentinel, sentinel)
		}
	}
}}

// takeOver has a replica that lags take its shard from a primary that still runs.
var takeOver = serverFault{name: "a replica that lags takes over", class: leaderClass, inject: func(r *run, d draw) {
	primary := r.leader(d)
	replica := d.pick(r.replicasOf(primary))
	r.stopReplication(primary)
	r.holdOn(d)
	if _, err := r.try(replica, "CLUSTER", "FAILOVER", "TAKEOVER"); err != nil && !redisserver.IsPrimary(replica) {
		r.t.Fatal(err)
	}
	time.Sleep(d.length)
	r.allowAll(primary)
}}

// stopReplication drops the replicas, and keeps them from connecting again.
func (r *run) stopReplication(primary *testserver.Process) {
	r.command(primary, "ACL", "SETUSER", "default", "-psync", "-sync")
	r.command(primary, "CLIENT", "KILL", "TYPE", "replica")
	time.Sleep(takeHold)
}

// allowAll also mends the configuration file, which a Sentinel may have had rewritten.
// SYNC stays forbidden: a replica that was just refused PSYNC would get in by it,
// and that old protocol never confirms a write.
func (r *run) allowAll(server *testserver.Process) {
	r.command(server, "ACL", "SETUSER", "default", "+@all", "-sync")
	r.command(server, "CONFIG", "REWRITE")
}

func (r *run) replicasOf(primary *testserver.Process) (replicas []*testserver.Process) {
	testserver.Eventually(r.t, "a primary has replicas", func() bool {
		info := r.command(primary, "INFO", "replication")
		replicas = slices.DeleteFunc(slices.Clone(r.Nodes), func(p *testserver.Process) bool {
			return !strings.Contains(info, "port="+testserver.Port(p.Addr)+",")
		})
		if len(replicas) == 0 { // a failover of the store's own came between
			primary = r.leader(draw{})
		}
		return len(replicas) > 0
	})
	return replicas
}

func (r *run) command(server *testserver.Process, args ...any) string {
	reply, err := r.try(server, args...)
	check(r.t, err)
	return reply
}

func (r *run) try(server *testserver.Process, args ...any) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: 2, DisableIdentity: true, ReadTimeout: hangLimit})
	defer func() { _ = client.Close() }()
	reply, err := client.Do(r.t.Context(), args...).Result()
	return fmt.Sprint(reply), err
}
