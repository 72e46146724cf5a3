package sqlguard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

const (
	fenceFormat = 1 // also in each dialect's raise
	maxName     = 512
)

// Fenced runs fn in a transaction on behalf of the exclusive holds on names,
// which ctx must carry, as the context of [baton.Locker.Do] does.
//
// It first records each hold's token and keeps those rows locked until the
// commit. If a hold is known to be lost, or a later holder has recorded its
// token, it fails with [ErrStale] and does not run fn. fn runs at most once.
//
// A nil result means that fn's work is committed and came before that of every
// later holder, even if Do then reports the lock as lost.
func (g *Guard) Fenced(ctx context.Context, names []string, fn TxFunc) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	tokens, err := heldTokens(ctx, names)
	if err != nil {
		return err
	}
	noTable := false
	fence := func(ctx context.Context, tx *sql.Tx) error {
		for i, name := range names {
			current, err := g.raise(ctx, tx, name, tokens[i])
			noTable = err != nil && g.dialect.noTable(err)
			if err := current.admit(name, tokens[i], err); err != nil {
				return err
			}
		}
		return nil
	}
	if err := g.transact(ctx, fence, fn); !noTable {
		return err
	}
	if _, err := g.db.ExecContext(ctx, g.dialect.create); err != nil {
		return createError(err)
	}
	return g.transact(ctx, fence, fn)
}

func heldTokens(ctx context.Context, names []string) ([]int64, error) {
	if len(names) == 0 {
		return nil, invalid("call of Fenced: no names")
	}
	tokens := make([]int64, len(names))
	for i, name := range names {
		lock := baton.Held(ctx, name)
		if lock == nil {
			return nil, invalid("context: it carries no hold on %q; pass that of Do's function, or Lock.Context()", name)
		}
		if !lock.Exclusive() {
			return nil, invalid("hold on %q: it is shared or counted, and only an exclusive hold fences", name)
		}
		if err := lock.Err(); errors.Is(err, baton.ErrLost) {
			return nil, fmt.Errorf("sqlguard: %w: %w", ErrStale, err)
		} else if err != nil {
			return nil, err
		}
		tokens[i] = lock.Token()
	}
	return tokens, nil
}

// Fence records the token of an exclusive hold on name in the caller's own
// transaction, and keeps its row locked until that ends. It fails with
// [ErrStale] if a greater token is there; an equal one passes.
//
// Call it before the transaction reads anything, take several names in sorted
// order, and roll back after any error. On MySQL, making the fence table on
// first use takes a second connection from the pool.
func (g *Guard) Fence(ctx context.Context, tx *sql.Tx, name string, token int64) error {
	switch {
	case g.err != nil:
		return g.err
	case name == "" || len(name) > maxName:
		return invalid("lock name: it has %d bytes, and must have 1 to %d", len(name), maxName)
	case token <= 0:
		return invalid("token %d for %q: a hold's token is above zero", token, name)
	}
	// Look for the table by using it, where the transaction survives that. In
	// SQLite, one that begins with a read cannot wait for its turn to write.
	if !g.dialect.errorsAbort {
		if current, err := g.raise(ctx, tx, name, token); err == nil || !g.dialect.noTable(err) {
			return current.admit(name, token, err)
		}
	}
	exec := tx.ExecContext
	if g.dialect.createCommits {
		exec = g.db.ExecContext
	}
	if _, err := exec(ctx, g.dialect.create); err != nil {
		return createError(err)
	}
	current, err := g.raise(ctx, tx, name, token)
	return current.admit(name, token, err)
}

// Schema returns the statement that makes the fence table, baton_fences. The
// Guard makes it on first use; a role that may not needs it made beforehand, and
// the rights SELECT, INSERT and UPDATE on it.
func (g *Guard) Schema() string { return g.dialect.schema }

func createError(err error) error {
	return fmt.Errorf("sqlguard: create table baton_fences (a DBA can do so from Guard.Schema): %w", err)
}

// A fenceRow is what the fence table has for one name.
type fenceRow struct{ token, format int64 }

func (g *Guard) raise(ctx context.Context, tx *sql.Tx, name string, token int64) (row fenceRow, err error) {
	if g.dialect.read == "" {
		err = tx.QueryRowContext(ctx, g.dialect.raise, []byte(name), token).Scan(&row.token, &row.format)
	} else if _, err = tx.ExecContext(ctx, g.dialect.raise, []byte(name), token); err == nil {
		err = tx.QueryRowContext(ctx, g.dialect.read, []byte(name)).Scan(&row.token, &row.format)
	}
	return row, err
}

// admit judges a token by the results of raise.
func (row fenceRow) admit(name string, token int64, err error) error {
	switch {
	case err != nil:
	case row.format != fenceFormat:
		err = fmt.Errorf("%w: its row in baton_fences has format %d, and this version of baton knows %d",
			driver.ErrRefused, row.format, fenceFormat)
	case row.token > token:
		err = fmt.Errorf("%w: its token is %d, and %d has been here", ErrStale, token, row.token)
	default:
		return nil
	}
	return fmt.Errorf("sqlguard: fence %q: %w", name, err)
}
