// Shop is a small order service that makes one order per click and never sells
// more than it has, however many instances of it run.
//
//	go run ./examples/shop --work 10s
//	curl -H 'X-User: ann' -d '{"item":"phone","quantity":2}' localhost:8080/createOrder
//	curl localhost:8080/stock/phone
//	curl localhost:8080/orders/phone
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/sqlguard"
	_ "github.com/baton/baton/store/all"
)

type config struct {
	listen, db, store, strategy string
	grpc, queue                 string
	stock                       map[string]int64
	dedupe, warehouse           bool
	work, ttl, redeliver        time.Duration
}

func main() {
	c, err := parseFlags()
	if err == nil {
		err = run(c)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

func parseFlags() (c config, err error) {
	dir, err := os.Getwd()
	if err != nil {
		return c, err
	}
	file := func(name string) string {
		return (&url.URL{Scheme: "sqlite", Path: filepath.Join(dir, name)}).String()
	}
	pflag.StringVar(&c.listen, "listen", "127.0.0.1:8080", "`address` to serve on")
	pflag.StringVar(&c.grpc, "grpc", "", "`address` to also serve gRPC on")
	pflag.StringVar(&c.queue, "queue", "", "`URL` of a Redis whose stream \"orders\" also brings orders")
	pflag.StringVar(&c.db, "db", file("shop.db"), "`URL` of the database for stock and orders: sqlite, postgres or mysql")
	pflag.StringVar(&c.store, "store", file("shop-locks.db"), "`URL` of the store for locks and responses")
	pflag.StringVar(&c.strategy, "strategy", "lock", "what protects the stock: lock, pessimistic, optimistic or none")
	pflag.StringToInt64Var(&c.stock, "stock", map[string]int64{"phone": 100}, "first stock of new items, as `item=units,...`")
	pflag.BoolVar(&c.dedupe, "dedupe", true, "make one order of a repeated request")
	pflag.BoolVar(&c.warehouse, "warehouse", false, "also let other programs read the stock and record sales, under /warehouse/")
	pflag.DurationVar(&c.work, "work", 0, "time that an order takes between the check of the stock and the sale")
	pflag.DurationVar(&c.ttl, "ttl", 10*time.Second, "lease: how long a dead instance blocks the others")
	pflag.DurationVar(&c.redeliver, "redeliver-after", time.Minute, "how long a message may go unacknowledged before it is delivered again")
	pflag.Parse()

	switch {
	case pflag.NArg() > 0:
		return c, errors.New("it takes only flags; see --help")
	case strategies[c.strategy] == nil:
		return c, fmt.Errorf("--strategy %q: use lock, pessimistic, optimistic or none", c.strategy)
	case c.warehouse && c.strategy != "lock" && c.strategy != "none":
		return c, errors.New("--warehouse needs --strategy lock, since its sellers rely on the lock")
	case c.work < 0 || c.redeliver < 0:
		return c, errors.New("--work and --redeliver-after must not be negative")
	}
	for item, units := range c.stock {
		if !validName(item) || units < 0 {
			return c, fmt.Errorf("--stock %q=%d: an item has %s, and zero or more units", item, units, nameRule)
		}
	}
	return c, nil
}

func run(c config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := openDatabase(c.db)
	if err != nil {
		return fmt.Errorf("--db: %w", err)
	}
	defer func() { _ = db.Close() }()
	locker, err := baton.Open(ctx, c.store, baton.TTL(c.ttl), baton.Logger(slog.Default()))
	if err != nil {
		return err
	}
	defer shutDown(locker)

	// Instances that start together take turns to make the tables.
	err = locker.Do(ctx, "shop/setup", func(ctx context.Context) error { return db.setUp(ctx, c.stock) })
	if err != nil {
		return fmt.Errorf("set up the database: %w", err)
	}

	s := &shop{
		db: db, locker: locker, guard: sqlguard.New(db.DB, db.dialect),
		strategy: strategies[c.strategy], locking: c.strategy == "lock", dedupe: c.dedupe, work: c.work,
	}
	if c.grpc != "" {
		stopGRPC, err := s.serveGRPC(c.grpc)
		if err != nil {
			return fmt.Errorf("--grpc: %w", err)
		}
		defer stopGRPC()
	}
	if c.queue != "" {
		q, err := openQueue(ctx, c.queue, c.redeliver)
		if err != nil {
			return fmt.Errorf("--queue: %w", err)
		}
		var consumer sync.WaitGroup
		consumer.Go(func() { s.consume(ctx, q) })
		defer consumer.Wait()
		defer stop()
	}
	var createOrder http.Handler = http.HandlerFunc(s.createOrder)
	if c.dedupe {
		// An order's key is in a unique column, so its retry is safe after a crash.
		opts := []idempotent.Option{idempotent.RetryInterrupted()}
		if _, ok := locker.Driver().(driver.Responses); !ok { // ZooKeeper, etcd and Redlock keep only locks
			inDatabase, err := baton.Open(ctx, c.db)
			if err != nil {
				return err
			}
			defer func() { _ = inDatabase.Close() }()
			responses, _ := inDatabase.Driver().(driver.Responses)
			opts = append(opts, idempotent.Responses(responses))
		}
		once, err := idempotent.New(locker, userID, opts...)
		if err != nil {
			return err
		}
		createOrder = once.Wrap(createOrder)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /createOrder", authenticate(createOrder))
	mux.HandleFunc("GET /stock/{item}", s.getStock)
	mux.HandleFunc("GET /orders/{item}", s.getOrders)
	if c.warehouse {
		mux.HandleFunc("GET /warehouse/{item}", s.readUnits)
		mux.HandleFunc("POST /warehouse/{item}", s.recordSale)
	}
	return serve(ctx, c.listen, mux)
}

// shutDown lets the work that still holds a lock end, and closes the Locker.
func shutDown(locker *baton.Locker) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := locker.Shutdown(ctx); err != nil {
		slog.Warn("some orders were cut off", "err", err)
	}
}

// serve answers until ctx ends, and then lets running orders finish.
func serve(ctx context.Context, addr string, handler http.Handler) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	server := &http.Server{Handler: handler, ReadTimeout: 30 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return server.Shutdown(ctx)
}
