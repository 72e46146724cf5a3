package pgstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton"
	"github.com/baton/baton/store/pgstore"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://app@db.example/shop")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	locker, err := baton.New(pgstore.New(pool))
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
