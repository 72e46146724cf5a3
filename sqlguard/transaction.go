package sqlguard

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
)

// A transaction is one attempt, on a connection of its own.
type transaction struct {
	*sql.Tx
	conn    *sql.Conn
	dialect *dialect

	manual bool // autocommit may be off on conn
	ended  bool // the database has confirmed a commit or a rollback
}

// A step is a part of a transaction.
type step = func(context.Context, *transaction) error

// begin passes over dead connections, as [sql.DB.BeginTx] does.
func (g *Guard) begin(ctx context.Context) (*transaction, error) {
	for attempt := 1; ; attempt++ {
		conn, err := g.db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: g.dialect.isolation})
		if err == nil {
			return &transaction{Tx: tx, conn: conn, dialect: &g.dialect}, nil
		}
		_ = conn.Close()
		if !errors.Is(err, sqldriver.ErrBadConn) || attempt == maxAttempts {
			return nil, err
		}
	}
}

// call runs the user's function, and fails if the transaction has not outlasted it.
// A database may end one by itself and take the next statements as new work, without
// the rows that were locked for them. A savepoint goes with its transaction, and shows that.
func (t *transaction) call(ctx context.Context, fn TxFunc) error {
	if !t.dialect.endsEarly {
		return fn(ctx, t.Tx)
	}
	t.manual = t.dialect.autocommitOff != ""
	for _, statement := range []string{t.dialect.autocommitOff, "SAVEPOINT baton_guard"} {
		if statement == "" {
			continue
		}
		if _, err := t.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("sqlguard: begin: %w", err)
		}
	}
	if err := fn(ctx, t.Tx); err != nil {
		return err
	}
	if _, err := t.ExecContext(ctx, "RELEASE SAVEPOINT baton_guard"); err != nil {
		return fmt.Errorf("sqlguard: the transaction ended inside the function, which ran DDL or hid an error such as a deadlock: %w", err)
	}
	return nil
}

func (t *transaction) commit() error {
	err := t.Commit()
	t.ended = err == nil
	return err
}

// close rolls back what is not committed, and gives the connection back as it came.
func (t *transaction) close(ctx context.Context) {
	t.ended = t.ended || t.Rollback() == nil
	if t.manual && !t.restoreAutocommit(ctx) {
		_ = t.conn.Raw(func(any) error { return sqldriver.ErrBadConn }) // the pool drops it
	}
	_ = t.conn.Close()
}

// restoreAutocommit would commit a transaction that is still open, as one may be
// whose context has ended.
func (t *transaction) restoreAutocommit(ctx context.Context) bool {
	if !t.ended {
		return false
	}
	_, err := t.conn.ExecContext(ctx, t.dialect.autocommitBack)
	return err == nil
}

// calling makes a step of the user's function.
func calling(fn TxFunc) step {
	return func(ctx context.Context, t *transaction) error { return t.call(ctx, fn) }
}
