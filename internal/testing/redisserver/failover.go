package redisserver

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// MasterName is the name under which the Sentinels know their primary.
const MasterName = "baton"

const slots = 16384

// replicaConfig makes a replica catch up at once, and without the disk.
const replicaConfig = "repl-diskless-sync-delay 0\nrepl-diskless-load swapdb\nrepl-ping-replica-period 1\n"

// Sentinel starts a primary, two replicas and three Sentinels; Nodes has
// them in that order, and Addrs are the Sentinels. The arguments go to the
// first three. Its URL asks for one replica's confirmation.
func Sentinel(t testing.TB, args ...string) *testserver.Store {
	t.Helper()
	primary := redisNode(t, replicaConfig, args...)
	data := []*testserver.Process{primary}
	for range 2 {
		data = append(data, redisNode(t, replicaConfig+"replicaof 127.0.0.1 "+testserver.Port(primary.Addr)+"\n", args...))
	}
	testserver.Start(t, primary)
	testserver.Start(t, data[1:]...)
	testserver.Eventually(t, "the replicas are online", func() bool { return HasReplicas(primary, 2) })

	store := &testserver.Store{
		Nodes: slices.Clone(data),
		URLFor: func(addrs []string) string {
			return "redis+sentinel://" + strings.Join(addrs, ",") + "/" + MasterName + "?" + NoStartupWait + "&replicas=1"
		},
		Size: func(t testing.TB) int { return redisSize(t, data...) },
	}
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]s 2\nsentinel down-after-milliseconds %[1]s 1000\n"+
		"sentinel failover-timeout %[1]s 2000\nsentinel parallel-syncs %[1]s 2\n", MasterName, testserver.Port(primary.Addr))
	for range 3 {
		sentinel := redisNode(t, config, "--sentinel")
		store.Nodes, store.Addrs = append(store.Nodes, sentinel), append(store.Addrs, sentinel.Addr)
	}
	testserver.Start(t, store.Nodes[3:]...)
	for _, sentinel := range store.Nodes[3:] {
		testserver.Eventually(t, "the Sentinels know all servers", func() bool {
			return redisSays(sentinel, []any{"INFO", "sentinel"}, "status=ok", "slaves=2", "sentinels=3")
		})
	}
	return store
}

// Cluster starts three primaries and a replica of each; Nodes[i+3] follows
// Nodes[i], and Addrs has all six. The arguments go to every server. Its URL asks
// for one replica's confirmation, so a shard grants only while both its nodes run.
func Cluster(t testing.TB, args ...string) *testserver.Store {
	t.Helper()
	const shards = 3
	store := &testserver.Store{URLFor: func(addrs []string) string {
		return "redis+cluster://" + strings.Join(addrs, ",") + "?" + NoStartupWait + "&replicas=1"
	}}
	store.Size = func(t testing.TB) int { return redisSize(t, store.Nodes...) }
	var buses []string
	for range 2 * shards {
		node, bus := clusterNode(t, args...)
		store.Nodes, store.Addrs, buses = append(store.Nodes, node), append(store.Addrs, node.Addr), append(buses, bus)
	}
	testserver.Start(t, store.Nodes...)

	must := func(node *testserver.Process, command ...any) string {
		cmd, err := redisDo(node, command...)
		if err != nil {
			t.Fatalf("%v: %v", command, err)
		}
		return fmt.Sprint(cmd.Val())
	}
	for i, node := range store.Nodes {
		must(node, "CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < shards {
			addSlots(t, node, i*slots/shards, (i+1)*slots/shards)
		}
	}
	for i, node := range store.Nodes {
		for j, other := range store.Nodes[:i] {
			must(node, "CLUSTER", "MEET", "127.0.0.1", testserver.Port(other.Addr), buses[j])
		}
	}
	for i, replica := range store.Nodes[shards:] {
		id := must(store.Nodes[i], "CLUSTER", "MYID")
		testserver.Eventually(t, "the replica knows its primary", func() bool {
			_, err := redisDo(replica, "CLUSTER", "REPLICATE", id)
			return err == nil
		})
	}
	for i, node := range store.Nodes {
		testserver.Eventually(t, "the cluster has formed", func() bool {
			cmd, err := redisDo(node, "CLUSTER", "NODES")
			return err == nil && strings.Count(fmt.Sprint(cmd.Val()), "slave") == shards &&
				redisSays(node, []any{"CLUSTER", "INFO"}, "cluster_state:ok", "cluster_slots_ok:16384") &&
				(i >= shards || HasReplicas(node, 1))
		})
	}
	return store
}

// OneNodeCluster starts a Cluster whose only node has every slot. Its URL is that
// of a single server, as with a provider's proxy.
func OneNodeCluster(t testing.TB) *testserver.Store {
	t.Helper()
	node, _ := clusterNode(t)
	store := alone(t, node)
	addSlots(t, node, 0, slots)
	testserver.Eventually(t, "the cluster has formed", func() bool { return redisSays(node, []any{"CLUSTER", "INFO"}, "cluster_state:ok") })
	return store
}

// clusterNode also returns the port of the node's bus.
func clusterNode(t testing.TB, args ...string) (node *testserver.Process, bus string) {
	t.Helper()
	config := replicaConfig + "cluster-enabled yes\ncluster-node-timeout 1500\n" +
		"cluster-replica-validity-factor 0\ncluster-require-full-coverage no\ncluster-allow-replica-migration no\n"
	version, _ := exec.Command(testserver.Program(t, "redis-server"), "--version").Output()
	if bytes.Contains(version, []byte(" v=6.")) { // its bus is always 10000 above its port
		for {
			node = redisNode(t, config, args...)
			if port, _ := strconv.Atoi(testserver.Port(node.Addr)); port+10000 < 32768 { // where outgoing connections begin
				return node, strconv.Itoa(port + 10000)
			}
		}
	}
	bus = testserver.Port(testserver.Addr(t))
	return redisNode(t, config+"cluster-port "+bus+"\n", args...), bus
}

// addSlots does without ADDSLOTSRANGE, which came with Redis 7.
func addSlots(t testing.TB, node *testserver.Process, from, to int) {
	t.Helper()
	command := []any{"CLUSTER", "ADDSLOTS"}
	for slot := from; slot < to; slot++ {
		command = append(command, slot)
	}
	if _, err := redisDo(node, command...); err != nil {
		t.Fatal(err)
	}
}
