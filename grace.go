package baton

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// A gracePeriod is the longest wait that a store has reported to a Locker, after it
// may have forgotten claims. While it runs, no notice and no hand-off grants. The
// waiter asks instead, and its own reply says whether its shard has to wait.
type gracePeriod struct{ end atomic.Pointer[time.Time] }

func (g *gracePeriod) note(reported *driver.Grace) {
	if reported == nil {
		return
	}
	end := time.Now().Add(reported.Left)
	for known := g.end.Load(); known == nil || known.Before(end); known = g.end.Load() {
		g.end.CompareAndSwap(known, &end)
	}
}

func (g *gracePeriod) running() bool {
	end := g.end.Load()
	return end != nil && time.Now().Before(*end)
}

// sitOutGrace waits until a store that has just started grants, so that the first
// calls, with their own short waits, do not fail. It reports false if ctx is cancelled.
func sitOutGrace(ctx context.Context, d driver.Driver, s *settings) bool {
	grace := storekit.OpeningGrace(d)
	if deadline, bounded := ctx.Deadline(); grace == nil || bounded && time.Until(deadline) <= grace.Left {
		return true
	}
	s.log.WarnContext(ctx, "baton: waiting for the store", "error", grace)
	return storekit.Pause(ctx, grace.Left)
}
