package faults_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

func TestThousandsOfWatchersOnOnePostgresConnectionCostNoHold(t *testing.T) {
	t.Parallel()
	const names = 2500
	network := link.New(t, pgserver.Start(t))
	var renewed, failed, answered atomic.Int64
	locker := locktest.Open(t, sqltest.With(network.URL(), "pool_max_conns=1"), baton.Observe(func(_ context.Context, e baton.Event) {
		switch e.Kind {
		case baton.EventRenewed:
			renewed.Add(1)
		case baton.EventRenewFailed:
			failed.Add(1)
		}
	}))
	held := locktest.Lock(t, locker, "unrelated")
	network.Delay(5*time.Millisecond, 0)
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	for i := range names {
		wg.Go(func() {
			first := sync.OnceFunc(func() { answered.Add(1) })
			for _, err := range locker.Watch(ctx, fmt.Sprint(i)) {
				if err == nil {
					first()
				}
			}
		})
	}
	testserver.Eventually(t, "every watcher has an answer, and the hold is renewed", func() bool {
		locktest.Must(t, held.Err())
		return answered.Load() == names && renewed.Load() > 0
	})
	locktest.Unlock(t, held)
	if n := failed.Load(); n > 0 {
		t.Errorf("%d renewals failed", n)
	}
}
