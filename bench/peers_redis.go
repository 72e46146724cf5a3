//go:build linux

package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

// lease is baton's default, given to every peer.
const lease = 10 * time.Second

// Peers that poll run with both pauses, since their defaults (up to 250 ms) would
// be no contest. The short one tends to wait less, and the long one to leave the
// holder more of the machine.
const (
	shortPause = time.Millisecond
	longPause  = 10 * time.Millisecond
)

// polling returns a contender for each pause.
func polling(name string, open func(endpoint, workload, time.Duration) (client, error)) []contender {
	var both []contender
	for _, pause := range []time.Duration{shortPause, longPause} {
		both = append(both, contender{
			name: fmt.Sprintf("%s, %v retry", name, pause), role: peer, contendedOnly: pause == longPause,
			open: func(at endpoint, w workload) (client, error) { return open(at, w, pause) },
		})
	}
	return both
}

// jitter spreads a pause around its mean.
func jitter(pause time.Duration) time.Duration { return pause/2 + mathrand.N(pause) }

// poll calls try until it succeeds or fails.
func poll(pause time.Duration, try func() (bool, error)) error {
	for {
		if ok, err := try(); ok || err != nil {
			return err
		}
		time.Sleep(jitter(pause))
	}
}

// goRedis has a connection for each goroutine.
func goRedis(at endpoint, w workload) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: at.addr, PoolSize: w.perClient()})
}

func openRedsync(at endpoint, w workload, pause time.Duration) (client, error) {
	rdb := goRedis(at, w)
	locks := redsync.New(goredis.NewPool(rdb))
	options := []redsync.Option{
		redsync.WithExpiry(lease), redsync.WithTries(math.MaxInt),
		redsync.WithRetryDelayFunc(func(int) time.Duration { return jitter(pause) }),
	}
	return client{
		close: func() { _ = rdb.Close() },
		lock: func(ctx context.Context, name string) (func() error, error) {
			mutex := locks.NewMutex(name, options...)
			return func() error { _, err := mutex.Unlock(); return err }, mutex.LockContext(ctx)
		},
	}, nil
}

func openRedislock(at endpoint, w workload, pause time.Duration) (client, error) {
	rdb := goRedis(at, w)
	locks := redislock.New(rdb)
	options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(pause)}
	return client{
		close: func() { _ = rdb.Close() },
		lock: func(ctx context.Context, name string) (func() error, error) {
			lock, err := locks.Obtain(ctx, name, lease, options)
			return func() error { return lock.Release(context.Background()) }, err
		},
	}, nil
}

// openRueidislock uses the settings that its manual gives for one server. The
// time-out of a request is raised, since 20 ms makes it give up under load.
func openRueidislock(at endpoint, _ workload) (client, error) {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{at.addr}},
		KeyMajority:  1, NoLoopTracking: true, KeyValidity: lease, TryNextAfter: time.Second,
	})
	if err != nil {
		return client{}, err
	}
	return client{
		close: locks.Close,
		lock: func(ctx context.Context, name string) (func() error, error) {
			_, release, err := locks.WithContext(ctx, name)
			return func() error { release(); return nil }, err
		},
	}, nil
}

// openSetNX is the least that any lock on Redis can do: it does not even check
// whose key it deletes.
func openSetNX(at endpoint, w workload) (client, error) {
	rdb := goRedis(at, w)
	value := rand.Text()
	return client{
		close: func() { _ = rdb.Close() },
		lock: func(ctx context.Context, name string) (func() error, error) {
			err := poll(shortPause, func() (bool, error) { return rdb.SetNX(ctx, name, value, lease).Result() })
			return func() error { return rdb.Del(context.Background(), name).Err() }, err
		},
	}, nil
}

// openRedisOrders is the recipe that people write by hand. It has no lease, so a key whose
// process died cannot be told from one that is at work.
func openRedisOrders(at endpoint, w workload) (client, error) {
	const keep = 24 * time.Hour
	rdb := goRedis(at, w)
	return till(func(ctx context.Context, key string) error {
		if first, err := rdb.SetNX(ctx, key, "started", keep).Result(); !first {
			return cmp.Or(err, errDuplicate)
		}
		return rdb.Set(context.Background(), key, orderResult, keep).Err()
	}).client(func() { _ = rdb.Close() }), nil
}
