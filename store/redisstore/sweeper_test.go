package redisstore_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

// slowSweep keeps a sweep's first request under way until a little after Close is called.
type slowSweep struct {
	meter
	closing chan struct{}
	request atomic.Pointer[context.Context]
	ended   atomic.Bool
}

func (s *slowSweep) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() == "hget" {
			s.request.Store(&ctx)
			defer s.ended.Store(true)
			<-s.closing
			time.Sleep(300 * time.Millisecond)
		}
		return next(ctx, cmds)
	}
}

func TestCloseLeavesNoSweepRunning(t *testing.T) {
	t.Parallel()
	client, sweep := redis.NewClient(&redis.Options{Addr: redisserver.Start(t).Addrs[0]}), &slowSweep{closing: make(chan struct{})}
	defer func() { _ = client.Close() }()
	client.AddHook(sweep)
	locker := newLocker(t, redisstore.New(client, redisstore.RestartGrace(0)))
	locktest.Unlock(t, locktest.Lock(t, locker, "x"))
	testserver.Eventually(t, "the idle client sweeps", func() bool { return sweep.request.Load() != nil })
	close(sweep.closing)
	locktest.Must(t, locker.Close())
	if timedOut := errors.Is((*sweep.request.Load()).Err(), context.DeadlineExceeded); !sweep.ended.Load() && !timedOut {
		t.Error("the sweep still uses the client")
	}
}
