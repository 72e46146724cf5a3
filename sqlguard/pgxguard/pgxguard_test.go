//go:build unix

package pgxguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/once"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/sqlguard/pgxguard"
)

func sell(ctx context.Context, tx pgx.Tx) ([]byte, error) {
	_, err := tx.Exec(ctx, "INSERT INTO orders DEFAULT VALUES")
	return []byte("sold"), err
}

func order(ctx context.Context, pool *pgxpool.Pool, key string, payload []byte, token int64) error {
	_, _, err := pgxguard.New(pool).Once(ctx, key, payload, func(ctx context.Context, tx pgx.Tx) ([]byte, error) {
		if err := pgxguard.Fence(ctx, tx, "stock/phone", token); err != nil {
			return nil, err
		}
		return sell(ctx, tx)
	})
	return err
}

func TestOnceAndFenceShareTheirTablesWithSQLGuard(t *testing.T) {
	server := pgserver.StartWith(t, "default_transaction_isolation=repeatable read")
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			ctx, store := t.Context(), testserver.Database(t, server)
			want := func(err, target error) {
				t.Helper()
				if !errors.Is(err, target) {
					t.Errorf("got error %v, want %v", err, target)
				}
			}
			config, err := pgxpool.ParseConfig(store.URL())
			want(err, nil)
			config.ConnConfig.DefaultQueryExecMode = mode
			pool, err := pgxpool.NewWithConfig(ctx, config)
			want(err, nil)
			defer pool.Close()
			_, err = pool.Exec(ctx, "CREATE TABLE orders (id serial)")
			want(err, nil)

			var wg sync.WaitGroup
			for range 8 { // also the first use of both tables
				wg.Go(func() { want(order(ctx, pool, "a", nil, 5), nil) })
			}
			wg.Wait()
			want(order(ctx, pool, "a", []byte("other"), 5), once.ErrMismatch)
			want(order(ctx, pool, "", nil, 5), driver.ErrInvalid)
			want(order(ctx, pool, "b", nil, 0), driver.ErrInvalid)
			want(order(ctx, pool, "b", nil, 4), sqlguard.ErrStale)
			want(order(ctx, pool, "b", nil, 6), nil)
			_, _, err = pgxguard.New(pool).Keep(-1).Once(ctx, "c", nil, sell)
			want(err, driver.ErrInvalid)

			uncomparable := pgxguard.New(struct {
				*pgxpool.Pool
				_ []string
			}{Pool: pool})
			for _, pair := range [][2]*pgxguard.Guard{{pgxguard.New(pool), pgxguard.New(pool)}, {uncomparable, uncomparable}} {
				_, _, err = pair[0].Once(ctx, "outer", nil, func(ctx context.Context, _ pgx.Tx) ([]byte, error) {
					_, _, err := pair[1].Once(ctx, "inner", nil, sell)
					return nil, err
				})
				want(err, driver.ErrInvalid)
			}
			brief := pgxguard.New(pool).Keep(time.Millisecond)
			for i := range 70 { // past the first move of its sweeps' start
				_, _, err = brief.Once(ctx, fmt.Sprint(i), nil, func(context.Context, pgx.Tx) ([]byte, error) { return nil, nil })
				want(err, nil)
			}

			guard := sqlguard.New(testserver.DB(t, store), sqlguard.Postgres)
			stale := func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				return nil, guard.Fence(ctx, tx, "stock/phone", 5)
			}
			if result, replayed, err := guard.Once(ctx, "a", nil, stale); string(result) != "sold" || !replayed {
				t.Errorf("sqlguard got %q, %v, %v", result, replayed, err)
			}
			_, _, err = guard.Once(ctx, "c", nil, stale)
			want(err, sqlguard.ErrStale)

			var orders int
			if want(pool.QueryRow(ctx, "SELECT count(*) FROM orders").Scan(&orders), nil); orders != 2 {
				t.Errorf("there are %d orders, want 2", orders)
			}
		})
	}
}
