package zkstore_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/baton/baton"
	"github.com/baton/baton/store/zkstore"
)

func ExampleNew() {
	store, err := zkstore.New([]string{"zk1.example:2181", "zk2.example:2181", "zk3.example:2181"},
		zkstore.Root("/shop/locks"), zkstore.Digest("shop", os.Getenv("ZK_PASSWORD")))
	if err != nil {
		log.Fatal(err)
	}
	locker, err := baton.New(store)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	// This is the lock of Curator's InterProcessMutex on /shop/locks/nightly.
	err = locker.Do(context.Background(), "nightly", func(context.Context) error {
		fmt.Println("one at a time")
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
