package mysqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/baton/baton"
	"github.com/baton/baton/store/mysqlstore"
)

func ExampleNew() {
	ctx := context.Background()
	db, err := sql.Open("mysql", "app@tcp(db.example:3306)/shop?multiStatements=true")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	locker, err := baton.New(mysqlstore.New(db))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	err = locker.Do(ctx, "nightly", func(context.Context) error {
		fmt.Println("one at a time")
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
