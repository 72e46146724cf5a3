//go:build linux

package bench

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	syncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	_ "github.com/baton/baton/store/redisstore"
	_ "github.com/baton/baton/store/redlock"
)

func TestRedsyncAndThePlainLayoutExcludeEachOther(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Store{
		"OneServer": redisserver.Start, "Redlock": redisserver.Redlock,
	} {
		t.Run(name, func(t *testing.T) { shareWithRedsync(t, start(t)) })
	}
}

func shareWithRedsync(t *testing.T, servers *testserver.Store) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	locker, err := baton.Open(ctx, redisserver.WithLayout(servers, "plain").URL(), baton.TTL(time.Minute))
	must(t, err)
	defer func() { _ = locker.Close() }()
	var pools []syncredis.Pool
	for _, node := range servers.Nodes {
		pools = append(pools, goredis.NewPool(redisserver.Client(t, node)))
	}
	mutex := func(name string) *redsync.Mutex {
		return redsync.New(pools...).NewMutex(name, redsync.WithExpiry(time.Minute), redsync.WithTries(1<<30),
			redsync.WithRetryDelayFunc(func(int) time.Duration { return jitter(longPause) }))
	}

	must(t, mutex("theirs").LockContext(ctx))
	if _, err := locker.TryLock(ctx, "theirs"); !errors.Is(err, baton.ErrBusy) {
		t.Errorf("baton's TryLock while redsync holds = %v", err)
	}
	_, err = locker.Lock(ctx, "ours")
	must(t, err)
	err = mutex("ours").TryLockContext(ctx)
	if _, taken := errors.AsType[*redsync.ErrTaken](err); !taken {
		t.Errorf("redsync's TryLock while baton holds = %v", err)
	}

	const pairs, rounds = 2, 25
	data := redisserver.Client(t, servers.Nodes[0])
	must(t, data.Set(ctx, "counter", 0, 0).Err())
	increment := func(ctx context.Context) error {
		n, err := data.Get(ctx, "counter").Int()
		time.Sleep(time.Millisecond) // room for a second holder to lose an update
		return errors.Join(err, data.Set(ctx, "counter", n+1, 0).Err())
	}
	withBaton := func() error { return locker.Do(ctx, "stock", increment) }
	withRedsync := func() error {
		m := mutex("stock")
		if err := m.LockContext(ctx); err != nil {
			return err
		}
		err := increment(ctx)
		if released, unlockErr := m.UnlockContext(ctx); !released {
			return errors.Join(errors.New("redsync lost its lock"), unlockErr)
		}
		return err
	}
	var workers errgroup.Group
	for range pairs {
		for _, round := range []func() error{withBaton, withRedsync} {
			workers.Go(func() (err error) {
				for i := 0; i < rounds && err == nil; i++ {
					err = round()
					time.Sleep(jitter(longPause)) // so that the two take turns
				}
				return err
			})
		}
	}
	must(t, workers.Wait())
	if n, err := data.Get(ctx, "counter").Int(); n != 2*pairs*rounds {
		t.Errorf("%d increments left the counter at %d: %v", 2*pairs*rounds, n, err)
	}
}
