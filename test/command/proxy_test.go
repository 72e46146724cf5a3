//go:build unix

package command_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

func TestProxyRefusesBadFlags(t *testing.T) {
	t.Parallel()
	h, u := newHost(t, "memory://"), newUpstream(t, takeOrder)
	for flags, want := range map[string]string{
		"--listen=":            "--listen",
		"--listen=8080":        "--listen",
		"--upstream=":          "--upstream",
		"--upstream=localhost": "--upstream",
		"--upstream=http://ann:hunter2@" + u.Listener.Addr().String(): "--upstream",
		"--metrics=" + u.Listener.Addr().String():                     "--metrics",
		"--caller=":                         "--caller",
		"--caller=header:":                  "--caller",
		"--caller=header:a,b":               "--caller",
		"--dedupe=orders":                   "--dedupe",
		"--dedupe=/orders/*":                "--dedupe",
		"--dedupe=/orders/{id}":             "--dedupe",
		"--dedupe=/orders/:id":              "--dedupe",
		"--dedupe=/orders,/pay":             "--dedupe",
		"--upstream=http://127.0.0.1:99999": "--upstream",
		"--dedupe=/ --require-key":          "--require-key",
		"--upstream-timeout=0":              "--upstream-timeout",
		"--key-header=a:b":                  "KeyHeader",
		"--ignore-field=meta.at":            "JSON pointer",
		"--allow-origin=shop.test":          "--allow-origin",
		"--max-in-flight=0":                 "MaxInFlight",
		"--store-only=2xx,ok":               "--store-only",
		"--store-only=402":                  "add 2xx",
		"--store-only=":                     "add 2xx",
		"--store-only=2xx --store-errors":   "--store-errors",
		"--keep=0":                          "Keep",
		"--max-response=99999999":           "MaxResponse",
		"--ttl=1ms":                         "TTL",
		"--responses=nothing://":            "unknown scheme",
	} {
		got := h.run(exitUsage, proxyArgs(testserver.Addr(t), u.URL, strings.Fields(flags)...)...).stderr.String()
		if !strings.Contains(got, want) || strings.Count(got, "\n") != 1 || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %q", flags, got)
		}
	}
}

func TestProxyDedupesOnlyUnderItsPaths(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, takeOrder)
	p := newHost(t, "memory://").proxy(u.URL, "--dedupe", "/orders/", "--dedupe", "/p%61y", "--dedupe-for", "1h")
	for path, replayed := range map[string]string{
		"/orders": "true", "/orders/7?x=1": "true", "//orders": "true", "/%6frders": "true", "/pay": "true",
		"/orders-old": "", "/search": "", "/orders/../search": "",
	} {
		p.send(p.request(path, "", `{"a":1,"b":2}`)).wantFresh(t, 201, "order")
		p.send(p.request(path, "", `{"b":2, "a":1}`)).want(t, 201, "order", replayed)
	}
}

func TestProxyFlagsReachTheGuard(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(500) })
	p := newHost(t, "memory://").proxy(u.URL, "--caller", " Cookie: sid", "--methods", "put", "--require-key", "--store-errors", "--max-body", "2")
	put := func(cookie, key, body string) proxyReply {
		r := p.request("/", key, body)
		r.Method = "PUT"
		r.Header.Set("Cookie", cookie)
		return p.send(r)
	}
	put("other=1", "k", "{}").wantFresh(t, 400, "caller")
	put("sid=1", "", "{}").wantFresh(t, 400, "needs")
	put("sid=1", "k", "{ }").wantFresh(t, 413, "2 bytes")
	put("sid=1", "k", "{}").wantFresh(t, 500, "")
	put("sid=1", "k", "{}").wantReplay(t, 500, "")
	p.send(p.request("/", "", "{ }")).wantFresh(t, 500, "")
}

func TestProxyScopesShareNothing(t *testing.T) {
	t.Parallel()
	u, h := newUpstream(t, takeOrder), newHost(t, "memory://")
	responses := "--responses=sqlite://" + h.dir + "/responses.db"
	h.proxy(u.URL, responses, "--scope", "shop").order().wantFresh(t, 201, "order 1")
	h.proxy(u.URL, responses, "--scope", "bank").order().wantFresh(t, 201, "order 2")
	h.proxy(u.URL, responses, "--scope", "shop").order().wantReplay(t, 201, "order 1")
}

func TestProxyPassesRequestsOnButOwnsTheKeyHeader(t *testing.T) {
	t.Parallel()
	seen := make(chan *http.Request, 1)
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		seen <- r
		w.Header()["Content-Type"] = nil
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	p := newHost(t, "memory://").proxy(u.URL+"/base", "--dedupe", "/orders")
	for _, c := range []struct {
		path, key string
		keyLength int
	}{{"/orders/a%2Fb?x=1;y", "k", 64}, {"/orders", "", 0}, {"/search", "", 0}} {
		r := p.request(c.path, c.key, `<html> { "b":1, "a":2 }`)
		r.Host = "shop.test"
		for name, value := range map[string]string{
			"Baton-Request-Key": "mine", "Baton_Request_Key": "mine", "X-Forwarded-For": "front", "X-Forwarded-Proto": "https",
			"Connection": "Upgrade, Baton-Request-Key", "Upgrade": "h2c",
		} {
			r.Header.Set(name, value)
		}
		reply := p.send(r)
		reply.wantFresh(t, 200, `<html> { "b":1, "a":2 }`)
		in := <-seen
		got := fmt.Sprint(in.Host, in.RequestURI, in.Header["X-Forwarded-For"], in.Header["X-Forwarded-Proto"], in.Header["Upgrade"], reply.header["Content-Type"])
		if want := "shop.test/base" + c.path + "[front, 127.0.0.1] [https] [] []"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if len(in.Header.Get("Baton-Request-Key")) != c.keyLength || strings.Contains(fmt.Sprint(in.Header), "mine") {
			t.Errorf("%s: the upstream got %v", c.path, in.Header)
		}
	}
}

func TestProxyPassesStreams(t *testing.T) {
	t.Parallel()
	received := make(chan struct{}, 1)
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.WriteString(w, "one ")
		w.(http.Flusher).Flush()
		select {
		case <-received:
		case <-r.Context().Done():
		}
		_, _ = io.WriteString(w, "two")
	})
	p := newHost(t, "memory://").proxy(u.URL)
	for _, key := range []string{"", "k"} {
		res, err := p.client.Do(p.request("/", key, ""))
		if err != nil {
			t.Fatal(err)
		}
		start := make([]byte, 4)
		_, _ = io.ReadFull(res.Body, start)
		received <- struct{}{}
		if rest, err := io.ReadAll(res.Body); string(start)+string(rest) != "one two" || err != nil {
			t.Errorf("got %q, %q, %v", start, rest, err)
		}
		_ = res.Body.Close()
	}
	p.send(p.request("/", "k", "")).wantReplay(t, 200, "one two")
}

func TestProxyTimeoutsSpareWebSocketsButNotStalledClients(t *testing.T) {
	t.Parallel()
	hungUp := make(chan struct{})
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		if r.URL.Path == "/endless" {
			defer close(hungUp)
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<20))
			}
			return
		}
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, rw)
	})
	p := newHost(t, "memory://").proxy(u.URL, "--client-timeout", "3", "--upstream-timeout", "3")
	dial := func(text string) *bufio.ReadWriter {
		conn, err := net.Dial("tcp", p.addr)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = io.WriteString(conn, text)
		return bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	}
	socket := dial("GET /chat HTTP/1.1\r\nHost: shop.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	if res, err := http.ReadResponse(socket.Reader, nil); err != nil || res.StatusCode != 101 {
		t.Fatalf("got %v, %v", res, err)
	}

	const post = "POST / HTTP/1.1\r\nHost: shop.test\r\nX-User: ann\r\nContent-Length: 9\r\n"
	dial("GET /endless HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	for stalled, want := range map[io.Reader]string{
		dial(post): "",
		dial(post + "Idempotency-Key: k\r\n\r\n{"):  "did not arrive in full",
		dial(post + "Idempotency-Key: \"\r\n\r\n{"): "closing quote",
	} {
		if got, _ := io.ReadAll(stalled); !strings.Contains(string(got), want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	<-hungUp

	// The socket is older than the clients that were dropped.
	_, _ = socket.WriteString("ping\n")
	_ = socket.Flush()
	if echo, err := socket.ReadString('\n'); echo != "ping\n" {
		t.Errorf("got %q, %v", echo, err)
	}
}

func TestProxyDeliversATooLargeResponseOnce(t *testing.T) {
	t.Parallel()
	big := strings.Repeat("0123456", 1<<16)
	u := newUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Length", strconv.Itoa(len(big)))
		_, _ = io.WriteString(w, big)
	})
	p := newHost(t, "memory://").proxy(u.URL, "--max-response", "1000")
	p.order().wantFresh(t, 200, big)
	p.order().wantReplay(t, 410, "too large")
	u.wantRuns(t, 1)
}

func TestProxyGetsAllOfAnAnswerFromAnUpstreamThatIgnoresTheBody(t *testing.T) {
	t.Parallel()
	big := strings.Repeat("0123456", 1<<16)
	u := newUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) { _, _ = io.WriteString(w, big) })
	p := newHost(t, "memory://").proxy(u.URL, "--max-response", "1000")
	for i := range 100 { // a body that is sent late is only sometimes too late
		p.send(p.request("/export", strconv.Itoa(i), "{}")).wantFresh(t, 200, big)
	}
}

func TestProxyWhenTheUpstreamDoesNotAnswer(t *testing.T) {
	t.Parallel()
	breakOff := func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ord")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	for name, c := range map[string]struct {
		fail         http.HandlerFunc
		first, retry int // 0: the connection breaks
	}{
		"crashes":    {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 502, 502},
		"hangs":      {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 504, 504},
		"breaks off": {breakOff, 0, 502},
	} {
		for _, forward := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " retry-unanswered=", forward), func(t *testing.T) {
				t.Parallel()
				keys := make(chan string, 9)
				u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
					if keys <- r.Header.Get("Baton-Request-Key"); run == 3 {
						c.fail(w, r)
						return
					}
					takeOrder(w, r, run)
				})
				p := newHost(t, "memory://").proxy(u.URL, "--upstream-timeout", "3", fmt.Sprint("--retry-unanswered=", forward))
				// With a warm connection and no body, net/http would resend it.
				p.send(p.request("/", "", "")).wantFresh(t, 201, "order 1")
				p.send(p.request("/", "other", "")).wantFresh(t, 201, "order 2")
				p.client.CloseIdleConnections() // nor may the test's own client
				if first := p.send(p.request("/", "k", "")); c.first != 0 {
					first.wantFresh(t, c.first, "may have processed")
				} else if first.err == nil {
					t.Errorf("half an answer passed for a whole one: %v", first)
				}
				u.wantRuns(t, 3)

				retry := p.send(p.request("/", "k", ""))
				if !forward {
					retry.wantReplay(t, c.retry, "may have processed")
					u.wantRuns(t, 3)
					return
				}
				retry.wantFresh(t, 201, "order 4")
				if _, other, first, second := <-keys, <-keys, <-keys, <-keys; first != second || first == other {
					t.Errorf("the keys are %s, %s and %s", other, first, second)
				}
			})
		}
	}
}

func TestProxyStoresNothingWhenTheUpstreamIsDown(t *testing.T) {
	t.Parallel()
	addr := testserver.Addr(t)
	p := newHost(t, "memory://").proxy("http://"+addr, "--store-errors")
	p.order().wantFresh(t, 502, "was not processed")
	l, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.NotFoundHandler()}
	go func() { _ = server.Serve(l) }()
	defer func() { _ = server.Close() }()
	p.order().wantFresh(t, 404, "")
}

func TestProxyDrains(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		drain  string
		end    func(p *proxyInstance, resume func())
		status int
	}{
		"in time":       {"1h", func(_ *proxyInstance, resume func()) { resume() }, 201},
		"too slowly":    {"0.1", func(*proxyInstance, func()) {}, 502},
		"second signal": {"1h", func(p *proxyInstance, _ func()) { p.signal(syscall.SIGINT) }, 502},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u, resume := newSlowUpstream(t)
			h := newHost(t, "sqlite://"+t.TempDir()+"/locks.db")
			p := h.proxy(u.URL, "--drain", c.drain, "--drain-delay", "0")
			first := p.orderLater()
			u.awaitRun(t)
			p.signal(syscall.SIGTERM)
			testserver.Eventually(t, "new requests are refused", func() bool { return p.order().err != nil })
			c.end(p, resume)
			(<-first).wantFresh(t, c.status, "")
			p.expect(0)
			h.proxy(u.URL).order().wantReplay(t, c.status, "")
			u.wantRuns(t, 1)
		})
	}
}

func TestProxyMetricsAndHealth(t *testing.T) {
	t.Parallel()
	network := link.New(t, redisserver.Start(t))
	u, resume := newSlowUpstream(t)
	addr := testserver.Addr(t)
	p := newHost(t, network.URL()).proxy(u.URL, "--metrics", addr, "--wait", "1h", "--ttl", "1m")
	get := func(addr, path string) proxyReply {
		r, _ := http.NewRequest("GET", "http://"+addr+path, nil)
		return p.send(r)
	}
	await := func(path, text string) {
		t.Helper()
		testserver.Eventually(t, path+" has "+text, func() bool { return strings.Contains(get(addr, path).body, text) })
	}
	network.Refuse()
	get(addr, "/healthz").wantFresh(t, 503, "store unavailable")
	p.order().wantFresh(t, 503, "not processed")
	network.Heal()
	await("/healthz", "ok")

	first := p.orderLater()
	u.awaitRun(t)
	second := p.orderLater()
	get(p.addr, "/metrics").wantFresh(t, 201, "order 2")
	await("/metrics", `baton_holds{baton_mode="exclusive"} 1`)
	await("/metrics", `baton_waiters{baton_mode="exclusive"} 1`)
	await("/metrics", `baton_proxy_requests_total{code="503",method="post"} 1`)
	p.signal(syscall.SIGTERM)
	await("/healthz", "draining")
	resume()
	(<-first).wantFresh(t, 201, "order 1")
	(<-second).wantReplay(t, 201, "order 1")
	p.expect(0)
}

func TestProxyCountsReplays(t *testing.T) {
	t.Parallel()
	addr := testserver.Addr(t)
	p := newHost(t, "memory://").proxy(newUpstream(t, takeOrder).URL, "--metrics", addr)
	for range 3 {
		p.order()
	}
	r, _ := http.NewRequest("GET", "http://"+addr+"/metrics", nil)
	metrics := p.send(r)
	metrics.wantFresh(t, 200, "baton_replays_total 2\n")
	metrics.wantFresh(t, 200, `baton_hold_duration_seconds_count{baton_mode="exclusive",baton_outcome="released"} 1`)
}
