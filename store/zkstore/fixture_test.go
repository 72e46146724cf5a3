package zkstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testserver"
)

// within gives a context whose end tells a hang from a slow machine.
func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, url string, opts ...baton.Option) *baton.Locker {
	t.Helper()
	locker, err := baton.Open(t.Context(), url, opts...)
	must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func lock(t *testing.T, locker *baton.Locker, name string, opts ...baton.Option) *baton.Lock {
	t.Helper()
	held, err := locker.Lock(within(t), name, opts...)
	must(t, err)
	return held
}

func plainClient(t *testing.T, server *testserver.Store) *zk.Conn {
	t.Helper()
	client := testserver.ZooKeeperClient(t, server.Addrs...)
	t.Cleanup(client.Close)
	return client
}

// create makes a lasting node that is open to all.
func create(t *testing.T, client *zk.Conn, path, data string) {
	t.Helper()
	_, err := client.Create(path, []byte(data), 0, zk.WorldACL(zk.PermAll))
	must(t, err)
}
