package guardsql

import (
	"context"
	"errors"
	"fmt"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

const (
	fenceFormat = 1 // also in each dialect's raise
)

// ErrStale is sqlguard.ErrStale.
var ErrStale error = staleError{}

type staleError struct{}

func (staleError) Error() string { return "stale hold" }
func (staleError) Unwrap() error { return baton.ErrLost }

// Invalid reports a bad argument.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("sqlguard: %w %s", driver.ErrInvalid, fmt.Sprintf(format, args...))
}

// Fence is Raise in a transaction that cannot be started again, so it makes the
// table as it goes: in tx, or on pool where that would commit tx.
func (d *Dialect) Fence(ctx context.Context, tx, pool Tx, name string, token int64) error {
	switch {
	case name == "" || len(name) > storekit.MaxName:
		return Invalid("lock name: it has %d bytes, and must have 1 to %d", len(name), storekit.MaxName)
	case token <= 0:
		return Invalid("token %d for %q: a hold's token is above zero", token, name)
	}
	// Look for the table by using it, where the transaction survives that. In
	// SQLite, one that begins with a read cannot wait for its turn to write.
	if !d.errorsAbort {
		if err := d.Raise(ctx, tx, name, token); !errors.Is(err, ErrNoTable) {
			return err
		}
	}
	if !d.createCommits {
		pool = tx
	}
	if err := d.Fences.Create(ctx, pool); err != nil {
		return err
	}
	return d.Raise(ctx, tx, name, token)
}

// Raise records a token, and fails with ErrStale if a greater one is there.
func (d *Dialect) Raise(ctx context.Context, tx Tx, name string, token int64) (err error) {
	var greatest, format int64
	if d.read == "" {
		err = tx.Scan(ctx, d.raise, []any{[]byte(name), token}, &greatest, &format)
	} else if _, err = tx.Exec(ctx, d.raise, []byte(name), token); err == nil {
		err = tx.Scan(ctx, d.read, []any{[]byte(name)}, &greatest, &format)
	}
	switch {
	case err != nil:
		err = d.markNoTable(err)
	case format != fenceFormat:
		err = fmt.Errorf("%w: its row in baton_fences has format %d, and this version of baton knows %d",
			driver.ErrRefused, format, fenceFormat)
	case greatest > token:
		err = fmt.Errorf("%w: its token is %d, and %d has been here; if every holder is refused, the lock store "+
			"was restored or replaced: stop all holders and run DELETE FROM baton_fences", ErrStale, token, greatest)
	default:
		return nil
	}
	return fmt.Errorf("sqlguard: fence %q: %w", name, err)
}
