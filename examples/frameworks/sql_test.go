//go:build unix

package frameworks_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/store/memstore"
)

func TestOnPostgres(t *testing.T) {
	server := pgserver.Start(t)
	t.Run("GooseMigratesOnce", func(t *testing.T) { gooseMigratesOnce(t, testserver.Database(t, server)) })
	t.Run("GORMIsFenced", func(t *testing.T) { gormIsFenced(t, testserver.Database(t, server), false) })
	t.Run("GORMIsFencedWithPreparedStatements", func(t *testing.T) { gormIsFenced(t, testserver.Database(t, server), true) })
}

func migrate(ctx context.Context, locker *baton.Locker, provider *goose.Provider) error {
	return locker.Do(ctx, "migrate", func(ctx context.Context) error {
		_, err := provider.Up(ctx)
		return err
	})
}

// The migration is slow, and fails if it runs twice.
func gooseMigratesOnce(t *testing.T, database *testserver.Store) {
	files := fstest.MapFS{"1_stock.sql": {Data: []byte("-- +goose Up\nSELECT pg_sleep(0.2);\nCREATE TABLE stock AS SELECT 3 AS units;")}}
	store, db := memstore.New(), testserver.DB(t, database)
	var instances sync.WaitGroup
	for range 4 {
		provider, err := goose.NewProvider(goose.DialectPostgres, db, files)
		must(t, err)
		locker := newLocker(t, store)
		instances.Go(func() {
			var units int
			if err := errors.Join(migrate(t.Context(), locker, provider), db.QueryRow("SELECT units FROM stock").Scan(&units)); err != nil {
				t.Error(err)
			}
		})
	}
	instances.Wait()
}

type Stock struct {
	Item  string `gorm:"primaryKey"`
	Units int
}

func setUnits(ctx context.Context, db *gorm.DB, guard *sqlguard.Guard, token int64, units int) error {
	return db.Transaction(func(tx *gorm.DB) error {
		if err := guard.FenceIn(ctx, tx.Statement.ConnPool, "stock/phone", token); err != nil {
			return err
		}
		return tx.Model(&Stock{Item: "phone"}).Update("units", units).Error
	})
}

func gormIsFenced(t *testing.T, database *testserver.Store, prepare bool) {
	ctx, pool := t.Context(), testserver.DB(t, database)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{PrepareStmt: prepare})
	must(t, err)
	must(t, db.AutoMigrate(&Stock{}))
	must(t, db.Create(&Stock{"phone", 3}).Error)
	guard := sqlguard.New(pool, sqlguard.Postgres)

	must(t, setUnits(ctx, db, guard, 5, 2))
	must(t, setUnits(ctx, db, guard, 6, 1))
	if err := setUnits(ctx, db, guard, 5, 99); !errors.Is(err, sqlguard.ErrStale) {
		t.Errorf("a stale token got %v", err)
	}
	if err := guard.FenceIn(ctx, db.Statement.ConnPool, "stock/phone", 7); !errors.Is(err, baton.ErrInvalid) {
		t.Errorf("a fence outside a transaction got %v", err)
	}
	var stock Stock
	if must(t, db.First(&stock).Error); stock.Units != 1 {
		t.Errorf("the stock is %d, want 1", stock.Units)
	}
}
