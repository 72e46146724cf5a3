package redisstore_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton"
	"github.com/baton/baton/store/redisstore"
)

// This borrows the application's client.
func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379", ContextTimeoutEnabled: true})
	defer func() { _ = client.Close() }()

	locker, err := baton.New(redisstore.New(client))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	err = locker.Do(context.Background(), "stock/phone", func(ctx context.Context) error {
		log.Println("selling with token", baton.Held(ctx, "stock/phone").Token())
		return nil
	})
	if err != nil {
		log.Println(err)
	}
}
