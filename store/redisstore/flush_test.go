package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

// In these tests a client that is new to the server calls before the holder does.

func TestANewClientWaitsAfterAFlushUnderAHolder(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		node := redisserver.Start(t).Nodes[0]
		url := addUser(t, node, leastRights+" "+redissonRights) + query + endless
		for _, flush := range []string{"flushall", "flushdb"} {
			holder := openDriver(t, url)
			enqueue(t, holder, newClaim("lock:x", long), driver.Holding)
			command(t, node, flush)
			// None of them may take another's new key for the old one.
			var clients sync.WaitGroup
			for range 4 {
				d := openDriver(t, url)
				clients.Go(func() {
					st, err := d.Enqueue(locktest.Context(t), newClaim("lock:x", long))
					if err != nil || st.State == driver.Holding && st.Grace == nil {
						t.Errorf("after %s, Enqueue = %+v, %v", flush, st, err)
					}
					_ = d.Close()
				})
			}
			clients.Wait()
			locktest.Must(t, holder.Close())
			command(t, node, "flushall")
		}
	})
}

func TestAFlushedHolderIsToldBeforeANewClientStarts(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	held := locktest.Lock(t, openLocker(t, server.URL()), "x")
	command(t, server.Nodes[0], "flushall")
	if locktest.Lock(t, openLocker(t, server.URL()), "x"); !errors.Is(held.Err(), baton.ErrLost) {
		t.Errorf("two holders: the first one's error is %v", held.Err())
	}
}

// The holder has been told, but may still be stopping when the record of the wait goes too.
func TestASecondFlushDoesNotEndTheWait(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := redisserver.Start(t)
		url := server.URL() + query + endless
		holder, c := openDriver(t, url), newClaim("x", long)
		enqueue(t, holder, c, driver.Holding)
		command(t, server.Nodes[0], "flushall")
		c.Held = true
		if st, err := holder.Renew(locktest.Context(t), c); err != nil || st.State != driver.Gone {
			t.Fatalf("Renew = %+v, %v", st, err)
		}
		command(t, server.Nodes[0], "flushall")
		withheld(t, openDriver(t, url), "x")
	})
}

func TestANewClientWaitsAfterAFlushOfAShardOrUnderSentinel(t *testing.T) {
	onReplicatedStores(t, func(t *testing.T, server *testserver.Store) {
		name, url := onFirstPrimary(t, server, 1)[0], server.URL()+"&"+endless
		enqueue(t, openDriver(t, url), newClaim(name, long), driver.Holding)
		command(t, server.Nodes[0], "flushall")
		withheld(t, openDriver(t, url), name)
	})
}

func TestANewClientWaitsAfterAnEviction(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru")
	url, client := server.URL()+"&"+endless, redisserver.Client(t, server.Nodes[0])
	enqueue(t, openDriver(t, url), newClaim("x", long), driver.Holding)
	bucket, n := onlyKey(t, client), 0
	const record = "baton:{all}:reign" // it is put back, so that only the bucket shows the loss
	text := client.Get(t.Context(), record).Val()
	testserver.Eventually(t, "the bucket is evicted", func() bool {
		for range 20 {
			n++
			locktest.Must(t, client.Set(t.Context(), fmt.Sprint("cache/", n), strings.Repeat("v", 50_000), 0).Err())
		}
		return client.Exists(t.Context(), bucket).Val() == 0
	})
	command(t, server.Nodes[0], "config", "set", "maxmemory", 0)
	command(t, server.Nodes[0], "set", record, text)
	withheld(t, openDriver(t, url), "x")
}

func TestAFlushUnderIdleClientsAndOtherTenantsStallsNobody(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := redisserver.Start(t)
		url, admin := server.URL()+query+endless, redisserver.Client(t, server.Nodes[0])
		enqueue(t, openDriver(t, strings.Replace(url, "?", "/1?", 1)), newClaim("x", long), driver.Holding)
		enqueue(t, openDriver(t, url+"&prefix=shop:"), newClaim("x", long), driver.Holding)
		monitor := admin.PSubscribe(t.Context(), "*")
		defer func() { _ = monitor.Close() }()
		_, err := monitor.Receive(t.Context())
		locktest.Must(t, err)

		idle := openLocker(t, url)
		for range 3 {
			locktest.Unlock(t, locktest.Lock(t, idle, "x"))
			locktest.Must(t, admin.FlushDB(t.Context()).Err())
			// They start together, and each soon has a claim that is no lost one.
			var clients sync.WaitGroup
			for i := range 6 {
				d, c := openDriver(t, url), newClaim(fmt.Sprint(i%2), long)
				clients.Go(func() {
					if st, err := d.Enqueue(locktest.Context(t), c); err != nil || st.Grace != nil {
						t.Errorf("Enqueue = %+v, %v", st, err)
					}
					if err := errors.Join(d.Release(locktest.Context(t), driver.Release{Name: c.Name, ID: c.ID}), d.Close()); err != nil {
						t.Error(err)
					}
				})
			}
			clients.Wait()
		}
	})
}

// mute subscribes to a client's channels, and then acts like one that is paused.
func mute(t *testing.T, server *testserver.Store) *redis.PubSub {
	t.Helper()
	client := redisserver.Client(t, server.Nodes[0])
	d, c := openDriver(t, server.URL()), newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	channels := client.PubSubChannels(t.Context(), "*").Val()
	locktest.Must(t, d.Close())
	sub := client.Subscribe(t.Context(), channels...)
	t.Cleanup(func() { _ = sub.Close() })
	for range channels {
		_, err := sub.Receive(t.Context())
		locktest.Must(t, err)
	}
	return sub
}

func TestAClientThatDoesNotAnswerCountsOnlyAfterALoss(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	mute(t, server)
	d := openDriver(t, server.URL()+"&"+endless)
	enqueue(t, d, newClaim("in another bucket", long), driver.Holding)
	locktest.Must(t, d.Close())
	command(t, server.Nodes[0], "flushall")
	withheld(t, openDriver(t, server.URL()+"&"+endless), "x")
}

func TestAClientThatLeavesWithoutAnAnswerStallsNobody(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	sub := mute(t, server)
	command(t, server.Nodes[0], "flushall")
	go func() {
		_, _ = sub.ReceiveMessage(t.Context())
		_ = sub.Close()
	}()
	enqueue(t, openDriver(t, server.URL()+"&"+endless), newClaim("x", long), driver.Holding)
}

// slowRequests delays each request once it is on.
type slowRequests struct {
	meter
	on atomic.Bool
}

func (l *slowRequests) delay() {
	if l.on.Load() {
		time.Sleep(300 * time.Millisecond)
	}
}

func (l *slowRequests) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { l.delay(); return next(ctx, cmd) }
}

func (l *slowRequests) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { l.delay(); return next(ctx, cmds) }
}

func TestAnIdleClientOnASlowLinkStartsNoWait(t *testing.T) {
	t.Parallel()
	server, link := redisserver.Start(t), &slowRequests{}
	client := redisserver.Client(t, server.Nodes[0])
	client.AddHook(link)
	eachName := func(l *baton.Locker) {
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() {
				if err := l.Do(t.Context(), fmt.Sprint(i), func(context.Context) error { return nil }, baton.Wait(time.Minute)); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
	}
	eachName(newLocker(t, redisstore.New(client, redisstore.RestartGrace(0))))
	link.on.Store(true)
	command(t, server.Nodes[0], "flushall")
	eachName(openLocker(t, server.URL()+"&"+endless))
}

// A lateReply runs something between the server's reply to a script and its delivery.
type lateReply struct {
	meter
	during atomic.Pointer[func()]
}

func (l *lateReply) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if cmds[0].Name() == "evalsha" {
			if during := l.during.Swap(nil); during != nil {
				(*during)()
			}
		}
		return err
	}
}

func TestAGrantThatAFlushOvertakesDoesNotCount(t *testing.T) {
	t.Parallel()
	server, hook := redisserver.Start(t), new(lateReply)
	client := redisserver.Client(t, server.Nodes[0])
	client.AddHook(hook)
	d, first := redisstore.New(client, redisstore.PlainLayout(), redisstore.RestartGrace(0)), newClaim("x", long)
	t.Cleanup(func() { _ = d.Close() })
	enqueue(t, d, first, driver.Holding)
	release(t, d, first, 0)

	other, overtaken := openDriver(t, server.URL()+"&layout=plain"), make(chan driver.Status, 1)
	hook.during.Store(new(func() {
		ctx := locktest.Context(t)
		client.FlushAll(ctx)
		st, _ := other.Enqueue(ctx, newClaim("x", long))
		overtaken <- st
	}))
	st, err := d.Enqueue(locktest.Context(t), newClaim("x", long))
	if second := <-overtaken; err != nil || st.State != driver.Busy || second.State != driver.Holding {
		t.Errorf("the first client got %+v, %v, and the second %+v", st, err, second)
	}
}

func TestNoHoldBeginsWithoutASubscriptionButHoldsGoOn(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	admin := redisserver.Client(t, server.Nodes[0])
	d, held := openDriver(t, server.URL()), newClaim("x", long)
	enqueue(t, d, held, driver.Holding)
	locktest.Must(t, admin.ConfigSet(t.Context(), "maxclients", "1").Err())
	locktest.Must(t, admin.ClientKillByFilter(t.Context(), "type", "pubsub").Err())
	unsubscribed := func() bool {
		st, _ := d.Enqueue(locktest.Context(t), held)
		return strings.Contains(fmt.Sprint(st.Grace), "no subscription")
	}
	testserver.Eventually(t, "grants are withheld", unsubscribed)
	if got := renewal(t, d, held); got != driver.Holding {
		t.Errorf("the hold is %v", got)
	}
	// A refused attempt redials before it ends, and its channels would pass for those of the next.
	testserver.Eventually(t, "the renewal's attempt to subscribe has ended", unsubscribed)

	locktest.Must(t, admin.ConfigSet(t.Context(), "maxclients", "100").Err())
	testserver.Eventually(t, "a renewal subscribes again", func() bool {
		return renewal(t, d, held) == driver.Holding && len(admin.PubSubChannels(t.Context(), "*").Val()) == 3
	})
	locktest.Must(t, admin.FlushAll(t.Context()).Err())
	withheld(t, openDriver(t, server.URL()), "x")
}

// Each client that came back to the shard would start the wait anew.
func TestAClaimOnAnotherShardDoesNotStallAShardThatWasFlushedWhileIdle(t *testing.T) {
	t.Parallel()
	server := redisserver.Cluster(t)
	here := onFirstPrimary(t, server, 1)[0]
	d, first := openDriver(t, server.URL()+"&"+endless), newClaim(here, long)
	enqueue(t, d, first, driver.Holding)
	release(t, d, first, 0)
	for i := 0; ; i++ {
		command(t, server.Nodes[0], "config", "resetstat")
		c := newClaim(fmt.Sprint("elsewhere/", i), long)
		if enqueue(t, d, c, driver.Holding); calls(t, server.Nodes[0], "eval.*") == 0 {
			break
		}
		release(t, d, c, 0)
	}
	command(t, server.Nodes[0], "flushall")
	enqueue(t, d, newClaim(here, long), driver.Holding)
}
