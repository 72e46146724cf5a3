//go:build unix

package clients

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// The warehouse records whatever it is told, so only the lock keeps the stock from going below zero.
func TestFourLanguagesSellOneStock(t *testing.T) {
	const stock = 100
	java, node, python := javaClient.install(t), nodeClient.install(t), pythonClient.install(t)
	locktest.Must(t, shell(workDir, `go build -C "$ROOT" -buildvcs=false -ldflags '-s -w' -o "$PWD/shop" ./examples/shop`))
	locktest.Must(t, shell(node, `cp "$ROOT/examples/node/seller.mjs" .`))
	store, examples := redisserver.Start(t).URL(), filepath.Join(testserver.Root(), "examples")
	t.Setenv("BATON_STORE", store)

	shop := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t)}
	shop.Args = []string{filepath.Join(workDir, "shop"), "--warehouse", "--listen", shop.Addr, "--store", store,
		"--db", "sqlite://" + shop.Dir + "/shop.db", "--stock", fmt.Sprint("phone=", stock), "--work", "2ms"}
	warehouse := "http://" + shop.Addr
	service := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t)}
	service.Args = []string{"java", "-XX:TieredStopAtLevel=1", "-cp", filepath.Join(java, "baton.jar"),
		filepath.Join(examples, "java", "OrderService.java"), warehouse, testserver.Port(service.Addr)}
	shop.Ready, service.Ready = listens("tcp", shop.Addr), listens("tcp", service.Addr)
	testserver.Start(t, shop, service)

	// The sale begins when all four stand in the queue.
	s := stage{T: t, locker: locktest.Open(t, store)}
	gate := locktest.Lock(t, s.locker, "stock/phone", baton.TTL(time.Hour))
	var sellers errgroup.Group
	for dir, args := range map[string][]string{
		node:   {"node", "seller.mjs", warehouse},
		python: {"venv/bin/python", "-B", filepath.Join(examples, "python", "seller.py"), warehouse},
	} {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir = dir
		sellers.Go(func() error {
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w\n%s", args[0], err, out)
			}
			return nil
		})
	}
	s.awaitClaims("stock/phone", 3)
	sellers.Go(func() error { return buyAll(service.Addr, "java", "item=phone&quantity=1") })
	sellers.Go(func() error { return buyAll(shop.Addr, "go", `{"item": "phone", "quantity": 1}`) })
	s.awaitClaims("stock/phone", 5)
	locktest.Unlock(t, gate)
	locktest.Must(t, sellers.Wait())

	var left struct{ Units int }
	var orders []struct{ User string }
	for path, into := range map[string]any{"/stock/phone": &left, "/orders/phone": &orders} {
		_, text, err := send(http.MethodGet, warehouse+path, nil, "")
		locktest.Must(t, err)
		locktest.Must(t, json.Unmarshal([]byte(text), into))
	}
	sold := map[string]int{}
	for _, order := range orders {
		sold[order.User]++
	}
	if t.Log(sold); left.Units != 0 || len(orders) != stock || len(sold) != 4 {
		t.Errorf("%d units are left, and the sellers sold %v", left.Units, sold)
	}
}

// buyAll sends each order twice, until the stock is gone.
func buyAll(addr, user, order string) error {
	for key := 0; ; key++ {
		header := http.Header{"X-User": {user}, "Idempotency-Key": {fmt.Sprint(key)}}
		status, first, err := send(http.MethodPost, "http://"+addr+"/createOrder", header, order)
		if err != nil || status == http.StatusGone {
			return err
		}
		_, second, err := send(http.MethodPost, "http://"+addr+"/createOrder", header, order)
		if err != nil || status != http.StatusCreated || second != first {
			return fmt.Errorf("%s answered %d %q, and then %q: %w", user, status, first, second, err)
		}
	}
}

func send(method, url string, header http.Header, body string) (status int, text string, _ error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	maps.Copy(request.Header, header)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, string(answer), err
}
