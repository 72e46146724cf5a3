// Package redisserver starts Redis for tests: alone, under Sentinel, as a
// Cluster, and as the servers of a Redlock.
//
// A store's URL has [NoStartupWait], so add parameters to it with &. A test of
// restarts, or of baton as users get it, takes [WithDefaults].
package redisserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/testing/testserver"
)

// Durable are the arguments with which a server survives a restart.
var Durable = []string{"--appendonly", "yes", "--appendfsync", "always"}

// NoStartupWait is the parameter with which a server that has just started grants at once.
const NoStartupWait = "restart_grace=0"

// WithDefaults returns the same Redis store with no parameter in its URL.
func WithDefaults(store *testserver.Store) *testserver.Store {
	with := *store
	with.URLFor = func(addrs []string) string {
		url, _, _ := strings.Cut(store.URLFor(addrs), "?")
		return url
	}
	return &with
}

// Start starts one server that keeps nothing on disk. The arguments go to
// redis-server after the defaults, so they override them.
func Start(t testing.TB, args ...string) *testserver.Store {
	t.Helper()
	return alone(t, redisNode(t, "", args...))
}

func alone(t testing.TB, node *testserver.Process) *testserver.Store {
	t.Helper()
	testserver.Start(t, node)
	return &testserver.Store{
		Nodes:  []*testserver.Process{node},
		Addrs:  []string{node.Addr},
		URLFor: func(addrs []string) string { return "redis://" + addrs[0] + "?" + NoStartupWait },
		Size:   func(t testing.TB) int { return redisSize(t, node) },
	}
}

// redisNode prepares a server with a configuration file of its own, in which
// Sentinel records the server's role for the next start.
func redisNode(t testing.TB, config string, args ...string) *testserver.Process {
	t.Helper()
	program := testserver.Program(t, "redis-server")
	node := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t)}
	file := filepath.Join(node.Dir, "redis.conf")
	config = fmt.Sprintf("bind 127.0.0.1\nport %s\n%s", testserver.Port(node.Addr), config)
	if err := os.WriteFile(file, []byte("save \"\"\n"+config), 0o600); err != nil {
		t.Fatal(err)
	}
	node.Args = append([]string{program, file}, args...)
	node.Ready = func() error {
		_, err := redisDo(node, "PING")
		if redis.IsAuthError(err) {
			return nil
		}
		return err
	}
	return node
}

// Client returns a client of one server, closed when the test ends.
func Client(t testing.TB, node *testserver.Process) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: node.Addr, Protocol: 2, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// redisDo sends one command on a connection of its own, and gives up soon on a
// server that is paused.
func redisDo(node *testserver.Process, args ...any) (*redis.Cmd, error) {
	// go-redis would log the refused connection.
	conn, err := net.Dial("tcp", node.Addr)
	if err != nil {
		return nil, err
	}
	_ = conn.Close()
	client := redis.NewClient(&redis.Options{
		Addr: node.Addr, Protocol: 2, MaxRetries: -1, DisableIdentity: true, ReadTimeout: 2 * time.Second,
	})
	defer func() { _ = client.Close() }()
	cmd := client.Do(context.Background(), args...)
	return cmd, cmd.Err()
}

// redisSays reports whether the server's text reply has all these parts.
func redisSays(node *testserver.Process, command []any, parts ...string) bool {
	cmd, err := redisDo(node, command...)
	if err != nil {
		return false
	}
	reply := fmt.Sprint(cmd.Val())
	for _, part := range parts {
		if !strings.Contains(reply, part) {
			return false
		}
	}
	return true
}

// IsPrimary reports whether the server answers and takes itself for a primary.
func IsPrimary(node *testserver.Process) bool {
	return redisSays(node, []any{"INFO", "replication"}, "role:master")
}

// HasReplicas reports whether the server is a primary with this many
// replicas that confirm writes.
func HasReplicas(node *testserver.Process, n int) bool {
	cmd, err := redisDo(node, "INFO", "replication")
	return err == nil && strings.Count(fmt.Sprint(cmd.Val()), "state=online") >= n
}

// redisSize counts the keys of the primaries among these servers, but for the
// token counters and the record of the primary. A bucket counts for its fields, less its header.
func redisSize(t testing.TB, nodes ...*testserver.Process) int {
	t.Helper()
	size := 0
	for _, node := range nodes {
		if !IsPrimary(node) {
			continue
		}
		cmd, err := redisDo(node, "KEYS", "*")
		if err != nil {
			t.Fatal(err)
		}
		keys, _ := cmd.StringSlice()
		for _, key := range keys {
			if strings.HasPrefix(key, "baton:recipe:") && strings.HasSuffix(key, "}:token") ||
				strings.HasPrefix(key, "redisson_lock_token:") || IsPrimaryRecord(key) {
				continue
			}
			if !strings.HasPrefix(key, "baton:{") || !strings.HasSuffix(key, "}:locks") {
				size++
				continue
			}
			if cmd, err = redisDo(node, "HLEN", key); err != nil {
				t.Fatal(err)
			}
			fields, _ := cmd.Int()
			size += max(fields-1, 0)
		}
	}
	return size
}

// IsPrimaryRecord reports whether baton records in this key who is the primary, or its replicas.
func IsPrimaryRecord(key string) bool {
	return strings.HasPrefix(key, "baton:") && (strings.HasSuffix(key, "}:reign") || strings.HasSuffix(key, "}:replicas"))
}

// AwaitSubscribers waits until n clients listen for wake-ups on the server.
func AwaitSubscribers(t testing.TB, node *testserver.Process, n int) {
	t.Helper()
	testserver.Eventually(t, "the clients have subscribed", func() bool {
		cmd, err := redisDo(node, "PUBSUB", "CHANNELS", "baton:wake:[A-Z2-7]*") // a client's name, unlike a roll call's channel
		return err == nil && strings.Count(fmt.Sprint(cmd.Val()), "baton:") == n
	})
}
