package baton

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	minCallTimeout = 250 * time.Millisecond
	maxCallTimeout = 5 * time.Second
	deadlineStep   = 25 * time.Millisecond
)

// callTimeout bounds one request, so that a dead connection leaves time to try
// another within the lease.
func callTimeout(ttl time.Duration) time.Duration {
	return min(max(ttl/2, minCallTimeout), maxCallTimeout)
}

// deadlines hands out the contexts of requests. Those that are due within one
// step share a context, since a timer for each would cost as much as the request.
type deadlines struct {
	parent context.Context
	origin time.Time
	ring   [maxCallTimeout/deadlineStep + 1]atomic.Pointer[deadline]
}

type deadline struct {
	step time.Duration // how many lie between the origin and it
	ctx  context.Context
	stop context.CancelFunc // never needed: ctx ends by itself, or with its parent
}

// forCall returns a context that ends after callTimeout(ttl), or up to a step sooner.
// The caller's context never cuts a request short: that would leave the outcome
// unknown, and cost a connection.
func (d *deadlines) forCall(ttl time.Duration) context.Context {
	step := (time.Since(d.origin) + callTimeout(ttl)) / deadlineStep
	slot := &d.ring[step%time.Duration(len(d.ring))]
	shared := slot.Load()
	if shared == nil || shared.step != step {
		shared = &deadline{step: step}
		shared.ctx, shared.stop = context.WithDeadline(d.parent, d.origin.Add(step*deadlineStep))
		slot.Store(shared)
	}
	return shared.ctx
}
