package idempotent_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/internal/testing/redisserver"
)

// A pipeListener has one connection, in memory, so that synctest's clock runs.
type pipeListener chan net.Conn

func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
func (l pipeListener) Close() error   { return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// beginOrder sends the header of an order to a real server.
func beginOrder(t *testing.T, h http.Handler, length int) net.Conn {
	client, server := net.Pipe()
	l := make(pipeListener, 1)
	l <- server
	close(l)
	go func() { _ = http.Serve(l, h) }()
	t.Cleanup(func() {
		_ = client.Close()
		time.Sleep(time.Minute) // for its goroutines
	})
	_, _ = fmt.Fprintf(client, "POST /orders HTTP/1.1\r\nHost: shop.test\r\nX-User: bob\r\nContent-Length: %d\r\n\r\n", length)
	return client
}

func TestBodyHasATimeLimitAsAWhole(t *testing.T) {
	for name, c := range map[string]struct {
		part   int
		pause  time.Duration
		status int
		within time.Duration
	}{
		"a trickle":   {1, 29 * time.Second, 408, 31 * time.Second},
		"a slow link": {8 << 10, time.Second, 201, 130 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, began := newShop(t, idempotent.MaxInFlight(1)), time.Now()
			conn := beginOrder(t, s, 1<<20)
			go func() {
				for sent, err := 0, error(nil); sent < 1<<20 && err == nil; sent += c.part {
					time.Sleep(c.pause)
					_, err = conn.Write(make([]byte, c.part))
				}
			}()
			synctest.Wait()
			send(s, order("k", "{}")).wantProblem(t, 503, "Too many")
			res, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if body := readAll(t, res, err); res.StatusCode != c.status || time.Since(began) > c.within {
				t.Errorf("%s: got %d %s after %v", name, res.StatusCode, body, time.Since(began))
			}
			send(s, order("k", "{}")).wantFresh(t, int(s.runs.Load()))
		})
	}
}

func TestClientThatTakesNoResponseLosesItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, idempotent.MaxInFlight(1))
		s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) { _, _ = w.Write(make([]byte, 1<<16)) }
		beginOrder(t, s, 0)
		synctest.Wait()
		s.handle = sell
		send(s, order("k", "{}")).wantProblem(t, 503, "Too many")
		time.Sleep(3 * time.Minute)
		send(s, order("k", "{}")).wantFresh(t, 2)
	})
}

// A slowLink carries what all its connections send in one line, at a fixed rate.
type slowLink struct {
	rate int // bytes a second

	mu   sync.Mutex
	free time.Time
	sent int
}

func (l *slowLink) carry(n int) {
	l.mu.Lock()
	wait := max(time.Until(l.free), 0) + time.Duration(n)*time.Second/time.Duration(l.rate)
	l.free, l.sent = time.Now().Add(wait), l.sent+n
	l.mu.Unlock()
	time.Sleep(wait)
}

// to returns an address that leads to the server.
func (l *slowLink) to(t *testing.T, server string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go l.relay(client, server)
		}
	}()
	return listener.Addr().String()
}

func (l *slowLink) relay(client net.Conn, addr string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	go func() { _, _ = io.Copy(client, server) }()
	for buffer := make([]byte, 256<<10); err == nil; {
		var n int
		n, err = client.Read(buffer)
		l.carry(n)
		_, _ = server.Write(buffer[:n])
	}
}

// The responses take longer than a lease to cross the link.
func TestLargeResponsesOnASlowLinkCostNoHoldAndAreSentOnce(t *testing.T) {
	t.Parallel()
	const requests, size = 56, 256 << 10
	server, link := redisserver.Start(t), &slowLink{rate: 1 << 20}
	open := func(url string) *shop {
		d, err := driver.Open(t.Context(), url)
		if err != nil {
			t.Fatal(err)
		}
		return newShopOn(t, d)
	}
	s, body := open(server.URLFor([]string{link.to(t, server.Addrs[0])})), strings.Repeat("x", size)
	running, gate := make(chan struct{}), make(chan struct{})
	s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) {
		running <- struct{}{}
		<-gate
		_, _ = io.WriteString(w, body)
	}
	var replies []<-chan reply
	for key := range requests {
		replies = append(replies, sendLater(s, order(fmt.Sprint(key), "{}")))
		select {
		case <-running:
		case r := <-replies[key]:
			t.Fatalf("got %d %s", r.Code, r.Body)
		}
	}
	close(gate)
	for _, r := range replies {
		(<-r).want(t, 200, body, "")
	}
	other := open(server.URL())
	for key := range requests {
		send(other, order(fmt.Sprint(key), "{}")).want(t, 200, body, "true")
	}
	link.mu.Lock()
	defer link.mu.Unlock()
	if lost, sent := s.losses.Load(), link.sent/size; lost != 0 || sent != requests {
		t.Errorf("%d holds were lost, and %d responses were sent for %d requests", lost, sent, requests)
	}
}
