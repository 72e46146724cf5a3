package scenario

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/baton/baton/driver"
)

// A tap sits on a real store's driver, for faults that must hit one exact call
// and for stores that no Link can reach.
type tap struct {
	driver.Driver
	deaf    atomic.Bool  // notices are lost
	blocked atomic.Int64 // Enqueue calls that found another claim ahead

	mu    sync.Mutex
	calls call
	fault fault
}

type call uint8

const (
	enqueues call = 1 << iota
	renewals
	releases
	everyCall = enqueues | renewals | releases
)

// A request passes a call on to the store.
type request func(context.Context) (driver.Status, error)

// A fault runs in place of a call.
type fault func(context.Context, request) (driver.Status, error)

var errInjected = errors.New("injected fault")

func failing(context.Context, request) (driver.Status, error) { return driver.Status{}, errInjected }

func hanging(ctx context.Context, _ request) (driver.Status, error) {
	<-ctx.Done()
	return driver.Status{}, ctx.Err()
}

func losingReply(ctx context.Context, send request) (driver.Status, error) {
	_, _ = send(ctx)
	return driver.Status{}, errInjected
}

// once lets all calls but the first through.
func once(f fault) fault {
	var used atomic.Bool
	return func(ctx context.Context, send request) (driver.Status, error) {
		if used.Swap(true) {
			return send(ctx)
		}
		return f(ctx, send)
	}
}

func (p *tap) intercept(calls call, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls, p.fault = calls, f
}

func (p *tap) pass(ctx context.Context, kind call, send request) (driver.Status, error) {
	p.mu.Lock()
	calls, f := p.calls, p.fault
	p.mu.Unlock()
	if calls&kind == 0 {
		return send(ctx)
	}
	return f(ctx, send)
}

func (p *tap) muffle(c driver.Claim) driver.Claim {
	notify := c.Notify
	c.Notify = func(n driver.Notice) {
		if !p.deaf.Load() {
			notify(n)
		}
	}
	return c
}

func (p *tap) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := p.pass(ctx, enqueues, func(ctx context.Context) (driver.Status, error) { return p.Driver.Enqueue(ctx, p.muffle(c)) })
	if err == nil && blocked(st) {
		p.blocked.Add(1)
	}
	return st, err
}

func (p *tap) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return p.pass(ctx, renewals, func(ctx context.Context) (driver.Status, error) { return p.Driver.Renew(ctx, p.muffle(c)) })
}

func (p *tap) Release(ctx context.Context, r driver.Release) error {
	_, err := p.pass(ctx, releases, func(ctx context.Context) (driver.Status, error) { return driver.Status{}, p.Driver.Release(ctx, r) })
	return err
}

func blocked(st driver.Status) bool { return st.State == driver.Waiting || st.State == driver.Busy }
