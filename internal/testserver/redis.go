package testserver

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
)

// RedisDurable are the arguments with which a server survives a restart.
var RedisDurable = []string{"--appendonly", "yes", "--appendfsync", "always"}

// Redis starts one server that keeps nothing on disk. The arguments go to
// redis-server after the defaults, so they override them.
func Redis(t testing.TB, args ...string) *Store {
	t.Helper()
	node := redisNode(t, "", args...)
	Start(t, node)
	return &Store{
		Nodes:  []*Process{node},
		Addrs:  []string{node.Addr},
		URLFor: func(addrs []string) string { return "redis://" + addrs[0] },
		Size:   func(t testing.TB) int { return redisSize(t, node) },
	}
}

// redisNode prepares a server with a configuration file of its own, in which
// Sentinel records the server's role for the next start.
func redisNode(t testing.TB, config string, args ...string) *Process {
	t.Helper()
	program := Program(t, "redis-server")
	node := &Process{Addr: Addr(t), Dir: Dir(t)}
	file := filepath.Join(node.Dir, "redis.conf")
	config = fmt.Sprintf("bind 127.0.0.1\nport %s\n%s", Port(node.Addr), config)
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

// RedisClient returns a client of one server, closed when the test ends.
func RedisClient(t testing.TB, node *Process) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: node.Addr, Protocol: 2, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// redisDo sends one command on a connection of its own, and gives up soon on a
// server that is paused.
func redisDo(node *Process, args ...any) (*redis.Cmd, error) {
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
func redisSays(node *Process, command []any, parts ...string) bool {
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

// RedisIsPrimary reports whether the server answers and takes itself for a primary.
func RedisIsPrimary(node *Process) bool {
	return redisSays(node, []any{"INFO", "replication"}, "role:master")
}

// RedisHasReplicas reports whether the server is a primary with this many
// replicas that confirm writes.
func RedisHasReplicas(node *Process, n int) bool {
	cmd, err := redisDo(node, "INFO", "replication")
	return err == nil && strings.Count(fmt.Sprint(cmd.Val()), "state=online") >= n
}

// redisSize counts the keys of the primaries among these servers, but for the
// token counters. A bucket counts for its fields, less its header.
func redisSize(t testing.TB, nodes ...*Process) int {
	t.Helper()
	size := 0
	for _, node := range nodes {
		if !RedisIsPrimary(node) {
			continue
		}
		cmd, err := redisDo(node, "KEYS", "*")
		if err != nil {
			t.Fatal(err)
		}
		keys, _ := cmd.StringSlice()
		for _, key := range keys {
			if strings.HasPrefix(key, "baton:recipe:") && strings.HasSuffix(key, "}:token") {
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
