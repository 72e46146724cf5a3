package baton_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/store/memstore"
)

// storeURL would be redis://localhost:6379, say, with that store imported.
const storeURL = "memory://"

func open() *baton.Locker {
	locker, err := baton.Open(context.Background(), storeURL)
	if err != nil {
		log.Fatal(err)
	}
	return locker
}

func sell(context.Context) error {
	fmt.Println("sold")
	return nil
}

func Example() {
	ctx := context.Background()
	locker, err := baton.Open(ctx, storeURL) // such as "redis://localhost:6379"
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	err = locker.Do(ctx, "stock/phone", func(ctx context.Context) error {
		return sell(ctx) // ctx is cancelled if the lock is lost
	}, baton.Wait(3*time.Second))

	fmt.Println(err)
	// Output:
	// sold
	// <nil>
}

func ExampleLocker_TryLock() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()
	if _, err := locker.Lock(ctx, "report", baton.Owner("web-2")); err != nil {
		log.Fatal(err)
	}

	lock, err := locker.TryLock(ctx, "report")
	if errors.Is(err, baton.ErrBusy) {
		fmt.Println(err)
		return
	} else if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = lock.Unlock(ctx) }()
	// Output: baton: lock "report": busy, held by web-2
}

func ExampleLocker_DoAll() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()
	from, to := 100, 0

	err := locker.DoAll(ctx, []string{"account/7", "account/3"}, func(context.Context) error {
		from, to = from-30, to+30
		return nil
	})

	fmt.Println(from, to, err)
	// Output: 70 30 <nil>
}

func ExampleLocker_Lead() {
	locker := open()
	defer func() { _ = locker.Close() }()
	parent, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	work := func() {
		fmt.Println("leading")
		shutDown()
	}

	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := locker.Lead(ctx, "scheduler", func(ctx context.Context) error {
		for ctx.Err() == nil { // until the lock is lost, or the program stops
			work()
		}
		return nil
	})
	if err != nil && !errors.Is(err, context.Canceled) { // as in a process that still stood by
		log.Print(err)
	}
	// Output: leading
}

func ExampleLimit() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()

	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			// At most two of these run at a time, across all processes.
			if err := locker.Do(ctx, "payment-api", sell, baton.Limit(2)); err != nil {
				log.Print(err)
			}
		})
	}
	wg.Wait()
	// Output:
	// sold
	// sold
	// sold
}

func ExampleShared() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()

	_, first := locker.TryLock(ctx, "catalogue", baton.Shared())
	_, second := locker.TryLock(ctx, "catalogue", baton.Shared())
	_, writer := locker.TryLock(ctx, "catalogue")

	fmt.Println(first, second, errors.Is(writer, baton.ErrBusy))
	// Output: <nil> <nil> true
}

func ExampleMinHold() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()

	for range 3 { // three hosts whose clocks differ a little
		err := locker.Do(ctx, "nightly", sell, baton.Wait(0), baton.MinHold(time.Hour))
		if err != nil && !errors.Is(err, baton.ErrBusy) {
			log.Print(err)
		}
	}
	// Output: sold
}

func ExampleDisown() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()

	_ = locker.Do(ctx, "stock/phone", func(ctx context.Context) error {
		reentered := locker.Do(ctx, "stock/phone", sell)
		competed := locker.Do(baton.Disown(ctx), "stock/phone", sell, baton.Wait(0))
		fmt.Println(reentered, errors.Is(competed, baton.ErrBusy))
		return nil
	})
	// Output:
	// sold
	// <nil> true
}

func ExampleHeld() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()

	for range 2 {
		_ = locker.Do(ctx, "ledger", func(ctx context.Context) error {
			fmt.Println("fencing token", baton.Held(ctx, "ledger").Token())
			return nil
		})
	}
	// Output:
	// fencing token 1
	// fencing token 2
}

func ExampleLocker_Break() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()
	stuck, err := locker.Lock(ctx, "jobs/import", baton.Owner("stuck"), baton.TTL(time.Second))
	if err != nil {
		log.Fatal(err)
	}
	context.AfterFunc(stuck.Context(), func() { _ = stuck.Unlock(ctx) }) // Break waits for this

	claims, err := locker.List(ctx, "jobs/")
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range claims {
		fmt.Println(c.Name, c.State, c.Owner, locker.Break(ctx, c.Name))
	}
	// Output: jobs/import holding stuck <nil>
}

// A test of what a program does when it loses its lock.
func ExampleNew_loss() {
	ctx := context.Background()

	store := memstore.New()
	locker, err := baton.New(store)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()
	err = locker.Do(ctx, "job", func(ctx context.Context) error {
		store.Lose("job") // ctx has ended when this returns
		return ctx.Err()
	})
	fmt.Println(errors.Is(err, baton.ErrLost))
	// Output: true
}

func ExampleLock_Detach() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()

	lock, err := locker.Lock(ctx, "deploy", baton.TTL(10*time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	handle, err := lock.Detach(ctx) // the claim stays for ten minutes
	if err != nil {
		log.Fatal(err)
	}

	// Later, in any process:
	again, err := locker.Attach(ctx, handle)
	if err != nil {
		log.Fatal(err) // ErrLost if the hold is gone
	}
	fmt.Println(again.Token() == lock.Token(), again.Unlock(ctx))
	// Output: true <nil>
}

func ExampleLocker_Watch() {
	ctx, locker := context.Background(), open()
	defer func() { _ = locker.Close() }()
	if _, err := locker.Lock(ctx, "scheduler", baton.Owner("10.0.0.7:8080")); err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	follow := func(leader string) {
		fmt.Println(leader)
		stop()
	}

	for holders, err := range locker.Watch(ctx, "scheduler") {
		if err != nil {
			log.Print(err) // after a long outage it goes on; after any other error it ends
		} else if len(holders) > 0 {
			follow(holders[0].Owner)
		}
	}
	// Output: 10.0.0.7:8080
}
