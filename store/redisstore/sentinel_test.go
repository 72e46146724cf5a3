package redisstore_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// pauseItsSentinel freezes the Sentinel that the store's only client has chosen.
func pauseItsSentinel(t *testing.T, server *testserver.Store) {
	t.Helper()
	sentinels, chosen := server.Nodes[3:], -1
	testserver.Eventually(t, "the client follows a Sentinel", func() bool {
		chosen = slices.IndexFunc(sentinels, func(p *testserver.Process) bool {
			return strings.Contains(command(t, p, "client", "list", "type", "pubsub"), "sub=2")
		})
		return chosen >= 0
	})
	sentinels[chosen].Pause()
}

func TestAClientConnectsAgainWhileItsSentinelHangs(t *testing.T) {
	t.Parallel()
	server := redisserver.Sentinel(t)
	locker := openLocker(t, server.URL())
	pauseItsSentinel(t, server)
	command(t, server.Nodes[0], "client", "kill", "type", "normal")
	locktest.Lock(t, locker, "x")
	locktest.Lock(t, openLocker(t, server.URL()), "a new client")
}

func TestAClientSubscribesWhileItsSentinelHangs(t *testing.T) {
	t.Parallel()
	server := redisserver.Sentinel(t)
	d := openDriver(t, server.URL())
	pauseItsSentinel(t, server)
	enqueue(t, d, newClaim("x", long), driver.Holding)
	enqueue(t, d, newClaim("x", long), driver.Waiting)
	redisserver.AwaitSubscribers(t, server.Nodes[0], 1)
}

// A subscription can stay on a deposed primary, whose grants count for nothing,
// while requests go to a successor that has no replica yet.
func TestAMessageNeverGrantsUnderSentinel(t *testing.T) {
	t.Parallel()
	server := redisserver.Sentinel(t)
	server.Nodes[1].Kill()
	server.Nodes[2].Kill()
	testserver.Eventually(t, "the replicas are dropped", func() bool { return !redisserver.HasReplicas(server.Nodes[0], 1) })
	d := openDriver(t, strings.TrimSuffix(server.URL(), "&replicas=1"))
	holder, next, notices := newClaim("x", long), newClaim("x", long), make(chan driver.Notice, 100)
	next.Notify = func(n driver.Notice) { notices <- n }
	enqueue(t, d, holder, driver.Holding)
	enqueue(t, d, next, driver.Waiting)
	<-notices // the hint that follows the subscription
	release(t, d, holder, 0)
	if n := <-notices; n.State == driver.Holding {
		t.Error("a notice granted the lock")
	}
}
