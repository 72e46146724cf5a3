package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/internal/storekit"
)

const (
	// lookTimeout is the time that the first look gets, however short --wait is.
	lookTimeout = 2 * time.Second
	// wrongClock is how far ahead a success must lie for a skip to be worth a message.
	wrongClock = time.Hour
)

// started is when this run began.
var started = time.Now()

// skipIfDone spares a run that has nothing to do the wait for the lock. It also
// finds out early if the store cannot keep results.
func (r *runner) skipIfDone(ctx context.Context, h *hold) error {
	if h.insideOnce() {
		return nil
	}
	if err := r.connectToLock(ctx); err != nil {
		return err
	}
	job, err := r.openJob()
	if err != nil {
		return err
	}
	defer r.spend(time.Now())
	if r.wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(r.wait, lookTimeout))
		defer cancel()
	}
	switch record, err := job.Read(ctx); {
	case storekit.IsFinal(err):
		return err
	case err != nil || !record.Skips(started, r.once):
		return nil // the look under the lock decides
	case time.Until(record.Success.Ended) > wrongClock:
		warn(fmt.Sprintf("--once: %q is skipped, because its last success ended in the future, at %s; check the hosts' clocks",
			r.names[0], record.Success.Ended.Format(time.RFC3339)))
	}
	return lastrun.ErrSkipped
}

// guardOnce looks again under the lock, and records the run at the release.
func (r *runner) guardOnce(ctx context.Context, h *hold) error {
	if h.insideOnce() {
		return nil
	}
	job, err := r.openJob()
	if err != nil {
		return err
	}
	_, err = h.enter(ctx, func(ctx context.Context, work func(context.Context)) error {
		return job.Do(ctx, started, r.once, func(ctx context.Context) *lastrun.Run {
			if work(ctx); h.exit == nil {
				return nil
			}
			return &lastrun.Run{Span: lastrun.Span{Began: started, Ended: time.Now()}, Owner: r.owner, Exit: *h.exit}
		})
	})
	return err
}

// insideOnce reports whether the work is part of an enclosing run with --once, which
// has decided that it is due, and records it.
func (h *hold) insideOnce() bool { return len(h.guests) > 0 && h.guests[0].Once }

// openJob lets a run wait for a holder that was killed or broken, which a lease covers.
func (r *runner) openJob() (*lastrun.Job, error) {
	return openJob(r.locker, r.names[0], max(r.wait, 2*r.ttl))
}

func openJob(locker *baton.Locker, name string, wait time.Duration) (*lastrun.Job, error) {
	job, err := lastrun.Open(locker, name, wait)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, usagef("--once needs a store that keeps results, such as SQLite, Redis, PostgreSQL or MySQL")
	}
	return job, err
}
