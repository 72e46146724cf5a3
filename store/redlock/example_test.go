package redlock_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton"
	"github.com/baton/baton/store/redlock"
)

// This shares its locks with redsync on the same servers.
func ExampleNew() {
	ctx := context.Background()
	var clients []*redis.Client
	for _, addr := range []string{"h1:6379", "h2:6379", "h3:6379"} {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true}))
	}
	store, err := redlock.New(clients, redlock.PlainLayout())
	if err != nil {
		log.Fatal(err)
	}
	locker, err := baton.New(store)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	err = locker.Do(ctx, "stock/phone", func(ctx context.Context) error {
		log.Println("selling with token", baton.Held(ctx, "stock/phone").Token())
		return nil
	})
	if err != nil {
		log.Println(err)
	}
}
