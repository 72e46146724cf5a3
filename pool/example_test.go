package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/baton/baton"
	"github.com/baton/baton/pool"
)

func open() *baton.Locker {
	locker, err := baton.Open(context.Background(), "memory://")
	if err != nil {
		log.Fatal(err)
	}
	return locker
}

func ExampleAny() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()
	if _, err := locker.Lock(ctx, "db-1"); err != nil {
		log.Fatal(err)
	}
	runTests := func(_ context.Context, db string) error {
		fmt.Println("testing on", db)
		return nil
	}

	err := pool.Any(ctx, locker, []string{"db-1", "db-2"}, func(ctx context.Context, name string) error {
		return runTests(ctx, name)
	})
	if err != nil {
		log.Print(err)
	}
	// Output: testing on db-2
}

func ExampleWeighted() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()
	build := func(ctx context.Context) error {
		holders, err := locker.Holders(ctx, "memory")
		fmt.Println(len(holders), "places are taken")
		return err
	}

	// This build needs 4 of the 10 gigabytes.
	err := pool.Weighted(ctx, locker, "memory", 4, 10, build)
	if err != nil {
		log.Print(err)
	}
	// Output: 4 places are taken
}

func ExampleSpread() {
	locker := open()
	defer func() { _ = locker.Close() }()
	ctx, stop := context.WithCancel(context.Background())
	started := make(chan string)
	consume := func(ctx context.Context, shard string, _ int64) error {
		started <- shard
		<-ctx.Done()
		return nil
	}
	go func() {
		defer stop()
		for range 3 {
			fmt.Println("consuming", <-started)
		}
	}()

	shards := []string{"eu", "us", "asia"}
	err := pool.Spread(ctx, locker, "orders", shards, func(ctx context.Context, shard string) error {
		token := baton.Held(ctx, "orders/"+shard).Token()
		return consume(ctx, shard, token) // until ctx ends
	})
	if !errors.Is(err, context.Canceled) {
		log.Print(err)
	}
	// Unordered output:
	// consuming eu
	// consuming us
	// consuming asia
}
