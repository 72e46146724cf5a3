package faults_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/test/link"
)

func TestRestartGraceKeepsASecondHolderOut(t *testing.T) {
	t.Parallel()
	const ttl = 5 * time.Second
	server := redisserver.Start(t)
	// Cut off, the holder believes in its lease for as long as it may.
	network := link.New(t, server)
	held := locktest.Lock(t, openLocker(t, network.URL()), "x", baton.TTL(ttl))
	network.Drop()
	restarted := time.Now()
	server.Nodes[0].Restart(t)

	locker := openLocker(t, redisserver.WithDefaults(server).URL()+"?restart_grace=5")
	locktest.Lock(t, locker, "x")
	if held.Err() == nil || time.Since(restarted) < ttl {
		t.Errorf("granted %v after the restart; the first holder's error is %v", time.Since(restarted), held.Err())
	}

	_, err := openLocker(t, redisserver.WithDefaults(server).URL()+"?restart_grace=1h").Lock(t.Context(), "y", baton.Wait(3*time.Second))
	if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "restart_grace") {
		t.Errorf("Lock within the grace = %v", err)
	}
}

func TestWaitersAskAgainAfterALostSubscription(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	network := link.New(t, server)
	held := locktest.Lock(t, openLocker(t, server.URL()), "x")
	w := locktest.QueueUp(t, openLocker(t, network.URL()), "x")
	redisserver.AwaitSubscribers(t, server.Nodes[0], 1)
	network.Refuse()
	redisserver.AwaitSubscribers(t, server.Nodes[0], 0)
	locktest.Unlock(t, held)
	network.Heal()
	w.Await(t)
}

func TestASilentSubscriptionIsReplaced(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	network := link.New(t, server)
	locktest.Lock(t, openLocker(t, server.URL()), "x")
	locktest.QueueUp(t, openLocker(t, network.URL()), "x")
	redisserver.AwaitSubscribers(t, server.Nodes[0], 1)
	network.DropReplies()
	redisserver.AwaitSubscribers(t, server.Nodes[0], 0)
	network.Heal()
	redisserver.AwaitSubscribers(t, server.Nodes[0], 1)
}

func TestOneServerUnderTwoAddressesIsRefused(t *testing.T) {
	t.Parallel()
	servers := redisserver.Redlock(t)
	alias := link.New(t, servers).Addr(servers.Addrs[0])
	servers.Nodes[1].Kill()
	_, err := driver.Open(t.Context(), servers.URLFor([]string{servers.Addrs[0], servers.Addrs[1], alias}))
	if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), "the same server") {
		t.Errorf("got %v", err)
	}
}

func TestMiniredisIsNeverTakenForAnOutage(t *testing.T) {
	t.Parallel()
	url := "redis://" + miniredis.RunT(t).Addr()
	_, err := openLocker(t, url).Lock(t.Context(), "x", baton.Wait(3*time.Second))
	if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "memstore") {
		t.Errorf("Lock = %v", err)
	}
	plain := openLocker(t, url+"?layout=plain")
	for range 3 {
		locktest.Unlock(t, locktest.Lock(t, plain, "x", baton.Wait(3*time.Second)))
		time.Sleep(10 * time.Millisecond) // after which the client asks for INFO again
	}
}
