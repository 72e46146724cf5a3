package singlekey_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func (f *fixture) rlock(name string) rlock { return rlock{t: f.t, client: f.redis, name: name} }

// awaitSubscription asks until the driver relies on a message, which it sends to woken.
func (f *fixture) awaitSubscription(name string) (woken chan struct{}) {
	f.t.Helper()
	testserver.Eventually(f.t, "the waiter stops polling", func() bool {
		c, hints := newClaim(name), make(chan struct{}, 1)
		woken, c.Notify = hints, func(driver.Notice) { hints <- struct{}{} }
		return f.enqueue(c, driver.Busy).Recheck >= time.Second
	})
	return woken
}

// takeTurns passes a lock from Redisson to baton and back, by messages alone.
func takeTurns(f *fixture, java rlock, name string) {
	t := f.t
	first := java.try()
	woken := f.awaitSubscription(name)
	java.unlock()
	select {
	case <-woken:
	case <-locktest.Context(t).Done():
		t.Fatalf("%q: baton's waiter was not woken", name)
	}
	c := newClaim(name)
	second := f.enqueue(c, driver.Holding).Token
	released := java.listen()
	if java.try() != 0 || java.unlock() {
		t.Errorf("%q: Redisson took or freed baton's lock", name)
	}
	f.release(c)
	released()
	if third := java.try(); first <= 0 || second <= first || third <= second {
		t.Errorf("%q: the tokens were %d, %d, %d", name, first, second, third)
	}
	java.unlock()
}

func TestRedissonAndBatonWakeEachOtherAndShareTokens(t *testing.T) {
	t.Parallel()
	for kind, start := range map[string]func(testing.TB, ...string) *testserver.Store{"Single": redisserver.Start, "Cluster": redisserver.Cluster} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			url := start(t).URL()
			for _, prefix := range []string{"", "shop:"} {
				conn := connect(t, url)
				conn.Prefix = prefix
				f := &fixture{t: t, driver: newDriver(conn, singlekey.Redisson)}
				t.Cleanup(func() { _ = f.driver.Close() })
				for _, name := range []string{"a", "b", "c", "order:{7}", "订单"} {
					java := rlock{t: t, client: conn.Client, name: prefix + name}
					takeTurns(f, java, name)
					if java.sharded = true; conn.IsCluster() {
						takeTurns(f, java, name)
					}
				}
			}
		})
	}
}

// pausing tells a Locker never to ask again by itself.
type pausing struct {
	driver.Driver
	waits chan struct{}
}

func (p pausing) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := p.Driver.Enqueue(ctx, c)
	if st.Recheck >= time.Second {
		st.Recheck = time.Hour
		p.waits <- struct{}{}
	}
	return st, err
}

func TestALockerIsWokenByRedissonAlsoAfterALostSubscription(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	d, java := pausing{f.driver, make(chan struct{}, 10)}, f.rlock("job")
	locker, err := baton.New(d)
	f.must(err)
	t.Cleanup(func() { _ = locker.Close() })
	java.try()
	waiter := locktest.StartLock(t, locker, "job")
	waits := func() bool { return len(d.waits) > 0 && <-d.waits == struct{}{} }
	testserver.Eventually(t, "the Locker waits for a message", waits)
	f.do("CLIENT", "KILL", "TYPE", "pubsub")
	testserver.Eventually(t, "it has subscribed again", waits)
	java.unlock()
	locktest.Unlock(t, waiter.Await(t))
	testserver.Eventually(t, "the idle subscription ends", func() bool { return len(f.redis.PubSubChannels(t.Context(), "redisson*").Val()) == 0 })
}

func TestAUserWithNoChannelsStillSharesWithRedisson(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	f.do("ACL", "SETUSER", "app", "on", ">pw", "+@all", "~*", "resetchannels")
	locker, err := baton.New(newDriver(connect(t, "redis://app:pw@"+f.store.Addrs[0]+"?restart_grace=0"), singlekey.Redisson))
	f.must(err)
	t.Cleanup(func() { _ = locker.Close() })
	java := f.rlock("job")
	java.try()
	waiter := locktest.StartLock(t, locker, "job")
	testserver.Eventually(t, "it is refused the channel", func() bool { return len(f.redis.ACLLog(t.Context(), 1).Val()) > 0 })
	java.unlock()
	locktest.Unlock(t, waiter.Await(t))
}

func TestExamineNamesTheRightsThatRedissonsLayoutLacks(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	for i, missing := range []string{"~redisson_lock_token:*", "+hlen", "+hgetall"} {
		user := strconv.Itoa(i)
		f.do("ACL", "SETUSER", user, "on", ">pw", "+@all", "&*", "~shop:*", "-hlen", "-hgetall")
		for _, right := range []string{"~redisson_lock_token:*", "+hlen", "+hgetall"} {
			if right != missing {
				f.do("ACL", "SETUSER", user, right)
			}
		}
		conn := connect(t, "redis://"+user+":pw@"+f.store.Addrs[0]+"?restart_grace=0")
		conn.Prefix = "shop:"
		d := newDriver(conn, singlekey.Redisson)
		advised := func() bool {
			return slices.ContainsFunc(d.Examine(locktest.Context(t)), func(found driver.Finding) bool {
				return found.Verdict == driver.Risk && strings.Contains(found.Fix, missing)
			})
		}
		if !advised() {
			t.Errorf("no risk names %s", missing)
		}
		f.do("ACL", "SETUSER", user, missing)
		if advised() {
			t.Errorf("%s is still advised", missing)
		}
	}
}

func TestRedissonsWaiterIsWokenByAReleaseWithMinHold(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	c, java := newClaim("job"), f.rlock("job")
	f.enqueue(c, driver.Holding)
	released := java.listen()
	f.must(f.driver.Release(t.Context(), driver.Release{Name: c.Name, ID: c.ID, After: time.Minute}))
	released()
	if ttl := f.redis.TTL(t.Context(), "job").Val(); java.try() != 0 || ttl <= 0 || ttl > time.Minute {
		t.Errorf("Redisson took the lock, or was told to wait for %v", ttl)
	}
}

func TestRedissonAndBatonNeverHoldTogether(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	var inside, last atomic.Int64
	work := func(token int64) {
		if inside.Add(1) != 1 || last.Swap(token) >= token {
			t.Error("two held at once, or a token did not rise")
		}
		time.Sleep(time.Millisecond)
		inside.Add(-1)
	}
	java := f.rlock("stock")
	released := java.listen()
	var workers sync.WaitGroup
	defer workers.Wait()
	for range 3 {
		workers.Go(func() {
			for range rounds {
				if err := f.locker.Do(locktest.Context(t), "stock", func(ctx context.Context) error {
					work(baton.Held(ctx, "stock").Token())
					return nil
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for range rounds {
		token := java.try()
		for ; token == 0; token = java.try() {
			released()
		}
		work(token)
		java.unlock()
	}
}

func TestRedissonsHoldIsListedAndBrokenAndItsCounterLasts(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	java := f.rlock("job")
	java.try()
	java.try()
	java.unlock()
	if got := f.enqueue(driver.Claim{Name: "job", ID: newClaim("").ID, TTL: time.Hour, Try: true}, driver.Busy).Holder; got != rlockField {
		t.Errorf("the holder is %q", got)
	}
	f.do("HSET", "cart", "sku:7", "2")
	f.do("EXPIRE", "cart", 3600)
	if got := f.list(""); len(got) != 1 || got[0].Owner != rlockField || got[0].Expires.IsZero() {
		t.Errorf("List = %+v", got)
	}
	released := java.listen()
	f.must(f.locker.Break(t.Context(), "job"))
	released()
	f.lock("job")
	if ttl := f.redis.TTL(t.Context(), "redisson_lock_token:{job}").Val(); ttl != -1 {
		t.Errorf("the counter has a TTL of %v", ttl)
	}
}

func TestAHolderLearnsOfRedissonsForcedUnlockAndSparesItsSuccessor(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	held, java := locktest.Lock(t, f.locker, "job", baton.TTL(3*time.Second)), f.rlock("job")
	f.do("DEL", "job")
	java.try()
	testserver.Eventually(t, "the holder is told", func() bool { return errors.Is(held.Err(), baton.ErrLost) })
	if err := held.Unlock(t.Context()); !errors.Is(err, baton.ErrLost) {
		t.Errorf("Unlock = %v", err)
	}
	if !java.unlock() {
		t.Error("Redisson's hold was removed")
	}
}

func TestDataIsNotTakenForARedissonLock(t *testing.T) {
	t.Parallel()
	f := start(t, singlekey.Redisson)
	f.do("SET", "data:text", "1")
	f.do("HSET", "data:cart", "phone", "2")
	f.do("HSET", "data:read-write", "mode", "read", rlockField, "1")
	f.do("EXPIRE", "data:cart", 3600)
	f.do("EXPIRE", "data:read-write", 3600)
	f.do("HSET", "data:stock", "sku:7", "2")
	f.do("HSET", "data:persisted", rlockField, "1") // it may well be held, so it must not be granted
	for _, name := range []string{"data:text", "data:cart", "data:read-write", "data:stock", "data:persisted"} {
		before := f.redis.Dump(t.Context(), name).Val()
		_, err := f.locker.Lock(t.Context(), name)
		for _, err := range []error{err, f.locker.Break(t.Context(), name)} {
			if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "not a lock") {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if f.redis.Dump(t.Context(), name).Val() != before {
			t.Errorf("%s was changed", name)
		}
	}
	if got := f.list("data:"); len(got) > 0 {
		t.Errorf("List = %+v", got)
	}
	if _, err := f.locker.Lock(t.Context(), "redisson_lock_token:{job}"); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("Lock on a counter = %v", err)
	}
}
