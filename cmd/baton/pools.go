package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/baton/baton"
	"github.com/baton/baton/pool"
)

// settlePool checks --any and --weight against the other flags.
func (f *runFlags) settlePool() error {
	given := f.set.Changed
	switch {
	case f.any && (f.shared || given("limit") || given("weight") || given("once")):
		return usagef("--any takes one name exclusively, so it does not go with --shared, --limit, --weight or --once")
	case given("weight") && !given("limit"):
		return usagef("--weight needs --limit, the number of places that there are")
	case given("weight") && (f.weight < 1 || f.weight > min(f.limit, pool.MaxWeight)):
		return usagef("--weight %d must be from 1 to the --limit, which is %d, and %d at most", f.weight, f.limit, pool.MaxWeight)
	}
	return nil
}

// lockInPool takes one of the names, or several places of the only one. The run has
// just that name from then on.
func (r *runner) lockInPool(ctx context.Context, h *hold) error {
	claims := &poolClaims{runner: r, names: r.names, live: map[claimKey]baton.Event{}}
	opts := append(r.waitOptions(), baton.Observe(claims.observe))
	name := r.names[0]
	inside, err := h.enter(ctx, func(ctx context.Context, work func(context.Context)) error {
		run := func(ctx context.Context, won string) error {
			if name = won; claims.keep(name) < r.weight {
				return fmt.Errorf("lock %q: %w as soon as it was granted", name, baton.ErrLost)
			}
			work(ctx)
			return nil
		}
		if r.any {
			return pool.Any(ctx, r.locker, claims.names, run, opts...)
		}
		return pool.Weighted(ctx, r.locker, name, r.weight, r.limit, func(ctx context.Context) error { return run(ctx, name) }, opts...)
	})
	if err != nil {
		return err
	}
	r.names, h.tokens[name] = []string{name}, baton.Held(inside, name).Token()
	return nil
}

// poolClaims shows the watchdog only the claims that the work rests on. A pool also
// takes some that it gives back, and their deadlines would stop the command.
type poolClaims struct {
	*runner
	names []string

	mu   sync.Mutex
	live map[claimKey]baton.Event // the grant or renewal that reaches furthest
	kept bool                     // live has the work's claims, and no others
}

type claimKey struct {
	name  string
	token int64
}

func (p *poolClaims) observe(_ context.Context, e baton.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := claimKey{e.Name, e.Token}
	switch last, live := p.live[key]; {
	case p.kept:
		if live {
			p.forward(e)
		}
	case e.Kind == baton.EventGranted, e.Kind == baton.EventRenewed && live && e.Until.After(last.Until):
		p.live[key] = e
	case e.Kind == baton.EventReleased, e.Kind == baton.EventLost:
		delete(p.live, key)
	case slices.Contains(p.names, e.Name) && (e.Kind == baton.EventAsked || e.Kind == baton.EventQueued):
		if at := p.line.place.Load(); at == nil || at.token == 0 { // the line tells of the first claim that waits
			p.follow(e)
		}
	}
}

// keep begins to pass on the events of the name's claims, and returns their number.
func (p *poolClaims) keep(name string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kept = true
	for key, e := range p.live {
		if key.name == name {
			p.forward(e)
		} else {
			delete(p.live, key)
		}
	}
	return len(p.live)
}

// forward gives each claim a deadline of its own, since the first to run out ends the hold.
func (p *poolClaims) forward(e baton.Event) {
	e.Name = fmt.Sprint(e.Name, " ", e.Token)
	p.follow(e)
}
