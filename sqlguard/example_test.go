package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/baton/baton"
	"github.com/baton/baton/sqlguard"
	_ "github.com/baton/baton/store/memstore"
)

var errSoldOut = errors.New("sold out")

// openShop returns a database with three phones in stock.
func openShop() *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(1) // each connection would get a memory of its own
	_, err = db.Exec(`CREATE TABLE stock (item TEXT PRIMARY KEY, units INT, version INT);
		INSERT INTO stock VALUES ('phone', 3, 1)`)
	if err != nil {
		log.Fatal(err)
	}
	return db
}

// sellTwo reads and then writes, so it is safe only under a guard.
func sellTwo(ctx context.Context, tx *sql.Tx) error {
	var units int
	if err := tx.QueryRowContext(ctx, `SELECT units FROM stock WHERE item = 'phone'`).Scan(&units); err != nil {
		return err
	}
	if units < 2 {
		return errSoldOut
	}
	_, err := tx.ExecContext(ctx, `UPDATE stock SET units = units - 2 WHERE item = 'phone'`)
	return err
}

func ExampleGuard_Fenced() {
	ctx, db := context.Background(), openShop()
	defer func() { _ = db.Close() }()
	locker, err := baton.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	guard := sqlguard.New(db, sqlguard.SQLite)
	for range 2 {
		err := locker.Do(ctx, "stock/phone", func(ctx context.Context) error {
			return guard.Fenced(ctx, []string{"stock/phone"}, sellTwo)
		})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// sold out
}

func ExampleGuard_Once() {
	ctx, db := context.Background(), openShop()
	defer func() { _ = db.Close() }()
	messageID, body := "order-7", []byte("two phones")

	guard := sqlguard.New(db, sqlguard.SQLite)
	for range 2 {
		result, replayed, err := guard.Once(ctx, messageID, body, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
			return []byte("sold"), sellTwo(ctx, tx)
		})
		fmt.Println(string(result), replayed, err)
	}
	// Output:
	// sold false <nil>
	// sold true <nil>
}

// A token can come from another process, as BATON_TOKEN does from baton run.
func ExampleGuard_Fence() {
	ctx, db := context.Background(), openShop()
	defer func() { _ = db.Close() }()
	guard := sqlguard.New(db, sqlguard.SQLite)

	sell := func(token int64) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := guard.Fence(ctx, tx, "stock/phone", token); err != nil {
			return err
		}
		if err := sellTwo(ctx, tx); err != nil {
			return err
		}
		return tx.Commit()
	}
	fmt.Println(sell(34))
	fmt.Println(sell(33))
	// Output:
	// <nil>
	// sqlguard: fence "stock/phone": stale hold: its token is 33, and 34 has been here; if every holder is refused, the lock store was restored or replaced: stop all holders and run DELETE FROM baton_fences
}

func ExampleGuard_Pessimistic() {
	ctx, db := context.Background(), openShop()
	defer func() { _ = db.Close() }()
	guard := sqlguard.New(db, sqlguard.SQLite)

	for range 2 {
		rows := []sqlguard.Row{{Table: "stock", Column: "item", Value: "phone"}}
		err := guard.Pessimistic(ctx, rows, sellTwo)
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// sold out
}

func ExampleGuard_Optimistic() {
	ctx, db := context.Background(), openShop()
	defer func() { _ = db.Close() }()
	guard := sqlguard.New(db, sqlguard.SQLite)

	for range 2 {
		err := guard.Optimistic(ctx, func(ctx context.Context, tx *sql.Tx) error {
			var units, version int
			row := tx.QueryRowContext(ctx, `SELECT units, version FROM stock WHERE item = 'phone'`)
			if err := row.Scan(&units, &version); err != nil {
				return err
			}
			if units < 2 {
				return errSoldOut
			}
			return sqlguard.Changed(tx.ExecContext(ctx, `UPDATE stock SET units = ?, version = version + 1
				WHERE item = 'phone' AND version = ?`, units-2, version))
		})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// sold out
}
