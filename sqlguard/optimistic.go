package sqlguard

import (
	"context"
	"database/sql"
	"fmt"
)

// Optimistic runs fn in a transaction that locks nothing beforehand. fn reads a
// row's version, and passes an UPDATE that depends on it to [Changed].
//
// When fn returns [ErrConflict], or the database's own report of a deadlock or a
// busy file, Optimistic rolls back, pauses briefly and runs it again, so fn must
// have no effect outside the transaction. After 32 attempts it fails with
// ErrConflict. A failed commit is never retried, since it may have taken effect.
func (g *Guard) Optimistic(ctx context.Context, fn TxFunc) error {
	return g.transact(ctx, calling(fn), func(context.Context, *transaction) error { return nil })
}

// Changed takes the results of a versioned UPDATE, and returns its error, or
// [ErrConflict] if it changed no row. The UPDATE must set a new version.
func Changed(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return fmt.Errorf("sqlguard: the update changed no row: %w", ErrConflict)
	}
	return err
}
