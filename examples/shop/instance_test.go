//go:build unix

package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/examples/internal/shopper"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// program is the shop as its users build it. Under the race detector, SQLite is
// too slow for a crowd.
var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "baton-shop-")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	program = filepath.Join(dir, "shop")
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, out)
	}
	m.Run()
}

// A site is what the instances of one shop share.
type site struct{ db, store *testserver.Store }

func localSite(t *testing.T) site { return site{sqliteserver.Start(t), sqliteserver.Start(t)} }

func redisSite(t *testing.T) site { return site{sqliteserver.Start(t), redisserver.Start(t)} }

// shortLease is for tests that wait for an instance's claims to lapse.
const shortLease = "--ttl=5s"

type instance struct {
	*testserver.Process
	url string
}

func (s site) command(t *testing.T, flags ...string) instance {
	addr := testserver.Addr(t)
	args := []string{program, "--listen", addr, "--db", s.db.URL(), "--store", s.store.URL(), "--ttl=1m"}
	return instance{&testserver.Process{Args: append(args, flags...), Addr: addr, Dir: testserver.Dir(t)}, "http://" + addr}
}

// start starts n instances at once, and returns them and their URLs.
func (s site) start(t *testing.T, n int, flags ...string) (instances []instance, urls []string) {
	var processes []*testserver.Process
	for range n {
		in := s.command(t, flags...)
		in.Ready = func() error {
			if !strings.Contains(in.log(), "listening on "+in.url) {
				return errors.New("not listening")
			}
			return nil
		}
		t.Cleanup(func() {
			if log := in.log(); strings.Contains(log, "panic") || t.Failed() {
				t.Errorf("log of %s:\n%s", in.url, log[max(0, len(log)-1000):])
			}
		})
		instances, urls, processes = append(instances, in), append(urls, in.url), append(processes, in.Process)
	}
	testserver.Start(t, processes...)
	return instances, urls
}

func (in instance) log() string {
	log, _ := os.ReadFile(filepath.Join(in.Dir, "output.log"))
	return string(log)
}

// awaitProcessing waits until n orders have passed their check of the stock.
func (in instance) awaitProcessing(t *testing.T, n int) {
	t.Helper()
	testserver.Eventually(t, "an order is being processed", func() bool { return strings.Count(in.log(), "processing") >= n })
}

// bounded ends the retries of shoppers whose shop never gives a final answer.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func buy(t *testing.T, p shopper.Purchase, url string, status int) shopper.Answer {
	t.Helper()
	answer, err := p.Insist(bounded(t), []string{url}, 0)
	must(t, err)
	if answer.Status != status {
		t.Fatalf("%+v got %+v, want status %d", p, answer, status)
	}
	return answer
}

func wantBooks(t *testing.T, url string, orders, units int) shopper.Books {
	t.Helper()
	books, err := shopper.ReadBooks(t.Context(), url, "phone")
	must(t, err)
	if len(books.Orders) != orders || books.Units != units {
		t.Fatalf("there are %d orders and %d units, want %d and %d", len(books.Orders), books.Units, orders, units)
	}
	return books
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
