package guardsql

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/internal/runonce/results"
)

// DefaultKeep is how long results are kept unless the program says otherwise.
const DefaultKeep = 7 * 24 * time.Hour

// A Delivery is one call of Once. Its transaction calls Claim and then Run, and
// Outcome is what Once returns.
type Delivery struct {
	dialect     *Dialect
	sweeper     *Sweeper
	keep        time.Duration
	id, payload results.Digest

	result   []byte
	replayed bool
	problem  error // with the result; it is no reason to roll back
}

// NewDelivery checks the arguments of Once.
func (d *Dialect) NewDelivery(key string, payload []byte, keep time.Duration, sweeper *Sweeper) (*Delivery, error) {
	err := errors.Join(results.CheckKey(key), results.Within("Keep", keep, time.Millisecond, results.MaxDuration))
	if err != nil {
		return nil, fmt.Errorf("sqlguard: %w", err)
	}
	return &Delivery{dialect: d, sweeper: sweeper, keep: keep, id: results.Hash([]byte(key)), payload: results.Hash(payload)}, nil
}

// Claim locks the key's row, which waits for a run that is under way, and reads it.
func (d *Delivery) Claim(ctx context.Context, tx Tx) error {
	var record []byte
	_, err := tx.Exec(ctx, d.dialect.claim, d.id[:])
	if err == nil {
		err = tx.Scan(ctx, d.dialect.look, []any{d.id[:]}, &record)
	}
	if err != nil {
		return fmt.Errorf("sqlguard: look the key up: %w", d.dialect.markNoTable(err))
	}
	if record == nil {
		return nil
	}
	if d.result, d.problem = results.Decode(record, d.payload); d.problem != nil && !errors.Is(d.problem, results.ErrNotKept) {
		return fmt.Errorf("sqlguard: %w", d.problem)
	}
	d.replayed = true
	return nil
}

// Run calls fn and records its result, unless Claim has found one.
func (d *Delivery) Run(ctx context.Context, tx Tx, fn func() ([]byte, error)) (err error) {
	if d.replayed {
		return nil
	}
	if d.result, err = fn(); err != nil {
		return err
	}
	record := results.EncodeNotKept(d.payload)
	if d.problem = results.CheckResult(d.result); d.problem == nil {
		record = results.Encode(d.payload, d.result)
	}
	changed, err := tx.Exec(ctx, d.dialect.keep, d.keep.Milliseconds(), record, d.id[:])
	if err == nil && changed == 0 {
		err = errors.New("the transaction was rolled back, and the function hid that error")
	}
	if err != nil {
		return fmt.Errorf("sqlguard: record the result: %w", err)
	}
	// Each run adds one row and removes several, so expired ones cannot pile up.
	if err := d.sweeper.sweep(ctx, d.dialect, tx); err != nil {
		return fmt.Errorf("sqlguard: remove expired results: %w", err)
	}
	return nil
}

// Outcome takes the error of the transaction.
func (d *Delivery) Outcome(err error) (result []byte, replayed bool, _ error) {
	if err != nil {
		return nil, false, err
	}
	if d.problem != nil {
		err = fmt.Errorf("sqlguard: %w", d.problem)
	}
	return d.result, d.replayed, err
}
