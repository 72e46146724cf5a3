//go:build unix

package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/store/memstore"
)

func errorsAndPanicsRollBack(t *testing.T, db *database) {
	db.SetMaxOpenConns(1) // a transaction that is left open would block the rest
	ctx := hold(t, newLocker(t, memstore.New()), "a")
	for style, run := range map[string]func(sqlguard.TxFunc) error{
		"Fenced":      func(fn sqlguard.TxFunc) error { return db.Fenced(ctx, []string{"a"}, fn) },
		"Pessimistic": func(fn sqlguard.TxFunc) error { return db.Pessimistic(ctx, firstRow, fn) },
		"Optimistic":  func(fn sqlguard.TxFunc) error { return db.Optimistic(ctx, fn) },
	} {
		failure, runs := sqlguard.ErrConflict, 0 // which only Optimistic retries
		if style == "Optimistic" {
			failure = errors.New("card declined")
		}
		wantError(t, run(func(ctx context.Context, tx *sql.Tx) error {
			runs++
			return errors.Join(takeOne(ctx, tx), failure)
		}), failure)
		if runs != 1 {
			t.Errorf("%s ran its function %d times", style, runs)
		}
		func() {
			defer func() {
				if recover() != "bug" {
					t.Errorf("%s did not pass the panic on", style)
				}
			}()
			_ = run(func(ctx context.Context, tx *sql.Tx) error {
				must(t, takeOne(ctx, tx))
				panic("bug")
			})
		}()
		db.wantUnits(t, 3)
	}
}

func hostileNamesStayText(t *testing.T, db *database) {
	mark := `"`
	if db.dialect == sqlguard.MySQL {
		mark = "`"
	}
	for _, name := range []string{
		`stock"; DROP TABLE stock; --`, "stock`; DROP TABLE stock; --", "stock AS t --", `a\`, "a.b", "order", "? $1 %s", "订单",
	} {
		rows := []sqlguard.Row{{Table: name, Column: name, Value: name}}
		if db.Pessimistic(t.Context(), rows, never(t)) == nil {
			t.Errorf("locked a row of %q, which does not exist", name)
		}
		quoted := mark + strings.ReplaceAll(name, mark, mark+mark) + mark
		db.exec(t, fmt.Sprintf("CREATE TABLE %[1]s (%[1]s VARCHAR(9))", quoted))
		db.exec(t, fmt.Sprintf("INSERT INTO %s VALUES ('x')", quoted))
		rows[0].Value = "' OR ''='"
		wantError(t, db.Pessimistic(t.Context(), rows, never(t)), sql.ErrNoRows)
		rows[0].Value = "x"
		must(t, db.Pessimistic(t.Context(), rows, func(context.Context, *sql.Tx) error { return nil }))
	}
	db.wantUnits(t, 3)
}

func pessimisticRefusesWhatItCannotLock(t *testing.T, db *database) {
	for _, value := range []any{99, nil} {
		rows := []sqlguard.Row{firstRow[0], {Table: "stock", Column: "id", Value: value}}
		wantError(t, db.Pessimistic(t.Context(), rows, never(t)), sql.ErrNoRows)
	}
	err := db.Pessimistic(t.Context(), []sqlguard.Row{{Table: "stock", Column: "sku", Value: "sku"}}, never(t))
	if err == nil || errors.Is(err, sql.ErrNoRows) {
		t.Errorf("got error %v, want the database's for an unknown column", err)
	}
}

// A caller that names row 2 first must still wait for row 1 with empty hands.
func pessimisticTakesRowsInOneOrder(t *testing.T, db *database) {
	two := int64(2)
	rows := []sqlguard.Row{{Table: "stock", Column: "id", Value: &two}, {Table: "stock", Column: "id", Value: "1"}}
	var group errgroup.Group
	must(t, db.Pessimistic(t.Context(), firstRow, func(ctx context.Context, tx *sql.Tx) error {
		group.Go(func() error { return db.Pessimistic(t.Context(), rows, takeOne) })
		db.awaitBlocked(t)
		if db.dialect != sqlguard.SQLite {
			_, err := tx.ExecContext(ctx, "SELECT 1 FROM stock WHERE id = 2 FOR UPDATE NOWAIT")
			must(t, err)
		}
		return takeOne(ctx, tx)
	}))
	must(t, group.Wait())
	db.wantUnits(t, 1)
	if rows[0].Value != &two {
		t.Error("the caller's slice was reordered")
	}
}

// awaitBlocked waits until a statement is held up by an open transaction. SQLite
// does not show its waiters, so there it checks that any writer would be.
func (db *database) awaitBlocked(t *testing.T) {
	t.Helper()
	if db.dialect == sqlguard.SQLite {
		impatient, err := sql.Open("sqlite", strings.TrimPrefix(db.store.URL(), "sqlite://"))
		must(t, err)
		defer func() { _ = impatient.Close() }()
		if _, err := impatient.Exec("UPDATE stock SET units = units"); err == nil || !strings.Contains(err.Error(), "SQLITE_BUSY") {
			t.Fatalf("another writer got error %v, want SQLITE_BUSY", err)
		}
		return
	}
	waiters := map[sqlguard.Dialect]string{
		sqlguard.Postgres: "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
		sqlguard.MySQL: `SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE()
			AND id <> CONNECTION_ID() AND command IN ('Query', 'Execute') AND time >= 1`,
	}[db.dialect]
	testserver.Eventually(t, "a statement waits for a row", func() bool { return db.number(t, waiters) > 0 })
}

func readStock(ctx context.Context, tx *sql.Tx) (units, version int, err error) {
	err = tx.QueryRowContext(ctx, "SELECT units, version FROM stock WHERE id = 1").Scan(&units, &version)
	return units, version, err
}

func writeStock(ctx context.Context, tx *sql.Tx, units, version int) error {
	return sqlguard.Changed(tx.ExecContext(ctx,
		fmt.Sprintf("UPDATE stock SET units = %d, version = version + 1 WHERE id = 1 AND version = %d", units, version)))
}

func optimisticLosesNoUpdate(t *testing.T, db *database) {
	const writers = 8
	var group errgroup.Group
	var haveRead sync.WaitGroup
	haveRead.Add(writers)
	for range writers {
		meet := sync.OnceFunc(func() { haveRead.Done(); haveRead.Wait() })
		group.Go(func() error {
			defer meet()
			return db.Optimistic(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
				units, version, err := readStock(ctx, tx)
				if err != nil {
					return err
				}
				meet()
				return writeStock(ctx, tx, units+1, version)
			})
		})
	}
	must(t, group.Wait())
	db.wantUnits(t, 3+writers)
}

func optimisticGivesUp(t *testing.T, db *database) {
	runs := 0
	outdated := func(ctx context.Context, tx *sql.Tx) error {
		runs++
		return errors.Join(takeOne(ctx, tx), writeStock(ctx, tx, 0, 99))
	}
	wantError(t, db.Optimistic(t.Context(), outdated), sqlguard.ErrConflict)
	if runs != 32 {
		t.Errorf("the function ran %d times, want 32", runs)
	}
	ctx, cancel := context.WithCancel(t.Context())
	wantError(t, db.Optimistic(ctx, func(ctx context.Context, tx *sql.Tx) error {
		defer cancel()
		return outdated(ctx, tx)
	}), context.Canceled)
	db.wantUnits(t, 3)
}

func optimisticRetriesADeadlock(t *testing.T, db *database) {
	var group errgroup.Group
	var haveOne sync.WaitGroup
	var runs atomic.Int32
	haveOne.Add(2)
	for _, ids := range [][]int{{1, 2}, {2, 1}} {
		meet := sync.OnceFunc(func() { haveOne.Done(); haveOne.Wait() })
		group.Go(func() error {
			defer meet()
			return db.Optimistic(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
				runs.Add(1)
				for _, id := range ids {
					if _, err := tx.ExecContext(ctx, fmt.Sprint("UPDATE stock SET units = units - 1 WHERE id = ", id)); err != nil {
						return err
					}
					meet()
				}
				return nil
			})
		})
	}
	must(t, group.Wait())
	db.wantUnits(t, 1)
	if runs.Load() < 3 {
		t.Error("there was no deadlock")
	}
}
