package serve

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/holds"
)

func (c *conn) lockLocked(l *line) error {
	names, opts := l.all("name"), lockOptions(l, c.server.ttl)
	if len(names) == 0 || len(names) > maxNames {
		l.refuse("lock: it has %d names, and must have 1 to %d", len(names), maxNames)
	}
	r, ctx, err := c.openLocked(l, names)
	switch {
	case err != nil:
	case len(names) == 1:
		go r.lockOne(ctx, names[0], opts)
	default:
		go r.lockAll(ctx, names, opts)
	}
	return err
}

// lockOptions leaves it to the Locker to check their values.
func lockOptions(l *line, ttl time.Duration) []baton.Option {
	var opts []baton.Option
	for _, o := range []struct {
		key    string
		option func(time.Duration) baton.Option
	}{{"wait", baton.Wait}, {"min-hold", baton.MinHold}, {"max-hold", baton.MaxHold}} {
		if d, given := l.duration(o.key); given {
			opts = append(opts, o.option(d))
		}
	}
	if l.flag("shared") {
		opts = append(opts, baton.Shared())
	}
	if n, given := l.number("limit", "", math.MaxInt32); given {
		opts = append(opts, baton.Limit(int(n)))
	}
	if owner, given := l.text("owner"); given {
		opts = append(opts, baton.Owner(owner))
	}
	grace, _ := l.duration("grace")
	if d, given := l.duration("ttl"); given {
		ttl, opts = d, append(opts, baton.TTL(d))
	} else if holds.LeaseFor(grace) > ttl {
		ttl = holds.LeaseFor(grace)
		opts = append(opts, baton.TTL(ttl))
	}
	if holds.LeaseFor(grace) > ttl {
		l.refuse("grace: %v does not fit a lease of %v; it may be a quarter of the ttl at most", grace, ttl)
	} else if margin := holds.MarginFor(ttl, grace); margin > 0 {
		opts = append(opts, baton.Margin(margin))
	}
	return opts
}

// lockOne returns at the grant, so that a hold costs no goroutine.
func (r *request) lockOne(ctx context.Context, name string, opts []baton.Option) {
	lock, err := r.conn.server.locker.Lock(ctx, name, opts...)
	if err != nil {
		r.finish(err)
		return
	}
	unlock := func(v verdict) error {
		if errors.Is(v.err, errCancelled) { // the client has done nothing under it
			return holds.GiveBack(context.WithoutCancel(ctx), lock)
		}
		return lock.Unlock(context.WithoutCancel(ctx))
	}
	if err := r.grant(ctx, reply(nil).begin("granted", r.id), func(v verdict) { go func() { r.finish(unlock(v)) }() }); err != nil {
		_ = unlock(verdict{err: errCancelled})
		r.finish(err)
		return
	}
	r.conn.flush()
}

func (r *request) lockAll(ctx context.Context, names []string, opts []baton.Option) {
	r.finish(r.conn.server.locker.DoAll(ctx, names, func(ctx context.Context) error {
		v, began := r.work(ctx, reply(nil).begin("granted", r.id))
		if !began || errors.Is(v.err, errCancelled) {
			var unlocks sync.WaitGroup
			for _, name := range names {
				if lock := baton.Held(ctx, name); lock != nil { // a name may be given twice
					unlocks.Go(func() { _ = holds.GiveBack(context.WithoutCancel(ctx), lock) }) // DoAll reports a loss
				}
			}
			unlocks.Wait()
		}
		if !began {
			return v.err
		}
		return nil
	}, opts...))
}
