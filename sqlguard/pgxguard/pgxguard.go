// Package pgxguard is the fence and Once of package sqlguard for pgx's own types.
// Both packages use the same tables, so programs can mix them, and the errors are
// those that sqlguard documents.
package pgxguard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/baton/baton/sqlguard/internal/guardsql"
)

// Fence records the token of an exclusive hold on name in tx, and keeps its row
// locked until tx ends. It fails with sqlguard.ErrStale if a greater token is
// there; an equal one passes.
//
// Call it before the transaction reads anything, take several names in sorted
// order, and roll back after any error.
func Fence(ctx context.Context, tx pgx.Tx, name string, token int64) error {
	if tx == nil {
		return guardsql.Invalid("transaction: nil")
	}
	return guardsql.Postgres.Fence(ctx, session{tx}, nil, name, token)
}

// A DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// A Guard runs transactions once for each key. It is safe for concurrent use if
// its DB is.
type Guard struct {
	db      DB
	keep    time.Duration
	sweeper *guardsql.Sweeper
}

// New returns a Guard that borrows db and never closes it. It makes no request.
// Keep the Guard: it remembers how far it has removed expired results.
func New(db DB) *Guard {
	if db != nil && !reflect.ValueOf(db).Comparable() {
		db = &struct{ DB }{db} // it becomes part of a context's key
	}
	return &Guard{db: db, keep: guardsql.DefaultKeep, sweeper: new(guardsql.Sweeper)}
}

// Keep returns a Guard like g that keeps results for d in place of seven days.
func (g *Guard) Keep(d time.Duration) *Guard { return &Guard{db: g.db, keep: d, sweeper: g.sweeper} }

// Once runs fn in a READ COMMITTED transaction, and commits its result together
// with its work. If a result is there under key already, Once returns that, with
// replayed set. All that sqlguard.Guard.Once says holds here too.
func (g *Guard) Once(ctx context.Context, key string, payload []byte, fn func(context.Context, pgx.Tx) ([]byte, error)) (result []byte, replayed bool, err error) {
	if g.db == nil || fn == nil {
		return nil, false, guardsql.Invalid("database or function: nil")
	}
	d, err := guardsql.Postgres.NewDelivery(key, payload, g.keep, g.sweeper)
	if err != nil {
		return nil, false, err
	}
	ctx, leave, err := guardsql.Enter(ctx, g.db)
	if err != nil {
		return nil, false, err
	}
	defer leave()
	noTable := false
	deliver := func(tx pgx.Tx) error {
		err := d.Claim(ctx, session{tx})
		if noTable = errors.Is(err, guardsql.ErrNoTable); err != nil {
			return err
		}
		return d.Run(ctx, session{tx}, func() ([]byte, error) { return fn(ctx, tx) })
	}
	if err := g.transact(ctx, deliver); !noTable {
		return d.Outcome(err)
	}
	if err := g.transact(ctx, func(tx pgx.Tx) error { return guardsql.Postgres.Results.Create(ctx, session{tx}) }); err != nil {
		return nil, false, err
	}
	return d.Outcome(g.transact(ctx, deliver))
}

func (g *Guard) transact(ctx context.Context, fn func(pgx.Tx) error) error {
	tx, err := g.db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return fmt.Errorf("sqlguard: begin: %w", err)
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if err := fn(tx); err != nil {
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return fmt.Errorf("sqlguard: commit, which may have taken effect: %w", err)
	}
	return nil
}

// A session makes a pgx.Tx a guardsql.Tx.
type session struct{ tx pgx.Tx }

func (s session) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	tag, err := s.tx.Exec(ctx, statement, args...)
	return tag.RowsAffected(), err
}

func (s session) Scan(ctx context.Context, query string, args []any, into ...any) error {
	return s.tx.QueryRow(ctx, query, args...).Scan(into...)
}
