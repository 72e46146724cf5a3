//go:build unix

package main

import (
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/examples/internal/shopper"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
)

var protecting = []string{"lock", "pessimistic", "optimistic"}

// Each database is also the store for the locks.
func TestShop(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *testserver.Store{
		"SQLite": sqliteserver.Start, "Postgres": pgserver.Start, "MySQL": mysqlserver.Start,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			run := func(name string, test func(*testing.T, site)) {
				t.Run(name, func(t *testing.T) {
					test(t, site{testserver.Database(t, server), testserver.Database(t, server)})
				})
			}
			run("BadOrdersNameTheField", badOrdersNameTheField)
			for _, strategy := range protecting {
				run("FlashSaleSurvivesAKill/"+strategy, func(t *testing.T, s site) { flashSale(t, s, strategy, true) })
				run("ARetryWithNoStoredResponseFindsItsOrder/"+strategy, func(t *testing.T, s site) { retryFindsItsOrder(t, s, strategy) })
			}
		})
	}
}

func TestFlashSaleSellsExactlyTheStock(t *testing.T) {
	t.Parallel()
	for _, strategy := range protecting {
		t.Run(strategy, func(t *testing.T) { flashSale(t, redisSite(t), strategy, false) })
	}
}

func TestAStoreThatKeepsNoResponsesLeavesThemToTheDatabase(t *testing.T) {
	t.Parallel()
	_, urls := site{sqliteserver.Start(t), etcdserver.Start(t)}.start(t, 2)
	click := shopper.Purchase{User: "ann", Item: "phone", Quantity: 1}
	buy(t, click, urls[0], http.StatusCreated)
	buy(t, click, urls[1], http.StatusCreated)
	wantBooks(t, urls[0], 1, 99)
}

func flashSale(t *testing.T, s site, strategy string, kill bool) {
	const stock, crowd = 20, 60
	flags := []string{"--strategy", strategy, "--stock=phone=20", shortLease}
	instances, urls := s.start(t, 3, append(flags, "--work=10ms")...)
	buyers := shopper.Buyers(crowd, "phone", 1)
	var answers []shopper.Answer
	if kill {
		// Half the stock goes first. Then an instance dies with an order in its
		// hands, and so with the lock or the row, and others lined up behind it.
		answers = send(t, urls, buyers[:stock/2])()
		doomed, _ := s.start(t, 1, append(flags, "--work=1h")...)
		instances[0].Kill()
		urls[0] = doomed[0].url
		stuck := send(t, urls, buyers[stock/2:stock/2+1])
		doomed[0].awaitProcessing(t, 1)
		rest := send(t, urls, buyers[stock/2+1:])
		awaitQueue(t, s, 10)
		doomed[0].Kill()
		answers = slices.Concat(answers, stuck(), rest())
	} else {
		answers = send(t, urls, buyers)()
	}

	orders := map[string]string{}
	for _, o := range wantBooks(t, urls[1], stock, 0).Orders {
		orders[o.User] = o.ID
	}
	if len(orders) != stock {
		t.Errorf("only %d buyers made the %d orders", len(orders), stock)
	}
	for i, answer := range answers {
		want := shopper.Answer{Status: http.StatusCreated, OrderID: orders[buyers[i].User]}
		if want.OrderID == "" {
			want = shopper.Answer{Status: http.StatusGone, Field: "quantity", Detail: "quantity is more than the 0 in stock"}
		}
		if answer != want {
			t.Errorf("%s was told %+v, but the books say %+v", buyers[i].User, answer, want)
		}
	}
}

// awaitQueue waits until the store has n claims: each running request has one.
func awaitQueue(t *testing.T, s site, n int) {
	t.Helper()
	testserver.Eventually(t, "requests pile up", func() bool { return s.store.Size(t) >= n })
}

// send starts a crowd, and returns a function that waits for its answers.
func send(t *testing.T, urls []string, purchases []shopper.Purchase) func() []shopper.Answer {
	var answers []shopper.Answer
	ctx, done := bounded(t), make(chan error, 1)
	go func() {
		var err error
		answers, err = shopper.Crowd(ctx, urls, purchases)
		done <- err
	}()
	return func() []shopper.Answer {
		t.Helper()
		must(t, <-done)
		return answers
	}
}

func TestAThousandCopiesMakeOneOrder(t *testing.T) {
	t.Parallel()
	instances, urls := localSite(t).start(t, 3, "--work=300ms")
	copies := slices.Repeat([]shopper.Purchase{{User: "ann", Key: "k", Item: "phone", Quantity: 1}}, 1000)
	answers := send(t, urls, copies)()
	want := shopper.Answer{Status: http.StatusCreated, OrderID: wantBooks(t, urls[0], 1, 99).Orders[0].ID}
	if got := slices.Compact(answers); len(got) != 1 || got[0] != want {
		t.Errorf("the answers are %+v, want only %+v", got, want)
	}
	if runs := strings.Count(instances[0].log()+instances[1].log()+instances[2].log(), "processing"); runs != 1 {
		t.Errorf("the order was processed %d times", runs)
	}
}

func TestADoubleClickIsOneOrderOnlyWithDedupe(t *testing.T) {
	t.Parallel()
	for flag, orders := range map[string]int{"--dedupe=true": 1, "--dedupe=false": 2} {
		_, urls := localSite(t).start(t, 2, flag)
		send(t, urls, slices.Repeat([]shopper.Purchase{{User: "ann", Item: "phone", Quantity: 1}}, 2))()
		wantBooks(t, urls[0], orders, 100-orders)
	}
}

func TestARetryAfterACrashRunsOnlyWithAKey(t *testing.T) {
	t.Parallel()
	s := redisSite(t)
	doomed, urls := s.start(t, 1, "--strategy=optimistic", "--work=1h", shortLease)
	_, other := s.start(t, 1, "--strategy=optimistic")
	answers := send(t, []string{urls[0], urls[0], other[0]}, []shopper.Purchase{
		{User: "ann", Key: "k", Item: "phone", Quantity: 1}, {User: "bob", Item: "phone", Quantity: 1},
	})
	doomed[0].awaitProcessing(t, 2)
	doomed[0].Kill()
	if got := answers(); got[0].Status != http.StatusCreated || got[1].Status != http.StatusUnprocessableEntity {
		t.Errorf("got %+v", got)
	}
	wantBooks(t, other[0], 1, 99)
}

// The stock is 3, and two buyers want 2. The first one's instance is paused after
// it has seen the 3, until the second has bought, which takes a lapsed lease.
func TestAPausedInstanceOversellsOnlyUnprotected(t *testing.T) {
	t.Parallel()
	for strategy, want := range map[string]struct{ status, orders, units int }{
		"lock": {http.StatusGone, 1, 1}, "optimistic": {http.StatusGone, 1, 1}, "none": {http.StatusCreated, 2, -1},
	} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			s := redisSite(t)
			flags := []string{"--strategy", strategy, "--stock=phone=3", shortLease}
			slow, slowURL := s.start(t, 1, append(flags, "--work=5s")...)
			_, other := s.start(t, 1, flags...)
			buyers := shopper.Buyers(2, "phone", 2)

			first := send(t, slowURL, buyers[:1])
			slow[0].awaitProcessing(t, 1)
			slow[0].Pause()
			buy(t, buyers[1], other[0], http.StatusCreated)
			slow[0].Resume()
			if answer := first()[0]; answer.Status != want.status {
				t.Errorf("the first buyer got %+v, want status %d", answer, want.status)
			}
			wantBooks(t, other[0], want.orders, want.units)
		})
	}
}

func TestAnUnprotectedFlashSaleOversells(t *testing.T) {
	t.Parallel()
	instances, urls := localSite(t).start(t, 3, "--strategy=none", "--stock=phone=10", "--work=5s")
	answers := send(t, urls, shopper.Buyers(30, "phone", 1))
	for _, in := range instances { // none may sell before all have looked
		in.awaitProcessing(t, 10)
	}
	answers()
	wantBooks(t, urls[0], 30, -20)
}

// An instance that dies between its commit and the storing of the response leaves
// an order and no response. So does one whose responses are in another store.
func retryFindsItsOrder(t *testing.T, s site, strategy string) {
	flags := []string{"--strategy", strategy, "--stock=phone=2"}
	p := shopper.Purchase{User: "ann", Key: "k", Item: "phone", Quantity: 2}
	_, first := s.start(t, 1, flags...)
	placed := buy(t, p, first[0], http.StatusCreated)

	_, second := s.start(t, 1, append(flags, "--store=memory://")...)
	if again := buy(t, p, second[0], http.StatusCreated); again != placed {
		t.Errorf("the retry got %+v, want %+v", again, placed)
	}
	_, third := s.start(t, 1, append(flags, "--store=memory://")...)
	p.Quantity = 1
	buy(t, p, third[0], http.StatusUnprocessableEntity)
	wantBooks(t, third[0], 1, 0)

	const duplicate = `INSERT INTO orders SELECT 'other', buyer, item, quantity, request_key FROM orders`
	if _, err := testserver.DB(t, s.db).Exec(duplicate); err == nil || !strings.Contains(err.Error(), "request_key") {
		t.Errorf("a second order with the same key got error %v, want the unique column's", err)
	}
}

func badOrdersNameTheField(t *testing.T, s site) {
	_, urls := s.start(t, 1)
	for _, c := range []struct {
		user, body string
		status     int
		field      string
	}{
		{"ann", `{"item":"phone","quantity":0}`, 400, "quantity"},
		{"ann", `{"item":"phone","quantity":-1}`, 400, "quantity"},
		{"ann", `{"item":"phone","quantity":1.5}`, 400, "quantity"},
		{"ann", `{"item":"phone","quantity":"1"}`, 400, "quantity"},
		{"ann", `{"item":"phone","quantity":null}`, 400, "quantity"},
		{"ann", `{"item":"phone","quantity":18446744073709551617}`, 400, "quantity"},
		{"ann", `{"item":"phone"}`, 400, "quantity"},
		{"ann", `{"item":"phone","quantity":101}`, 410, "quantity"},
		{"ann", `{"quantity":1}`, 400, "item"},
		{"ann", `{"item":7,"quantity":1}`, 400, "item"},
		{"ann", `{"item":"tablet","quantity":1}`, 404, "item"},
		{"ann", `{"item":"Phone","quantity":1}`, 404, "item"},
		{"ann", `{"item":"phone ","quantity":1}`, 404, "item"},
		{"ann", `{"item":"phone\u0000","quantity":1}`, 404, "item"},
		{"ann", `{"item":"' OR ''='","quantity":1}`, 404, "item"},
		{"ann", ``, 400, "body"},
		{"ann", `[]`, 400, "body"},
		{"ann", `{"item":"phone","quantity":1} and more`, 400, "body"},
		{"ann", strings.Repeat("[", maxBody+1), 413, "body"},
		{"", `{"item":"phone","quantity":1}`, 400, "X-User"},
		{"\xff", `{"item":"phone","quantity":1}`, 400, "X-User"},
	} {
		got, err := shopper.Purchase{User: c.user}.SendBody(t.Context(), urls[0], c.body)
		must(t, err)
		if got.Status != c.status || got.Field != c.field || !strings.HasPrefix(got.Detail, c.field) {
			t.Errorf("%.60s got %+v, want %d for %s", c.body, got, c.status, c.field)
		}
	}
	wantBooks(t, urls[0], 0, 100)
}

func TestBadFlagsAreExplained(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{
		"--strategy=hope":                   "--strategy",
		"--work=-1s":                        "--work",
		"--stock=phone=-1":                  "--stock",
		"--db=shop.db":                      "--db",
		"--db=mysql://ann:hunter2%@/shop":   "--db",
		"--store=nosuch://ann:hunter2@host": "unknown scheme",
		"--queue=redis://ann:hunter2%@host": "--queue",
		"--grpc=9090":                       "--grpc",
		"extra":                             "only flags",
	} {
		in := localSite(t).command(t, flag)
		out, err := in.Command(t, in.Args...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "hunter2") {
			t.Errorf("%s: got %v and %q, want a failure that says %q and no password", flag, err, out, want)
		}
	}
}

func TestSIGTERMLetsAnOrderFinish(t *testing.T) {
	t.Parallel()
	instances, urls := localSite(t).start(t, 1, "--work=2s")
	answers := send(t, urls, shopper.Buyers(1, "phone", 1))
	instances[0].awaitProcessing(t, 1)
	instances[0].Signal(syscall.SIGTERM)
	if answer := answers()[0]; answer.Status != http.StatusCreated {
		t.Errorf("the buyer got %+v", answer)
	}
}

// People copy the shop into modules of their own.
func TestUsesOnlyPublicPackages(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", "{{.Imports}}", ".").Output()
	must(t, err)
	if strings.Contains(string(out), "/internal/") {
		t.Errorf("the shop imports %s", out)
	}
}
