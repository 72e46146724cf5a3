package sessions_test

import (
	"context"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// A tap passes a client's traffic on to a server, and shows it to a test.
type tap struct {
	addr     string
	received atomic.Int64 // bytes
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func newTap(t *testing.T, server string, sent func([]byte)) *tap {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	tp := &tap{addr: listener.Addr().String()}
	var workers sync.WaitGroup
	life, end := context.WithCancel(context.Background())
	t.Cleanup(func() {
		end()
		_ = listener.Close()
		workers.Wait()
	})
	pipe := func(to, from net.Conn, see writerFunc) {
		defer context.AfterFunc(life, func() { _ = from.Close() })()
		_, _ = io.Copy(to, io.TeeReader(from, see))
		_ = to.Close()
	}
	workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server)
			if err != nil {
				_ = client.Close()
				continue
			}
			workers.Go(func() { pipe(upstream, client, sent) })
			workers.Go(func() { pipe(client, upstream, func(p []byte) { tp.received.Add(int64(len(p))) }) })
		}
	})
	return tp
}

// A crowd is claims on one name from two clients in turn, behind a tap.
type crowd struct {
	tap     *tap
	clients [2]driver.Driver
	claims  []*claim
	joined  int
}

func newCrowd(t *testing.T, server *testserver.Store, name string, mode driver.Mode, n int) *crowd {
	t.Helper()
	c := &crowd{tap: newTap(t, server.Addrs[0], func([]byte) {})}
	for i := range c.clients {
		c.clients[i] = newDriver(t, server.URLFor([]string{c.tap.addr}))
	}
	for range n {
		c.join(t, name, mode)
	}
	return c
}

// client returns the client of the claim at this place.
func (c *crowd) client(i int) driver.Driver { return c.clients[(c.joined-len(c.claims)+i)%2] }

func (c *crowd) join(t *testing.T, name string, mode driver.Mode) {
	t.Helper()
	next, want := newClaim(name, long), driver.Waiting
	if next.Mode = mode; mode == driver.Shared || len(c.claims) == 0 {
		want = driver.Holding
	}
	next.ask(t, c.client(len(c.claims)).Enqueue, want)
	next.Held = want == driver.Holding
	c.claims = append(c.claims, next)
	c.joined++
}

// handOffs sends the whole queue round once.
func (c *crowd) handOffs(t *testing.T) {
	t.Helper()
	for range c.claims {
		first, next := c.claims[0], c.claims[1]
		if err := c.client(0).Release(within(t), first.release()); err != nil {
			t.Fatal(err)
		}
		c.claims = c.claims[1:]
		testserver.Eventually(t, "the next is woken", func() bool { return next.notices.Load() > 0 })
		next.ask(t, c.client(0).Renew, driver.Holding)
		c.join(t, first.Name, driver.Exclusive)
	}
}

func (c *crowd) renewals(t *testing.T) {
	t.Helper()
	for i, each := range c.claims {
		each.ask(t, c.client(i).Renew, map[bool]driver.State{true: driver.Holding, false: driver.Waiting}[each.Held])
	}
}

func TestTenTimesTheQueueIsNotTenTimesTheReading(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			for name, work := range map[string]struct {
				mode driver.Mode
				run  func(*crowd, *testing.T)
			}{
				"HandOffs":        {driver.Exclusive, (*crowd).handOffs},
				"WaitersRenewals": {driver.Exclusive, (*crowd).renewals},
				"HoldersRenewals": {driver.Shared, (*crowd).renewals},
			} {
				bytesEach := func(size string, n int) int64 {
					c := newCrowd(t, server, name+size, work.mode, n)
					before := c.tap.received.Load()
					work.run(c, t)
					return (c.tap.received.Load() - before) / int64(n)
				}
				if few, many := bytesEach(" few", 20), bytesEach(" many", 200); many > 2*few {
					t.Errorf("%s: %d bytes each in a queue of 20, and %d in one of 200", name, few, many)
				}
			}
		})
	}
}

// On etcd, claims that join together share a transaction, and so its revision.
func TestClaimsThatJoinTogetherHoldInTurnWithRisingTokens(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			lockers := []*baton.Locker{newLocker(t, server.URL(), baton.TTL(long)), newLocker(t, server.URL(), baton.TTL(long))}
			var calls sync.WaitGroup
			for name := range 20 {
				var inside atomic.Bool
				var last atomic.Int64
				hold := func(ctx context.Context) error {
					token := baton.Held(ctx, strconv.Itoa(name)).Token()
					if before := last.Swap(token); inside.Swap(true) || token <= before {
						t.Errorf("token %d held beside or after token %d", token, before)
					}
					time.Sleep(time.Millisecond)
					inside.Store(false)
					return nil
				}
				for i := range 30 {
					calls.Go(func() {
						if err := lockers[i%2].Do(within(t), strconv.Itoa(name), hold); err != nil {
							t.Error(err)
						}
					})
				}
			}
			calls.Wait()
			testserver.Eventually(t, "the store is empty", func() bool { return server.Size(t) == 0 })
		})
	}
}
