// Package sqlguard runs SQL transactions that cannot overwrite each other's
// work, on PostgreSQL, MySQL, MariaDB and SQLite.
//
// [Guard.Fenced] goes with a baton lock in any store, and refuses a holder whose
// successor has been there. [Guard.Pessimistic] and [Guard.Optimistic] need no
// lock: the first locks rows, and the second retries when a version has changed.
// [Guard.Once] runs a transaction once for each key, however often it is asked.
//
// The package imports no database driver; it works on the program's own pool.
package sqlguard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/sqlguard/internal/guardsql"
)

// Match these with [errors.Is]. A bad argument matches baton.ErrInvalid.
var (
	// ErrStale means that a hold is over, so its transaction was refused. It
	// also matches baton.ErrLost.
	ErrStale = guardsql.ErrStale
	// ErrConflict means that another transaction got in the way, and that this
	// one was rolled back or must be.
	ErrConflict = errors.New("conflict with another transaction")
)

const (
	maxAttempts = 32
	maxPause    = 250 * time.Millisecond
)

// A TxFunc is the body of a transaction. Returning nil commits it; an error or a
// panic rolls it back. It must not call Commit or Rollback.
//
// With its context, a Guard on the same pool refuses to begin another transaction.
type TxFunc = func(context.Context, *sql.Tx) error

// A Guard runs transactions on one database. It is safe for concurrent use.
//
// On PostgreSQL and MySQL they run at READ COMMITTED whatever the server's
// default, so that a read after a wait sees what the other transaction wrote.
type Guard struct {
	db      *sql.DB
	dialect dialect
	keep    time.Duration
	sweeper *guardsql.Sweeper
	err     error // what is wrong with New's arguments
}

// New returns a Guard that borrows db and never closes it. It makes no request.
// If db is nil or the dialect unknown, every call of the Guard says so.
func New(db *sql.DB, d Dialect) *Guard {
	g := &Guard{db: db, dialect: dialects[d], keep: guardsql.DefaultKeep, sweeper: new(guardsql.Sweeper)}
	switch {
	case g.dialect.Fences.Schema == "":
		g.err = invalid("dialect %d: use Postgres, MySQL or SQLite", d)
	case db == nil:
		g.err = invalid("database: nil")
	}
	return g
}

var invalid = guardsql.Invalid

// transactOn is transact that makes the table if first finds it missing.
func (g *Guard) transactOn(ctx context.Context, table guardsql.Table, first, fn step) error {
	noTable := false
	watched := func(ctx context.Context, tx *transaction) error {
		err := first(ctx, tx)
		noTable = errors.Is(err, guardsql.ErrNoTable)
		return err
	}
	if err := g.transact(ctx, watched, fn); !noTable {
		return err
	}
	if err := table.Create(ctx, session{g.db}); err != nil {
		return err
	}
	return g.transact(ctx, first, fn)
}

// transact runs first and then fn in one transaction. If first meets a conflict,
// it starts again; what fn returns, and a failed commit, are final.
func (g *Guard) transact(ctx context.Context, first, fn step) error {
	if g.err != nil {
		return g.err
	}
	ctx, leave, err := guardsql.Enter(ctx, g.db)
	if err != nil {
		return err
	}
	defer leave()
	for attempt := 1; ; attempt++ {
		final, err := g.attempt(ctx, first, fn)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return withCause(ctx, err)
		case final || !errors.Is(err, ErrConflict) && !g.dialect.conflict(err):
			return err
		case attempt < maxAttempts:
			storekit.Pause(ctx, storekit.Backoff(attempt, time.Millisecond, maxPause))
		case errors.Is(err, ErrConflict):
			return fmt.Errorf("sqlguard: gave up after %d attempts: %w", attempt, err)
		default:
			return fmt.Errorf("sqlguard: gave up after %d attempts: %w: %w", attempt, ErrConflict, err)
		}
	}
}

func (g *Guard) attempt(ctx context.Context, first, fn step) (final bool, err error) {
	tx, err := g.begin(ctx)
	if err != nil {
		return false, fmt.Errorf("sqlguard: begin: %w", err)
	}
	defer tx.close(ctx)
	if err := first(ctx, tx); err != nil {
		return false, err
	}
	if err := fn(ctx, tx); err != nil {
		return true, err
	}
	if err := tx.commit(); err != nil {
		return true, fmt.Errorf("sqlguard: commit, which may have taken effect: %w", err)
	}
	return true, nil
}

// withCause adds why ctx ended, such as a lost lock, to an error that may say
// only that the transaction was already rolled back.
func withCause(ctx context.Context, err error) error {
	for _, reason := range []error{ctx.Err(), context.Cause(ctx)} {
		if !errors.Is(err, reason) {
			err = fmt.Errorf("%w: %w", err, reason)
		}
	}
	return err
}
