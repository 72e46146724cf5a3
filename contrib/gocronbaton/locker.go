// Package gocronbaton makes gocron run a job on one host of many. A [Locker] lets
// the first host to reach each tick run it. An [Elector] lets one host run all jobs.
package gocronbaton

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/baton/baton"
)

// A Locker is a [gocron.Locker] that runs a job once for each tick, and never
// beside its own earlier run.
//
// gocron does not say which tick a run is for. But each host fires by its own
// clock, so that clock names the tick alike on all of them, however wrong it is.
type Locker struct {
	locker      *baton.Locker
	every, skew time.Duration
}

// NewLocker returns a Locker for jobs whose ticks are at least every apart. It
// cuts time into slots of that length, and runs a job once in each. The hosts'
// clocks may differ by skew, also if that is more than every.
//
// Locks are named gocron/ and the job's name, so name the jobs alike on all hosts.
func NewLocker(locker *baton.Locker, every, skew time.Duration) (*Locker, error) {
	switch {
	case locker == nil || every < time.Millisecond || skew < 0 || every > maxKeep-skew:
		return nil, fmt.Errorf("gocronbaton: %w Locker: it needs a locker, an interval of at least 1ms "+
			"and a skew of at least 0, which add up to 366 days at most", baton.ErrInvalid)
	case !locker.Driver().Features().MinHold:
		return nil, fmt.Errorf("gocronbaton: %w: this store has no MinHold; use an Elector", errors.ErrUnsupported)
	}
	return &Locker{locker: locker, every: every, skew: skew}, nil
}

const maxKeep = 366 * 24 * time.Hour

// Lock fails with [baton.ErrBusy] if another host has taken this tick, or is still
// running an earlier one.
func (l *Locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	return l.lockAt(ctx, job, time.Now())
}

func (l *Locker) lockAt(ctx context.Context, job string, now time.Time) (gocron.Lock, error) {
	// Ticks often lie on a slot's edge, and a timer can be a little early by the
	// wall clock.
	slot := now.Add(min(l.every/4, 250*time.Millisecond)).Truncate(l.every)
	ctx = baton.Disown(ctx)
	name := "gocron/" + job
	tick, err := l.locker.TryLock(ctx, name+"@"+slot.UTC().Format(time.RFC3339Nano), baton.MinHold(l.every+l.skew))
	if err != nil {
		return nil, err
	}
	running, err := l.locker.TryLock(ctx, name)
	if err != nil {
		return nil, errors.Join(err, tick.Unlock(ctx))
	}
	return run{tick, running}, nil
}

type run struct{ tick, running *baton.Lock }

func (r run) Unlock(ctx context.Context) error {
	return errors.Join(r.running.Unlock(ctx), r.tick.Unlock(ctx))
}
