package sqlguard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/holds"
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
	return g.transactOn(ctx, g.dialect.Fences, func(ctx context.Context, tx *transaction) error {
		for i, name := range names {
			if err := g.dialect.Raise(ctx, session{tx}, name, tokens[i]); err != nil {
				return err
			}
		}
		return nil
	}, calling(fn))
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
		if holds.Ambiguous(ctx, name) {
			return nil, invalid("context: it is ambiguous, with holds on %q from two Lockers, whose tokens cannot be compared; "+
				"use two names, or give Fence the token of one", name)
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
	return g.FenceIn(ctx, tx, name, token)
}

// FenceIn is [Guard.Fence] in a transaction of a library such as GORM or sqlx.
// The transaction must be on the Guard's database.
func (g *Guard) FenceIn(ctx context.Context, tx Querier, name string, token int64) error {
	switch {
	case g.err != nil:
		return g.err
	case tx == nil || tx == Querier((*sql.Tx)(nil)):
		return invalid("transaction: nil")
	case isPool(tx):
		return invalid("transaction: %T is a pool; begin a transaction, and fence and write in that", tx)
	}
	return g.dialect.Fence(ctx, session{tx}, session{g.db}, name, token)
}

// Schema returns the statement that makes the fence table, baton_fences. The
// Guard makes it on first use; a role that may not needs it made beforehand, and
// the rights SELECT, INSERT and UPDATE on it.
func (g *Guard) Schema() string { return g.dialect.Fences.Schema }
