package idempotent_test

import (
	"context"
	"crypto/md5"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/store/redisstore"
)

// A countedConn counts what a client sends: go-redis writes a command, or a
// whole pipeline, at once and then waits for the reply.
type countedConn struct {
	net.Conn
	writes *atomic.Int32
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestRoundTripsOnRedis(t *testing.T) {
	var writes atomic.Int32
	client := redis.NewClient(&redis.Options{
		Addr: redisserver.Start(t).Addrs[0],
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return countedConn{conn, &writes}, nil
		},
	})
	t.Cleanup(func() { _ = client.Close() })
	s := newShopOn(t, redisstore.New(client, redisstore.RestartGrace(0)))

	// The least of several, since connecting, loading scripts and the client's
	// upkeep are no part of a request's cost. Nor is making one of the store's 32
	// hashes, so there are more keys than that.
	var first, replay int32 = 1000, 1000
	for run := 1; run <= 40; run++ {
		writes.Store(0)
		send(s, order(fmt.Sprint(run), "{}")).wantFresh(t, run)
		first = min(first, writes.Swap(0))
		send(s, order(fmt.Sprint(run), "{}")).wantReplay(t, run)
		replay = min(replay, writes.Load())
	}
	if first != 2 || replay != 1 {
		t.Errorf("a first request took %d round trips and a replay %d, want 2 and 1", first, replay)
	}
}

func TestFullRedisTurnsNewRequestsAwayAndRunsNoKeyTwice(t *testing.T) {
	server := redisserver.Start(t, "--maxmemory", "8mb", "--maxmemory-policy", "noeviction")
	body, runs := strings.Repeat("x", 900<<10), map[string]int{}
	instance := func() *shop {
		d, err := driver.Open(t.Context(), server.URL())
		if err != nil {
			t.Fatal(err)
		}
		s := newShopOn(t, d)
		s.handle = func(w http.ResponseWriter, r *http.Request, _ int) {
			runs[r.Header.Get("Idempotency-Key")]++
			_, _ = io.WriteString(w, body)
		}
		return s
	}
	a, b := instance(), instance()
	accepted := 0
	for ; send(a, order(fmt.Sprint(accepted), "{}")).Code == 200; accepted++ {
		send(b, order(fmt.Sprint(accepted), "{}")).want(t, 200, body, "true")
		if t.Failed() || accepted == 20 {
			t.Fatalf("request %d was accepted, and the runs are %v", accepted, runs)
		}
	}
	send(b, order("0", "{}")).want(t, 200, body, "true")
	if len(runs) != accepted {
		t.Errorf("%d requests were accepted, and the runs are %v", accepted, runs)
	}

	if err := redisserver.Client(t, server.Nodes[0]).ConfigSet(t.Context(), "maxmemory", "64mb").Err(); err != nil {
		t.Fatal(err)
	}
	send(a, order("new", "{}")).want(t, 200, body, "")
}

func TestBorrowedClientWithACacheRunsEachKeyOnce(t *testing.T) {
	const keys = 200
	addr := redisserver.Start(t).Addrs[0]
	var shops [2]*shop
	for i := range shops {
		client := redis.NewClient(&redis.Options{Addr: addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}})
		t.Cleanup(func() { _ = client.Close() })
		shops[i] = newShopOn(t, redisstore.New(client, redisstore.RestartGrace(0)), idempotent.Wait(time.Minute))
	}
	for key := range keys {
		other := sendLater(shops[0], order(fmt.Sprint(key), "{}"))
		send(shops[1], order(fmt.Sprint(key), "{}"))
		<-other
	}
	if runs := shops[0].runs.Load() + shops[1].runs.Load(); runs != keys {
		t.Errorf("%d keys ran %d times", keys, runs)
	}
}

func TestSharesALockWithASpringService(t *testing.T) {
	const body, key = `{"item":"phone","quantity":1}`, "152590C488A18513B9906347AF6731F7"
	server := redisserver.Start(t)
	spring := redisserver.Client(t, server.Nodes[0])
	setIfAbsent := func() bool {
		set, err := spring.SetNX(t.Context(), key, "1", 5*time.Minute).Result()
		if err != nil {
			t.Fatal(err)
		}
		return set
	}
	d, err := driver.Open(t.Context(), server.URL()+"&layout=plain")
	if err != nil {
		t.Fatal(err)
	}
	s := newShopOn(t, d, idempotent.AlsoLock(func(_ *http.Request, body []byte) string {
		return fmt.Sprintf("%X", md5.Sum(body))
	}))

	if !setIfAbsent() {
		t.Fatal("the key is taken at the start")
	}
	send(s, order("", body)).wantProblem(t, 409, "still being processed")
	if value := spring.GetDel(t.Context(), key).Val(); value != "1" {
		t.Errorf("the other service's key holds %q", value)
	}

	entered, resume := s.stall(sell)
	first := sendLater(s, order("", body))
	<-entered
	if setIfAbsent() {
		t.Error("the other service got the lock during the run")
	}
	resume()
	(<-first).wantFresh(t, 1)
	if !setIfAbsent() {
		t.Error("the lock is still taken after the run")
	}
	send(s, order("", body)).wantReplay(t, 1)
}
