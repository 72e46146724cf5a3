// Demo starts three instances of the example shop and sends them a click storm,
// two buyers for too little stock, and a flash sale: each first unprotected and
// then protected. Every figure is read back from the shop's database.
//
// Run it inside this module, since it builds the shop: make demo [STORE=url].
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/baton/baton/examples/internal/shopper"
)

// A scene is one crowd, and what a correct shop makes of it.
type scene struct {
	title     string
	stock     int
	work      time.Duration // how long an order takes
	purchases func(item string) []shopper.Purchase
	orders    int
	excess    string // what to call more orders than that
}

var scenes = []scene{{
	title: "One buyer clicks 50 times", stock: 100, work: 100 * time.Millisecond,
	purchases: func(item string) []shopper.Purchase {
		return slices.Repeat([]shopper.Purchase{{User: "clicker", Item: item, Quantity: 1}}, 50)
	},
	orders: 1, excess: "duplicates",
}, {
	title: "3 in stock, and two buyers want 2 each", stock: 3, work: 500 * time.Millisecond,
	purchases: func(item string) []shopper.Purchase { return shopper.Buyers(2, item, 2) },
	orders:    1, excess: "oversold",
}, {
	title: "2,000 buyers are after 100 phones", stock: 100, work: 10 * time.Millisecond,
	purchases: func(item string) []shopper.Purchase { return shopper.Buyers(2000, item, 1) },
	orders:    100, excess: "oversold",
}}

func main() {
	store := flag.String("store", "", "`URL` of the store for locks (default: a temporary SQLite file)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *store)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, store string) error {
	dir, err := os.MkdirTemp("", "baton-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	shops, err := newFleet(ctx, dir, store)
	if err != nil {
		return err
	}
	for _, s := range scenes {
		_, _ = fmt.Fprintf(out, "%s, on three instances:\n", s.title)
		if err := s.show(ctx, out, shops); err != nil {
			return err
		}
	}
	return nil
}

// longestWork is how slow an order may be made for a fault to show.
const longestWork = 16 * time.Second

// show prints what goes wrong without baton, and then the same crowd with it.
func (s scene) show(ctx context.Context, out io.Writer, shops *fleet) error {
	report := func(label string, books shopper.Books, took time.Duration, verdict string) {
		_, _ = fmt.Fprintf(out, "  %-12s orders %3d   stock %3d -> %3d   %4.1f s   %s\n",
			label, len(books.Orders), s.stock, books.Units, took.Seconds(), verdict)
	}
	// The fault needs orders that overlap. On a busy machine one can be over before
	// the next has arrived, and then the scene is played again with slower orders.
	for ; ; s.work *= 2 {
		if s.work > longestWork {
			return errors.New("the unprotected shop did not go wrong, so there is nothing to show")
		}
		books, took, err := s.play(ctx, shops, false)
		if err != nil {
			return err
		}
		if len(books.Orders) > s.orders {
			report("unprotected", books, took, s.excess)
			break
		}
	}
	books, took, err := s.play(ctx, shops, true)
	if err != nil {
		return err
	}
	if len(books.Orders) != s.orders {
		return fmt.Errorf("the protected shop went wrong: it made %d orders, and should make %d", len(books.Orders), s.orders)
	}
	report("with baton", books, took, "right")
	return nil
}

func (s scene) play(ctx context.Context, shops *fleet, protected bool) (shopper.Books, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()

	// A new item each time, so that no response kept from an earlier run fits.
	item := "phone-" + rand.Text()
	args := []string{"--stock", fmt.Sprint(item, "=", s.stock), "--work", s.work.String()}
	if !protected {
		args = append(args, "--strategy=none", "--dedupe=false")
	}
	defer shops.stop()
	urls, err := shops.start(ctx, 3, args)
	if err != nil {
		return shopper.Books{}, 0, err
	}
	began := time.Now()
	if _, err := shopper.Crowd(ctx, urls, s.purchases(item)); err != nil {
		return shopper.Books{}, 0, err
	}
	took := time.Since(began)
	books, err := shopper.ReadBooks(ctx, urls[0], item)
	return books, took, err
}
