package baton

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	minCallTimeout   = 250 * time.Millisecond
	usualCallTimeout = 5 * time.Second
	// usualRenewalTimeout is longer, since a holder does not wait for it to try again.
	// A lease that needs more has the time to find that out.
	usualRenewalTimeout = 15 * time.Second
	// slownessLasts is how long a slow request gives later ones more time.
	slownessLasts = time.Minute

	deadlineStep = 25 * time.Millisecond
)

// callTimeout bounds one request to a store that has not been slow, so that a dead
// connection leaves time to try another within the lease.
func callTimeout(ttl time.Duration) time.Duration {
	return min(max(ttl/2, minCallTimeout), usualCallTimeout)
}

// deadlines hands out the contexts of requests. The caller's context never cuts a
// request short: that would leave the outcome unknown, and cost a connection.
//
// Those that are due within one step share a context, since a timer for each costs a
// busy client a tenth of its speed.
type deadlines struct {
	parent context.Context
	origin time.Time
	ring   [usualRenewalTimeout/deadlineStep + 1]atomic.Pointer[deadline]
	slow   atomic.Pointer[slowness]
}

type deadline struct {
	step time.Duration // how many lie between the origin and it
	ctx  context.Context
	stop context.CancelFunc // never needed: ctx ends by itself, or with its parent
}

// A slowness is about the longest that a recent request took, or went unanswered.
type slowness struct {
	took  time.Duration
	until time.Time
}

// note takes in a request that has just ended.
func (d *deadlines) note(sent time.Time) {
	if took := time.Since(sent); took > usualCallTimeout/2 && took > d.slowest()/2 {
		d.slow.Store(&slowness{took, time.Now().Add(max(slownessLasts, 4*took))})
	}
}

func (d *deadlines) slowest() time.Duration {
	if s := d.slow.Load(); s != nil && time.Now().Before(s.until) {
		return s.took
	}
	return 0
}

// timeout is callTimeout(ttl), or up to half the TTL on a store that has been slow.
func (d *deadlines) timeout(ttl time.Duration) time.Duration {
	return max(callTimeout(ttl), min(3*d.slowest(), ttl/2))
}

func (d *deadlines) forCall(ttl time.Duration) context.Context { return d.after(d.timeout(ttl)) }

func (d *deadlines) forRenewal(ttl time.Duration) context.Context {
	return d.after(max(d.timeout(ttl), min(usualRenewalTimeout, ttl/2)))
}

// after returns a context that ends after the timeout, or up to a step sooner.
func (d *deadlines) after(timeout time.Duration) context.Context {
	step := (time.Since(d.origin) + timeout) / deadlineStep
	slot := &d.ring[step%time.Duration(len(d.ring))]
	shared := slot.Load()
	if shared == nil || shared.step != step {
		shared = &deadline{step: step}
		shared.ctx, shared.stop = context.WithDeadline(d.parent, d.origin.Add(step*deadlineStep))
		slot.Store(shared)
	}
	return shared.ctx
}
