package scenario

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/pool"
)

// weightedCallersShareAQuota has claims with different limits in one queue.
func weightedCallersShareAQuota(t *testing.T, s *site) {
	const limit = 4
	weights := []int{3, 1, 4, 2, 1, 3}
	clients := []*client{s.client(t, endless), s.client(t, endless)}
	var used atomic.Int64
	inParallel(t, len(weights), len(weights), func(i int) error {
		work := func(context.Context) error {
			defer used.Add(-int64(weights[i]))
			if n := used.Add(int64(weights[i])); n > limit {
				return fmt.Errorf("%d of %d places are in use", n, limit)
			}
			time.Sleep(50 * time.Millisecond)
			return nil
		}
		if weights[i] == 1 {
			return clients[i%2].Do(t.Context(), t.Name(), work, baton.Limit(limit))
		}
		return pool.Weighted(t.Context(), clients[i%2].Locker, t.Name(), weights[i], limit, work)
	})
	s.awaitEmpty(t)
}
