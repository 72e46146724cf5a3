package redlock_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redlock"
)

// A dropper fails the next few releases, which are the only commands sent alone.
type dropper struct{ left atomic.Int64 }

func (*dropper) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*dropper) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d *dropper) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" && d.left.Add(-1) >= 0 {
			return io.ErrUnexpectedEOF
		}
		return next(ctx, cmd)
	}
}

func TestAReleaseIsRepeatedOnAServerThatMissedIt(t *testing.T) {
	t.Parallel()
	server, flaky := redisserver.Redlock(t), new(dropper)
	var clients []*redis.Client
	for _, node := range server.Nodes {
		clients = append(clients, redisserver.Client(t, node))
	}
	clients[2].AddHook(flaky)
	store, err := redlock.New(clients, redlock.RestartGrace(0))
	locktest.Must(t, err)
	locker, err := baton.New(store, baton.TTL(time.Hour))
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })

	held := locktest.Lock(t, locker, "x")
	testserver.Eventually(t, "every server has the claim", func() bool { return server.Size(t) == 3 })
	flaky.left.Store(3)
	locktest.Must(t, held.Unlock(t.Context()))
	testserver.Eventually(t, "no server has it", func() bool { return server.Size(t) == 0 })
	if left := flaky.left.Load(); left >= 0 {
		t.Errorf("%d of the faults did not happen", left)
	}
}
