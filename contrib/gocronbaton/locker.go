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
	requests    *requests
}

// NewLocker returns a Locker for jobs whose ticks are at least every apart. It
// cuts time into slots of that length, and runs a job once in each. The hosts'
// clocks may differ by skew, also if that is more than every.
//
// Locks are named gocron/ and the job's name, so name the jobs alike on all hosts,
// and give them the same durations.
func NewLocker(locker *baton.Locker, every, skew time.Duration) (*Locker, error) {
	switch {
	case locker == nil || every < time.Millisecond || skew < 0 || every > maxKeep-skew:
		return nil, fmt.Errorf("gocronbaton: %w Locker: it needs a locker, an interval of at least 1ms "+
			"and a skew of at least 0, which add up to 366 days at most", baton.ErrInvalid)
	case !locker.Driver().Features().MinHold:
		return nil, fmt.Errorf("gocronbaton: %w: this store has no MinHold; use an Elector", errors.ErrUnsupported)
	}
	return &Locker{locker: locker, every: every, skew: skew, requests: new(requests)}, nil
}

const (
	maxKeep = 366 * 24 * time.Hour
	// lateness is what a slow grant and a store's coarse clock may add to a MinHold.
	lateness = 30 * time.Second
)

// ErrSlotTaken says that some host has run the job in the current slot, or is running
// it. The error also matches [baton.ErrBusy]. gocron gives it to [gocron.AfterLockError].
var ErrSlotTaken = errors.New("the job's slot is taken")

// Lock fails with [ErrSlotTaken] if another run has taken this tick, and with
// [baton.ErrBusy] alone if an earlier one is still running.
func (l *Locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	return l.lockAt(ctx, job, time.Now())
}

func (l *Locker) lockAt(ctx context.Context, job string, now time.Time) (gocron.Lock, error) {
	ctx = baton.Disown(ctx)
	name := "gocron/" + job
	if asked := l.takeRequest(func(r *request) bool { return r.job == job }); asked != nil {
		running, err := l.locker.TryLock(ctx, name)
		if asked.answer <- err; err != nil {
			return nil, err
		}
		return running, nil
	}
	tick, err := l.locker.TryLock(ctx, name+"@"+l.slot(now), baton.MinHold(l.every+l.skew))
	if errors.Is(err, baton.ErrBusy) {
		return nil, fmt.Errorf("gocronbaton: %w: %w", ErrSlotTaken, err)
	} else if err != nil {
		return nil, err
	}
	running, err := l.locker.TryLock(ctx, name)
	if err != nil {
		return nil, errors.Join(err, tick.Unlock(ctx))
	}
	return run{tick, running}, nil
}

// slot names the slot of a tick.
func (l *Locker) slot(now time.Time) string {
	// Ticks often lie on a slot's edge, and a timer can be a little early by the
	// wall clock.
	start := now.Add(min(l.every/4, 250*time.Millisecond)).Truncate(l.every)
	if !l.locker.Driver().Features().KeepsNames {
		return start.UTC().Format(time.RFC3339Nano)
	}
	// A name comes round again when it is sure to be free: the slowest clock may take it
	// at the slot's end, keep it for its MinHold, and be followed by the fastest clock.
	round := (2*(l.every+l.skew) + lateness + l.every - 1).Truncate(l.every)
	return fmt.Sprintf("%v/%v", start.Sub(start.Truncate(round)), round)
}

type run struct{ tick, running *baton.Lock }

func (r run) Unlock(ctx context.Context) error {
	return errors.Join(r.running.Unlock(ctx), r.tick.Unlock(ctx))
}
