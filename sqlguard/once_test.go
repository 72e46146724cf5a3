//go:build unix

package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/once"
	"github.com/baton/baton/sqlguard"
)

type onceFunc = func(context.Context, *sql.Tx) ([]byte, error)

func sell(result string) onceFunc {
	return func(ctx context.Context, tx *sql.Tx) ([]byte, error) { return []byte(result), takeOne(ctx, tx) }
}

func nothing(context.Context, *sql.Tx) ([]byte, error) { return nil, nil }

func deliver(t *testing.T, g *sqlguard.Guard, key string, fn onceFunc, result string, replayed bool, target error) {
	t.Helper()
	got, again, err := g.Once(t.Context(), key, []byte("payload"), fn)
	if string(got) != result || again != replayed || !errors.Is(err, target) {
		t.Errorf("%.20q: got %.40q, %v, %v; want %.40q, %v, %v", key, got, again, err, result, replayed, target)
	}
}

// expire makes every result old, without a wait.
func (db *database) expire(t *testing.T) {
	db.exec(t, "UPDATE baton_results SET expires = expires - 7 * 24 * 3600 * 1000 - 1")
}

func onceReplaysItsResult(t *testing.T, db *database) {
	db.SetMaxOpenConns(1)
	results := map[string]string{"k": "\x00\xff'", "K": "", "k ": "third", strings.Repeat("\xff", 512): "long"}
	for key, result := range results {
		deliver(t, db.Guard, key, sell(result), result, false, nil)
	}
	for key, result := range results {
		deliver(t, db.Guard, key, sell("again"), result, true, nil)
	}
	_, _, err := db.Once(t.Context(), "k", []byte("payload "), sell("other"))
	wantError(t, err, once.ErrMismatch)
	for _, key := range []string{"", strings.Repeat("k", 513)} {
		deliver(t, db.Guard, key, sell(""), "", false, driver.ErrInvalid)
	}
	deliver(t, db.Guard, "new", nil, "", false, driver.ErrInvalid)
	deliver(t, db.Keep(0), "new", sell(""), "", false, driver.ErrInvalid)
	db.wantUnits(t, 3-len(results))
}

func onceRollsBack(t *testing.T, db *database) {
	deliver(t, db.Guard, "k", func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
		return []byte("half"), errors.Join(takeOne(ctx, tx), errSoldOut)
	}, "", false, errSoldOut)
	func() {
		defer func() { _ = recover() }()
		_, _, _ = db.Once(t.Context(), "k", nil, func(ctx context.Context, tx *sql.Tx) ([]byte, error) { panic(takeOne(ctx, tx)) })
		t.Error("the panic was lost")
	}()
	// A database can end a transaction by itself, as MySQL does in a deadlock.
	if _, _, err := db.Once(t.Context(), "k", nil, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
		_, _ = tx.ExecContext(ctx, "ROLLBACK")
		return nil, nil
	}); err == nil {
		t.Error("a run that was rolled back passed for done")
	}
	deliver(t, db.Guard, "k", sell("sold"), "sold", false, nil)
	db.wantUnits(t, 2)
}

// This is also the first use. The first run of each key fails under its waiters.
func onceRunsOnceInACrowd(t *testing.T, db *database) {
	const keys, copies = 3, 4
	var runs [keys]atomic.Int32
	var fresh, failed atomic.Int32
	var group errgroup.Group
	for i := range keys * copies {
		group.Go(func() error {
			result, replayed, err := db.Once(t.Context(), fmt.Sprint(i%keys), nil, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				run := runs[i%keys].Add(1)
				if run == 1 {
					time.Sleep(100 * time.Millisecond)
					return nil, errSoldOut
				}
				return fmt.Append(nil, "run ", run), takeOne(ctx, tx)
			})
			switch {
			case errors.Is(err, errSoldOut):
				failed.Add(1)
			case err != nil || string(result) != "run 2":
				return errors.Join(fmt.Errorf("got %q", result), err)
			case !replayed:
				fresh.Add(1)
			}
			return nil
		})
	}
	must(t, group.Wait())
	if fresh.Load() != keys || failed.Load() != keys {
		t.Errorf("%d calls ran and %d failed, want %d each", fresh.Load(), failed.Load(), keys)
	}
	db.wantUnits(t, 0)
}

func onceWithALargeResult(t *testing.T, db *database) {
	most := strings.Repeat("\x00", 7<<20)
	deliver(t, db.Guard, "fits", sell(most), most, false, nil)
	deliver(t, db.Guard, "fits", sell(""), most, true, nil)
	deliver(t, db.Guard, "k", sell(most+"x"), most+"x", false, once.ErrNotKept)
	deliver(t, db.Guard, "k", sell(""), "", true, once.ErrNotKept)
	db.wantUnits(t, 1)
}

func onceRemovesExpiredResults(t *testing.T, db *database) {
	for i := range 20 {
		deliver(t, db.Guard, fmt.Sprint(i), nothing, "", false, nil)
	}
	deliver(t, db.Keep(8*24*time.Hour), "longer", nothing, "", false, nil)
	db.expire(t)
	deliver(t, db.Guard, "0", sell("anew"), "anew", false, nil)
	deliver(t, db.Guard, "0", nothing, "anew", true, nil)
	deliver(t, db.Guard, "new", nothing, "", false, nil)
	deliver(t, db.Guard, "longer", nothing, "", true, nil)
	if rows := db.number(t, "SELECT count(*) FROM baton_results"); rows != 3 {
		t.Errorf("%d rows are left, want 3", rows)
	}
}

// The sweeps' start moves on several times, while most of the rows are still to be removed.
func onceRemovesABacklog(t *testing.T, db *database) {
	deliver(t, db.Guard, "first", nothing, "", false, nil)
	rows := make([]string, 1500)
	for i := range rows {
		rows[i] = fmt.Sprintf("('%032d', %d)", i, i/10)
	}
	db.exec(t, "INSERT INTO baton_results (id, expires) VALUES "+strings.Join(rows, ", "))
	for i := range 130 {
		deliver(t, db.Guard, fmt.Sprint(i), nothing, "", false, nil)
	}
	if left := db.number(t, "SELECT count(*) FROM baton_results"); left != 131 {
		t.Errorf("%d rows are left, want 131", left)
	}
}

func onceRefusesAnUnknownFormat(t *testing.T, db *database) {
	deliver(t, db.Guard, "k", nothing, "", false, nil)
	db.exec(t, "UPDATE baton_results SET record = '2, which is a later format than this version knows'")
	deliver(t, db.Guard, "k", sell(""), "", false, driver.ErrRefused)
	db.wantUnits(t, 3)
}

// The outer runs have a new row and an expired one locked, which a sweep must pass.
func onceWaitsForNoOtherKey(t *testing.T, db *database) {
	deliver(t, db.Guard, "old", nothing, "", false, nil)
	deliver(t, db.Guard, "older", nothing, "", false, nil)
	db.expire(t)
	during := func(key string, fn onceFunc) onceFunc {
		return func(context.Context, *sql.Tx) ([]byte, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			result, _, err := db.Once(ctx, key, nil, fn)
			return result, err
		}
	}
	deliver(t, db.Guard, "old", during("new", during("inner", sell("sold"))), "sold", false, nil)
	deliver(t, db.Guard, "old", nothing, "sold", true, nil)
}
