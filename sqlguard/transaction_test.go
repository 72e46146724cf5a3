//go:build unix

package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/store/memstore"
)

type call = func(context.Context, sqlguard.TxFunc) error

// calls returns each way to run a transaction, and a context that suits them all.
func calls(t *testing.T, g *sqlguard.Guard) (context.Context, map[string]call) {
	keys := 0
	return hold(t, newLocker(t, memstore.New()), "x"), map[string]call{
		"Fenced":      func(ctx context.Context, fn sqlguard.TxFunc) error { return g.Fenced(ctx, []string{"x"}, fn) },
		"Pessimistic": func(ctx context.Context, fn sqlguard.TxFunc) error { return g.Pessimistic(ctx, firstRow, fn) },
		"Optimistic":  g.Optimistic,
		"Once": func(ctx context.Context, fn sqlguard.TxFunc) error {
			keys++
			_, _, err := g.Once(ctx, fmt.Sprint(keys), nil, func(ctx context.Context, tx *sql.Tx) ([]byte, error) { return nil, fn(ctx, tx) })
			return err
		},
	}
}

// loseADeadlock makes tx, which has locked the first row, the victim of a deadlock.
// PostgreSQL picks the transaction whose timer fires first, and MySQL the lighter one.
func loseADeadlock(ctx context.Context, t *testing.T, db *database, tx *sql.Tx) {
	rival, err := db.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = rival.Rollback() }()
	statements := []string{"UPDATE stock SET version = 2 WHERE id = 2"}
	if db.dialect == sqlguard.Postgres {
		statements = append(statements, "SET LOCAL deadlock_timeout = '1h'")
	}
	for i := range 20 {
		statements = append(statements, fmt.Sprintf("INSERT INTO stock VALUES (%d, 0, 0)", 10+i))
	}
	for _, statement := range statements {
		_, err := rival.Exec(statement)
		must(t, err)
	}
	var group errgroup.Group
	group.Go(func() error {
		_, err := rival.Exec("UPDATE stock SET version = 2 WHERE id = 1")
		return err
	})
	if db.dialect == sqlguard.Postgres {
		db.awaitLockWait(t)
	}
	if _, err := tx.ExecContext(ctx, "UPDATE stock SET version = 3 WHERE id = 2"); err == nil {
		t.Error("there was no deadlock")
	}
	must(t, group.Wait())
}

// retryAfterADeadlock hides the deadlock, and takes its unit again.
func retryAfterADeadlock(t *testing.T, db *database, before func()) sqlguard.TxFunc {
	return func(ctx context.Context, tx *sql.Tx) error {
		must(t, takeOne(ctx, tx))
		loseADeadlock(ctx, t, db, tx)
		before()
		_ = takeOne(ctx, tx)
		return nil
	}
}

func nothingIsWrittenAfterADeadlock(t *testing.T, db *database) {
	ctx, all := calls(t, db.Guard)
	for name, call := range all {
		if err := call(ctx, retryAfterADeadlock(t, db, func() {})); err == nil {
			t.Errorf("%s passed for done", name)
		}
		db.wantUnits(t, 3)
	}
}

func aDuplicateAloneRunsAfterADeadlock(t *testing.T, db *database) {
	duplicate := make(chan struct{})
	first := retryAfterADeadlock(t, db, func() { <-duplicate })
	_, _, err := db.Once(t.Context(), "k", []byte("payload"), func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
		go func() {
			defer close(duplicate)
			deliver(t, db.Guard, "k", sell("second"), "second", false, nil)
		}()
		return []byte("first"), first(ctx, tx)
	})
	if err == nil {
		t.Error("the first run passed for done")
	}
	deliver(t, db.Guard, "k", nothing, "second", true, nil)
	db.wantUnits(t, 2)
}

func anEndedTransactionFails(t *testing.T, db *database) {
	ctx, all := calls(t, db.Guard)
	for name, call := range all {
		if err := call(ctx, func(ctx context.Context, tx *sql.Tx) error {
			must(t, takeOne(ctx, tx))
			_, _ = tx.ExecContext(ctx, map[sqlguard.Dialect]string{
				sqlguard.Postgres: "SELECT 1 / 0", sqlguard.MySQL: "ROLLBACK", sqlguard.SQLite: "INSERT OR ROLLBACK INTO stock VALUES (1, 0, 0)",
			}[db.dialect])
			return nil
		}); err == nil {
			t.Errorf("%s passed for done", name)
		}
	}
	db.wantUnits(t, 3)
}

func connectionsGoBackAsTheyCame(t *testing.T, db *database) {
	db.SetMaxOpenConns(1)
	other := connect(t, db.store.URL())
	held, all := calls(t, db.Guard)
	for name, call := range all {
		for ending, end := range map[string]func(cancel func()) error{
			"commit": func(func()) error { return nil },
			"error":  func(func()) error { return errSoldOut },
			"panic":  func(func()) error { panic(errSoldOut) },
			"cancel": func(cancel func()) error { cancel(); return nil },
		} {
			func() {
				ctx, cancel := context.WithCancel(held)
				defer func() { cancel(); _ = recover() }()
				_ = call(ctx, func(ctx context.Context, tx *sql.Tx) error { return errors.Join(takeOne(ctx, tx), end(cancel)) })
			}()
			db.exec(t, "UPDATE stock SET units = units + 10 WHERE id = 1")
			want := 13
			if ending == "commit" {
				want--
			}
			if got := other.number(t, "SELECT units FROM stock WHERE id = 1"); got != want {
				t.Fatalf("%s, %s: others see %d units, want %d", name, ending, got, want)
			}
			db.exec(t, "UPDATE stock SET units = 3 WHERE id = 1")
		}
	}
	if db.dialect == sqlguard.MySQL {
		db.exec(t, "SET autocommit = 0")
		must(t, db.Optimistic(held, takeOne))
		if db.number(t, "SELECT @@autocommit") != 0 {
			t.Error("autocommit was turned on")
		}
	}
}

func aCallInsideAnotherIsRefused(t *testing.T, db *database) {
	db.SetMaxOpenConns(1)
	ctx, outers := calls(t, db.Guard)
	_, inners := calls(t, sqlguard.New(db.DB, db.dialect))
	var past context.Context
	for _, outer := range outers {
		for _, inner := range inners {
			wantError(t, outer(ctx, func(ctx context.Context, _ *sql.Tx) error {
				past = ctx
				ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
				defer cancel()
				return inner(ctx, never(t))
			}), driver.ErrInvalid)
		}
	}
	must(t, db.Optimistic(past, takeOne))
	otherPool := connect(t, db.store.URL())
	must(t, db.Optimistic(ctx, func(ctx context.Context, _ *sql.Tx) error { return otherPool.Optimistic(ctx, takeOne) }))
	db.wantUnits(t, 1)
}

func (db *database) awaitLockWait(t *testing.T) {
	testserver.Eventually(t, "a transaction waits for the stock", func() bool {
		return db.number(t, `SELECT count(*) FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'UPDATE stock%'`) > 0
	})
}
