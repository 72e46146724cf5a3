package otelbaton_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/baton/baton"
	"github.com/baton/baton/otelbaton"
	_ "github.com/baton/baton/store/memstore"
)

func ExampleObserve() {
	ctx, url := context.Background(), "memory://"

	firstPart := func(name string) string {
		group, _, _ := strings.Cut(name, "/")
		return group
	}
	locker, err := baton.Open(ctx, url, otelbaton.Observe(otelbaton.Group(firstPart)))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	// This wait and hold are measured with the label baton.group="stock".
	fmt.Println(locker.Do(ctx, "stock/phone", func(context.Context) error { return nil }))
	// Output: <nil>
}
