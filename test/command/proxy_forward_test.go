//go:build unix

package command_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/testserver"
)

func TestProxyNeverResendsAnUnguardedWrite(t *testing.T) {
	t.Parallel()
	for _, header := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
			if r.Method == "DELETE" {
				panic(http.ErrAbortHandler)
			}
			takeOrder(w, r, run)
		})
		p := newHost(t, "memory://").proxy(u.URL)
		p.send(p.request("/warm", "", "")).wantFresh(t, 201, "order 1")
		r := p.request("/orders/7", "", "")
		r.Method = "DELETE"
		r.Header.Set(header, "k")
		p.send(r).wantFresh(t, 502, "may have processed")
		u.wantRuns(t, 2)
	}
}

func TestProxyContinuesOnceAndGuessesNoType(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header()["Content-Type"] = nil
		_, _ = w.Write(body)
	})
	p := newHost(t, "memory://").proxy(u.URL)
	for _, key := range []string{"Idempotency-Key: k\r\n", "Idempotency-Key: k\r\n", ""} {
		conn, err := net.Dial("tcp", p.addr)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: shop.test\r\nX-User: ann\r\nConnection: close\r\n"+
			"Expect: 100-continue\r\nContent-Length: 6\r\n%s\r\n<html>", key)
		all, _ := io.ReadAll(conn)
		_ = conn.Close()
		if got := string(all); strings.Count(got, "100 Continue") != 1 || strings.Contains(got, "Content-Type") || !strings.Contains(got, "<html>") {
			t.Errorf("%q: got %q", key, got)
		}
	}
}

func TestProxyRefusesGuardedRequestsPastItsLimit(t *testing.T) {
	t.Parallel()
	for flags, limit := range map[string]int{"": 256, "--max-in-flight 2": 2} {
		gate := make(chan struct{})
		u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
			if run <= limit {
				select {
				case <-gate:
				case <-t.Context().Done():
				}
			}
			takeOrder(w, r, run)
		})
		p := newHost(t, "memory://").proxy(u.URL, strings.Fields("--dedupe /orders --ttl 1m "+flags)...)
		replies := make(chan proxyReply, limit)
		for i := range limit { // the limit is shared by paths with and without --dedupe
			go func() { replies <- p.send(p.request([]string{"/orders", "/pay"}[i%2], fmt.Sprint(i), "{}")) }()
		}
		testserver.Eventually(t, "the upstream has the requests", func() bool { return int(u.runs.Load()) == limit })

		// The refusal does not wait for the body.
		conn, err := net.Dial("tcp", p.addr)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, "POST /pay HTTP/1.1\r\nHost: shop.test\r\nX-User: ann\r\nIdempotency-Key: k\r\nContent-Length: 1048576\r\n\r\n")
		if got, _ := io.ReadAll(conn); !strings.HasPrefix(string(got), "HTTP/1.1 503") || !strings.Contains(string(got), "Retry-After") {
			t.Errorf("got %q", got)
		}
		_ = conn.Close()
		p.order().wantFresh(t, 503, "Too many")
		p.send(p.request("/search", "", "{}")).wantFresh(t, 201, "order")

		close(gate)
		for range limit {
			(<-replies).wantFresh(t, 201, "order")
		}
		p.order().wantFresh(t, 201, "order")
	}
}

func TestProxyDropsABodyThatTrickles(t *testing.T) {
	t.Parallel()
	p := newHost(t, "memory://").proxy(newUpstream(t, takeOrder).URL, "--client-timeout", "2", "--max-in-flight", "1")
	conn, err := net.Dial("tcp", p.addr)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: shop.test\r\nX-User: ann\r\nIdempotency-Key: k\r\nContent-Length: 100\r\n\r\n")
	go func() {
		for err := error(nil); err == nil; time.Sleep(200 * time.Millisecond) {
			_, err = io.WriteString(conn, "x")
		}
	}()
	if got, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(got, "408") {
		t.Errorf("got %q", got)
	}
	p.order().wantFresh(t, 201, "order 1")
}
