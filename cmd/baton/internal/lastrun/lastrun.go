// Package lastrun keeps the record of "baton run --once".
//
// A name has two values. A success is a result of package once, with the scope
// "baton run", and is kept for its run's interval. Beside it, the times of the last
// success and the last run are kept for a year, so that a run can go by its own interval.
package lastrun

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/runonce"
	"github.com/baton/baton/internal/runonce/results"
)

// ErrSkipped says that a run has nothing to do.
var ErrSkipped = errors.New("the command has succeeded within --once")

var noPayload = results.Hash(nil)

// A Job is the runs of one name.
type Job struct {
	runner   runonce.Runner
	name, id string
}

// Open makes no request. It fails with [errors.ErrUnsupported] if the store keeps no
// results. [Job.Do] waits up to wait for an earlier run that has lost the name's lock.
func Open(locker *baton.Locker, name string, wait time.Duration) (*Job, error) {
	j := &Job{
		runner: runonce.Runner{Locker: locker, Prefix: results.OncePrefix, Wait: wait, RetryInterrupted: true},
		name:   name, id: idOf(name),
	}
	return j, j.runner.Check()
}

func idOf(name string) string { return results.OnceID("baton run", name) }

// LockOf returns the name of the second lock that a run holds, inside that of its own name.
func LockOf(name string) string { return results.OncePrefix + idOf(name) }

func (j *Job) timesKey() string { return j.id + ":last" }

// Read needs no lock. It reads the two values in the opposite order of their writing,
// so it finds the times of any success that it has found.
func (j *Job) Read(ctx context.Context) (Record, error) {
	success, err := j.runner.Load(ctx, j.id)
	if err != nil {
		return Record{}, j.problem(j.id, err)
	}
	times, err := j.runner.Load(ctx, j.timesKey())
	if err != nil {
		return Record{}, j.problem(j.timesKey(), err)
	}
	r, err := decode(times)
	if err != nil || success == nil {
		return r, j.problem(j.timesKey(), err)
	}
	stamp, err := results.Decode(success, noPayload)
	if err != nil && !errors.Is(err, results.ErrNotKept) {
		return Record{}, j.problem(j.id, errDamaged)
	}
	r.done, r.Undated = true, !bytes.Equal(stamp, r.Success.stamp())
	return r, nil
}

// Do calls work, or fails with [ErrSkipped] if the record [Record.Skips] the run. work
// returns nil if the command did not run to its end, which leaves the record as it is.
// The caller holds the name's lock.
func (j *Job) Do(ctx context.Context, began time.Time, every time.Duration, work func(context.Context) *Run) error {
	r, err := j.Read(ctx)
	switch {
	case err != nil:
		return err
	case r.Skips(began, every):
		return ErrSkipped
	case r.done: // it would be replayed
		if err := j.runner.Forget(ctx, j.id); err != nil {
			return j.problem(j.id, err)
		}
	}
	var unrecorded error
	_, err = j.runner.Do(ctx, runonce.Call{
		IDs: []string{j.id}, Keep: every,
		Replay: func([]byte) error { return ErrSkipped }, // it has ended since this run began
		Run: func(ctx context.Context, _ bool, out *runonce.Outcome) {
			run := work(ctx)
			if run == nil {
				return
			}
			if r.Last = *run; run.Exit == 0 {
				r.Success, out.Value = run.Span, results.Encode(noPayload, run.stamp())
			}
			// If a run that took over the lock has replaced the value, its times stay.
			_, unrecorded = j.runner.Swap(context.WithoutCancel(ctx), j.timesKey(), r.times, r.encode(), results.MaxDuration)
		},
	})
	return errors.Join(err, j.problem(j.timesKey(), unrecorded))
}

// Forget removes both values, even if they are damaged, so that the next run is due.
// It fails with [baton.ErrBusy] while a run is under way.
func (j *Job) Forget(ctx context.Context) error { return j.runner.Forget(ctx, j.id, j.timesKey()) }

func (j *Job) problem(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the --once record of %q, in the stored value %s: %w", j.name, key, err)
}
