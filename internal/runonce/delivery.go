package runonce

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
)

// A delivery takes one call through look, lock, mark, run, store and unlock.
type delivery struct {
	*Runner
	Call

	names []string    // of its locks
	trip  *holds.Trip // nil unless the steps travel with the lock
	marks marks
	wait  *wait // that it leads, or nil

	ran    bool
	out    Outcome
	stored []byte // what it found, or what its run left
}

func (d *delivery) deliver(ctx context.Context, wait time.Duration) error {
	began := time.Now()
	d.names = make([]string, len(d.IDs))
	for i, id := range d.IDs {
		d.names[i] = d.Prefix + id
	}
	// A mark that came with the lock would not be renewed during a wait for one more lock.
	if d.carrier != nil && len(d.IDs) == 1 && (d.AlsoLock == nil || d.Wait == 0) && d.carrier.Carries() {
		if err := d.withCargo(ctx, wait > 0); d.ran || !errors.Is(err, holds.ErrNotCarried) {
			return err
		}
		d.trip = nil
	}
	if wait > 0 {
		wait = max(wait-time.Since(began), time.Nanosecond)
	}
	return d.stepByStep(ctx, wait)
}

// withCargo looks, locks and marks in one request, and stores and unlocks in another.
func (d *delivery) withCargo(ctx context.Context, patient bool) error {
	began := time.Now()
	leave, err := d.store.admit(ctx, cargoWeight)
	if err != nil {
		d.reportLook(ctx, d.IDs[0], began, err)
		return err
	}
	defer leave()
	d.marks.draw()
	cargo := &driver.Cargo{ResultKey: d.IDs[0], MarkKey: markKey(d.IDs[0]), Mark: d.marks.own, Keep: d.markLife()}
	d.trip = &holds.Trip{Out: cargo, Back: cargo, Patient: patient}
	err = d.core.Carry(competing(ctx, d.names), d.names[0], d.trip, func(ctx context.Context) error {
		leave()
		return d.start(ctx)
	})
	leave()
	if errors.Is(err, holds.ErrNotCarried) { // otherwise the request was reported as a wait for the lock
		d.reportLook(ctx, d.IDs[0], began, nil)
	}
	switch found := d.trip.Found; {
	case d.trip.Failed != nil:
		return errors.Join(d.notKept(context.WithoutCancel(ctx), d.trip.Failed), err)
	case found != nil && found.Result != nil:
		return d.replay(ctx, d.IDs[0], found.Result)
	case found != nil:
		d.store.noteSize(found.Size)
	}
	return err
}

func (d *delivery) stepByStep(ctx context.Context, wait time.Duration) error {
	if found, err := d.look(ctx, d.store.loadFirst); found || err != nil {
		return err
	}
	d.marks.draw()
	var found bool
	var refusal error
	err := d.locked(ctx, d.names, wait, func(ctx context.Context) error {
		// The first call may have finished since the look above.
		if found, refusal = d.look(ctx, d.store.load); found || refusal != nil {
			return nil
		}
		return d.start(ctx)
	})
	if !d.ran && !found && errors.Is(err, baton.ErrBusy) { // its holder may be only a replay
		if found, refusal = d.look(ctx, d.store.load); !found {
			return err
		}
	}
	if found || refusal != nil {
		return refusal // it does not depend on the lock
	}
	return err
}

func (d *delivery) look(ctx context.Context, load func(context.Context, string) ([]byte, error)) (found bool, err error) {
	for _, id := range d.IDs {
		began := time.Now()
		value, err := load(ctx, id)
		if d.reportLook(ctx, id, began, err); err != nil {
			return false, err
		}
		if value != nil {
			return true, d.replay(ctx, id, value)
		}
	}
	return false, nil
}

func (d *delivery) reportLook(ctx context.Context, id string, began time.Time, err error) {
	d.Locker.Report(ctx, baton.Event{Kind: baton.EventLooked, Name: d.Prefix + id, Since: began, Err: err})
}

func (d *delivery) replay(ctx context.Context, id string, value []byte) error {
	d.keepForWaiters(value)
	err := d.Replay(value)
	if err == nil {
		d.Locker.Report(ctx, baton.Event{Kind: baton.EventReplayed, Name: d.Prefix + id})
	}
	return err
}

// start runs the work, under the locks of IDs that have no value.
func (d *delivery) start(holding context.Context) error {
	run := func(ctx context.Context) (err error) {
		defer func() { err = errors.Join(err, d.finish(context.WithoutCancel(holding), d.lost(ctx, holding))) }()
		if err := d.mark(ctx); err != nil {
			return err
		}
		// The steps so far may have outlasted a lease, which only a Lock's own Err is sure to know.
		if err := cmp.Or(d.lockErr(holding), context.Cause(ctx)); err != nil {
			return err
		}
		d.ran = true
		d.closeWait()
		d.Run(ctx, d.marks.earlier, &d.out)
		return nil
	}
	if d.AlsoLock != nil {
		if name := d.AlsoLock(); name != "" {
			return d.locked(holding, []string{name}, d.Wait, run)
		}
	}
	return run(holding)
}

// lockErr needs the context of the IDs' locks, which that of one more lock may have disowned.
func (d *delivery) lockErr(holding context.Context) error {
	for _, name := range d.names {
		if err := baton.Held(holding, name).Err(); err != nil {
			return err
		}
	}
	return nil
}

// lost reports whether the work has lost one of its locks, or one that its caller holds.
func (d *delivery) lost(work, holding context.Context) bool {
	cause := context.Cause(work)
	return errors.Is(cause, baton.ErrLost) || errors.Is(cause, baton.ErrClosed) || d.lockErr(holding) != nil
}

// finish leaves the IDs done, interrupted or new.
func (d *delivery) finish(ctx context.Context, lost bool) error {
	d.marks.stopRenewing()
	if d.out.Value == nil {
		d.out.Value, d.out.Notice = d.out.Notice, nil
	}
	switch {
	case d.out.Value != nil:
		return d.save(ctx)
	case d.ran && (d.marks.earlier || d.out.Interrupted || lost && !d.out.NoEffect):
		d.leaveMarks()
		d.renewMarks(ctx) // a store that lost the claim may have lost them too
	case d.marks.earlier:
		d.leaveMarks()
	default:
		d.unmark(ctx)
	}
	return nil
}
