package etcdstore_test

import (
	"context"
	"fmt"
	"log"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton"
	"github.com/baton/baton/store/etcdstore"
)

func ExampleNew() {
	client, err := clientv3.NewFromURL("http://etcd.example:2379")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	locker, err := baton.New(etcdstore.New(client, etcdstore.Prefix("/shop/locks")))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	err = locker.Do(context.Background(), "nightly", func(context.Context) error {
		fmt.Println("one at a time")
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
