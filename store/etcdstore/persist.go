package etcdstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton/internal/storekit"
)

// persist makes a request that is safe to repeat, and repeats it if no answer comes
// in a small part of the lease. The client takes the members in turn, so one that
// hangs would otherwise stall every renewal.
//
// The first answer counts. No copy is cut off for the next, and none is sent sooner
// than the latest answer took, since the store may be merely slow.
func persist[T any](ctx context.Context, s *Store, lease time.Duration, request func(context.Context) (T, error)) (resp T, err error) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	var answered sync.Once
	var inFlight atomic.Int32
	send := func() {
		sent := time.Now()
		inFlight.Add(1)
		got, failure := request(ctx)
		if inFlight.Add(-1) > 0 && storekit.IsNotNow(classify(failure)) {
			return // another copy may have been let in
		}
		answered.Do(func() {
			if resp, err = got, failure; err == nil {
				s.answerTime.Store(int64(time.Since(sent)))
			}
			cancel()
		})
	}
	patience := max(min(max(lease/20, 200*time.Millisecond), time.Second), min(2*time.Duration(s.answerTime.Load()), lease/2))
	var repeats sync.WaitGroup
	repeats.Add(1)
	timer := time.AfterFunc(patience, func() {
		defer repeats.Done()
		for pause := 2 * patience; ctx.Err() == nil; pause *= 2 {
			repeats.Go(send)
			storekit.Pause(ctx, pause)
		}
	})
	if send(); !timer.Stop() {
		repeats.Wait()
	}
	return resp, classify(err)
}
