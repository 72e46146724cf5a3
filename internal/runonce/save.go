package runonce

import (
	"context"
	"fmt"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/runonce/results"
)

// save stores a run's value. It needs no lock, since the store keeps the first that it gets.
func (d *delivery) save(ctx context.Context) error {
	value := d.out.Value
	d.keepForWaiters(value)
	if d.trip != nil && len(value) <= driver.MaxCargo {
		d.trip.Back = &driver.Cargo{ResultKey: d.IDs[0], MarkKey: d.trip.Out.MarkKey, Result: value, Keep: d.Keep}
		return nil
	}
	if err := d.store.retry(func() error { return d.saveAll(ctx, value) }); err != nil {
		d.leaveMarks()
		return d.notKept(ctx, err)
	}
	if d.trip == nil {
		_ = d.swapMarks(ctx, nil) // beside a value they mean nothing, and they expire
	}
	return nil
}

func (d *delivery) saveAll(ctx context.Context, value []byte) error {
	for _, id := range d.IDs {
		if err := d.store.save(ctx, id, value, d.Keep); err != nil {
			return err
		}
	}
	return nil
}

// notKept tries the notice in place of a value that the store did not take. The cause
// is only text in its error, since its kinds would say that nothing has run.
func (d *delivery) notKept(ctx context.Context, cause error) error {
	switch {
	case d.out.Notice != nil && d.saveAll(ctx, d.out.Notice) == nil:
		return fmt.Errorf("%w, but a duplicate will not run: %s", results.ErrNotKept, cause.Error())
	case d.store.keepsMarks():
		return fmt.Errorf("%w, so a duplicate will find it interrupted: %s", results.ErrNotKept, cause.Error())
	}
	d.store.saveFailed.Store(true)
	return fmt.Errorf("%w, so a duplicate may run: %s", results.ErrNotKept, cause.Error())
}
