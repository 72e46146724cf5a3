// Library is built against the release and against today's code. It makes one call
// that the command cannot make, and prints the outcome.
//
//	library URL fence NAME TOKEN
//	library URL once|sqlguard.Once KEY PAYLOAD RESULT
//
// Or it serves as the proxy does, with the guard around a request to UPSTREAM.
//
//	library URL serve once|sqlguard.Once ADDR UPSTREAM TTL
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/url"
	"os"
	"strconv"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/baton/baton"
	"github.com/baton/baton/once"
	"github.com/baton/baton/sqlguard"
	_ "github.com/baton/baton/store/all" // and with it the other drivers of database/sql
)

func main() {
	ctx, address, args := context.Background(), os.Args[1], os.Args[3:]
	switch os.Args[2] {
	case "fence":
		db, guard := openSQL(address)
		tx := must(db.Begin())
		if err := guard.Fence(ctx, tx, args[0], must(strconv.ParseInt(args[1], 10, 64))); errors.Is(err, sqlguard.ErrStale) {
			fmt.Print("stale")
		} else {
			fmt.Print(must("passed", errors.Join(err, tx.Commit())))
		}
	case "once":
		locker := must(baton.Open(ctx, address))
		defer func() { _ = locker.Close() }()
		report(must(once.New(locker)).Do(ctx, args[0], []byte(args[1]), func(context.Context) ([]byte, error) { return []byte(args[2]), nil }))
	case "serve":
		serve(address, args[0], args[1], args[2], must(time.ParseDuration(args[3])))
	case "sqlguard.Once":
		_, guard := openSQL(address)
		report(guard.Once(ctx, args[0], []byte(args[1]), func(context.Context, *sql.Tx) ([]byte, error) { return []byte(args[2]), nil }))
	}
}

func report(result []byte, replayed bool, err error) {
	switch {
	case errors.Is(err, once.ErrMismatch):
		fmt.Print("mismatch")
	case must(replayed, err):
		fmt.Printf("replayed %s", result)
	default:
		fmt.Printf("ran %s", result)
	}
}

func openSQL(address string) (*sql.DB, *sqlguard.Guard) {
	driver, source, dialect := "pgx", address, sqlguard.Postgres
	switch u := must(url.Parse(address)); u.Scheme {
	case "sqlite":
		driver, source, dialect = "sqlite", u.Path, sqlguard.SQLite
	case "mysql":
		driver, source, dialect = "mysql", fmt.Sprintf("%s@tcp(%s)%s", u.User, u.Host, u.Path), sqlguard.MySQL
	}
	db := must(sql.Open(driver, source))
	return db, sqlguard.New(db, dialect)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
