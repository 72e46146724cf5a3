package testserver

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// RedisMaster is the name under which the Sentinels know their primary.
const RedisMaster = "baton"

// replicaConfig makes a replica catch up at once, and without the disk.
const replicaConfig = "repl-diskless-sync-delay 0\nrepl-diskless-load swapdb\nrepl-ping-replica-period 1\n"

// RedisSentinel starts a primary, two replicas and three Sentinels; Nodes has
// them in that order, and Addrs are the Sentinels. The arguments go to the
// first three. Its URL asks for one replica's confirmation.
func RedisSentinel(t testing.TB, args ...string) *Store {
	t.Helper()
	primary := redisNode(t, replicaConfig, args...)
	data := []*Process{primary}
	for range 2 {
		data = append(data, redisNode(t, replicaConfig+"replicaof 127.0.0.1 "+Port(primary.Addr)+"\n", args...))
	}
	Start(t, primary)
	Start(t, data[1:]...)
	Eventually(t, "the replicas are online", func() bool { return RedisHasReplicas(primary, 2) })

	store := &Store{
		Nodes: slices.Clone(data),
		URLFor: func(addrs []string) string {
			return "redis+sentinel://" + strings.Join(addrs, ",") + "/" + RedisMaster + "?replicas=1"
		},
		Size: func(t testing.TB) int { return redisSize(t, data...) },
	}
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]s 2\nsentinel down-after-milliseconds %[1]s 1000\n"+
		"sentinel failover-timeout %[1]s 2000\nsentinel parallel-syncs %[1]s 2\n", RedisMaster, Port(primary.Addr))
	for range 3 {
		sentinel := redisNode(t, config, "--sentinel")
		store.Nodes, store.Addrs = append(store.Nodes, sentinel), append(store.Addrs, sentinel.Addr)
	}
	Start(t, store.Nodes[3:]...)
	for _, sentinel := range store.Nodes[3:] {
		Eventually(t, "the Sentinels know all servers", func() bool {
			return redisSays(sentinel, []any{"INFO", "sentinel"}, "status=ok", "slaves=2", "sentinels=3")
		})
	}
	return store
}

// RedisCluster starts three primaries and a replica of each; Nodes[i+3] follows
// Nodes[i], and Addrs has all six. The arguments go to every server. Its URL asks
// for one replica's confirmation, so a shard grants only while both its nodes run.
func RedisCluster(t testing.TB, args ...string) *Store {
	t.Helper()
	const shards, slots = 3, 16384
	store := &Store{URLFor: func(addrs []string) string {
		return "redis+cluster://" + strings.Join(addrs, ",") + "?replicas=1"
	}}
	store.Size = func(t testing.TB) int { return redisSize(t, store.Nodes...) }
	var buses []string
	for range 2 * shards {
		bus := Port(Addr(t))
		node := redisNode(t, replicaConfig+"cluster-enabled yes\ncluster-port "+bus+"\ncluster-node-timeout 1500\n"+
			"cluster-replica-validity-factor 0\ncluster-require-full-coverage no\ncluster-allow-replica-migration no\n", args...)
		store.Nodes, store.Addrs, buses = append(store.Nodes, node), append(store.Addrs, node.Addr), append(buses, bus)
	}
	Start(t, store.Nodes...)

	must := func(node *Process, command ...any) string {
		cmd, err := redisDo(node, command...)
		if err != nil {
			t.Fatalf("%v: %v", command, err)
		}
		return fmt.Sprint(cmd.Val())
	}
	for i, node := range store.Nodes {
		must(node, "CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < shards {
			must(node, "CLUSTER", "ADDSLOTSRANGE", i*slots/shards, (i+1)*slots/shards-1)
		}
	}
	for i, node := range store.Nodes {
		for j, other := range store.Nodes[:i] {
			must(node, "CLUSTER", "MEET", "127.0.0.1", Port(other.Addr), buses[j])
		}
	}
	for i, replica := range store.Nodes[shards:] {
		id := must(store.Nodes[i], "CLUSTER", "MYID")
		Eventually(t, "the replica knows its primary", func() bool {
			_, err := redisDo(replica, "CLUSTER", "REPLICATE", id)
			return err == nil
		})
	}
	for i, node := range store.Nodes {
		Eventually(t, "the cluster has formed", func() bool {
			cmd, err := redisDo(node, "CLUSTER", "NODES")
			return err == nil && strings.Count(fmt.Sprint(cmd.Val()), "slave") == shards &&
				redisSays(node, []any{"CLUSTER", "INFO"}, "cluster_state:ok", "cluster_slots_ok:16384") &&
				(i >= shards || RedisHasReplicas(node, 1))
		})
	}
	return store
}
