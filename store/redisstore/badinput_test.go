package redisstore_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

func TestABadURLIsInvalid(t *testing.T) {
	t.Parallel()
	url := "redis://:secret@" + testserver.Addr(t)
	mustNotOpen(t, url+"?replica=1", driver.ErrInvalid, `unknown parameter "replica"`)
	mustNotOpen(t, url+"?layout=fancy", driver.ErrInvalid, "use plain, timestamp or redisson")
	mustNotOpen(t, url+"?layout=", driver.ErrInvalid, "use plain, timestamp or redisson")
}

func TestAURLThatDoesNotFitItsServerIsRefused(t *testing.T) {
	t.Parallel()
	open, guarded := redisserver.Start(t).Addrs[0], redisserver.Start(t, "--requirepass", "secret-1").Addrs[0]
	handOver(t, "redis://:secret-1@"+guarded+"?"+redisserver.NoStartupWait)
	for url, want := range map[string]string{
		"redis://:secret-2@" + guarded:       "wrong user name or password",
		"redis://nobody:secret-1@" + guarded: "wrong user name or password",
		"redis://" + guarded:                 "wants a password",
		"redis://" + open + "/99":            "no database of that number",
		"redis+cluster://" + open:            "not a Cluster",
	} {
		mustNotOpen(t, url, driver.ErrRefused, want)
	}
}

func TestABadClientOrOptionIsInvalid(t *testing.T) {
	t.Parallel()
	addr := testserver.Addr(t)
	client, ring := redis.NewClient(&redis.Options{Addr: addr}), redis.NewRing(&redis.RingOptions{})
	defer func() { _, _ = client.Close(), ring.Close() }()
	for name, store := range map[string]*redisstore.Store{
		"nil":      redisstore.New(nil),
		"Ring":     redisstore.New(ring),
		"Replicas": redisstore.New(client, redisstore.Replicas(-1)),
		"Grace":    redisstore.New(client, redisstore.RestartGrace(-time.Second)),
	} {
		if _, err := store.Enqueue(locktest.Context(t), newClaim("x", long)); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("%s: Enqueue = %v", name, err)
		}
	}
}

func TestAKeyThatIsNoBucketIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	node, d, c := server.Nodes[0], openDriver(t, server.URL()), newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	key := onlyKey(t, redisserver.Client(t, node))
	for _, tc := range []struct {
		write []any
		want  string
	}{
		{[]any{"set", key, "data"}, "wrong type"},
		{[]any{"hset", key, "field", "data"}, "not in format 1"},
		{[]any{"hset", key, "#", "\x02 a later header"}, "not in format 1"},
	} {
		command(t, node, "del", key)
		command(t, node, tc.write...)
		before := command(t, node, "dump", key)
		_, enqueueErr := d.Enqueue(locktest.Context(t), c)
		_, renewErr := d.Renew(locktest.Context(t), c)
		_, listErr := d.List(locktest.Context(t), driver.Query{})
		for _, err := range []error{enqueueErr, renewErr, listErr, d.Release(locktest.Context(t), driver.Release{Name: c.Name, ID: c.ID})} {
			if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), key) {
				t.Errorf("after %q: got %v, want %q", tc.write, err, tc.want)
			}
		}
		if command(t, node, "dump", key) != before || command(t, node, "pttl", key) != "-1" {
			t.Errorf("after %q: the key was changed", tc.write)
		}
	}
	enqueue(t, d, newClaim("in another bucket", long), driver.Holding)
}
