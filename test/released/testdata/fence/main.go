// Fence is built against the first release. It offers a token to a fence, and
// prints "passed" or "stale".
//
//	fence URL NAME TOKEN
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/baton/baton/internal/sqlurl"
	"github.com/baton/baton/sqlguard"
)

var dialects = map[sqlurl.Kind]sqlguard.Dialect{
	sqlurl.SQLite: sqlguard.SQLite, sqlurl.Postgres: sqlguard.Postgres, sqlurl.MySQL: sqlguard.MySQL,
}

func main() {
	switch err := fence(os.Args[1], os.Args[2], os.Args[3]); {
	case err == nil:
		fmt.Print("passed")
	case errors.Is(err, sqlguard.ErrStale):
		fmt.Print("stale")
	default:
		log.Fatal(err)
	}
}

func fence(url, name, number string) error {
	token, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return err
	}
	db, kind, err := sqlurl.Open(url)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := sqlguard.New(db, dialects[kind]).Fence(context.Background(), tx, name, token); err != nil {
		return err
	}
	return tx.Commit()
}
