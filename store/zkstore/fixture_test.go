package zkstore_test

import (
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

func plainClient(t *testing.T, server *testserver.Store) *zk.Conn {
	t.Helper()
	client := zkserver.Client(t, server.Addrs...)
	t.Cleanup(client.Close)
	return client
}

// create makes a lasting node that is open to all.
func create(t *testing.T, client *zk.Conn, path, data string) {
	t.Helper()
	_, err := client.Create(path, []byte(data), 0, zk.WorldACL(zk.PermAll))
	locktest.Must(t, err)
}
