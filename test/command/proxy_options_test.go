//go:build unix

package command_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/released"
)

func TestProxyKeyHeaderIgnoredFieldsAndCookies(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
		w.Header().Set("Set-Cookie", fmt.Sprint("sid=", run))
		takeOrder(w, r, run)
	})
	p := newHost(t, "memory://").proxy(u.URL, "--key-header", "x-delivery", "--ignore-field", "/sent,at", "--ignore-field", "/try", "--replay-cookies")
	deliver := func(body string) proxyReply {
		r := p.request("/login", "", body)
		r.Header.Set("X-Delivery", "7")
		return p.send(r)
	}
	deliver(`{"user":"ann","sent,at":1,"try":1}`).wantFresh(t, 201, "order 1")
	again := deliver(`{"user":"ann","sent,at":2,"try":2}`)
	if again.wantReplay(t, 201, "order 1"); again.header.Get("Set-Cookie") != "sid=1" {
		t.Errorf("the replay has %v", again.header)
	}
	deliver(`{"user":"bob","sent,at":1,"try":1}`).wantFresh(t, 422, "x-delivery")
}

// newEchoingUpstream answers with the status in the request's path.
func newEchoingUpstream(t *testing.T) *upstream {
	return newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		http.Error(w, fmt.Sprint("run ", run), status)
	})
}

func TestProxyStoresOnlyTheStatusesThatItIsTold(t *testing.T) {
	t.Parallel()
	u := newEchoingUpstream(t)
	for list, replayed := range map[string]map[int]string{
		"2XX, 402":        {201: "true", 402: "true", 400: "", 500: ""},
		"2xx,4xx,403,5xx": {400: "true", 403: "true", 500: "true", 401: "", 429: ""},
	} {
		p := newHost(t, "memory://").proxy(u.URL, "--store-only", list)
		for status, want := range replayed {
			p.send(p.request(fmt.Sprint("/", status), "k", "{}")).wantFresh(t, status, "run")
			p.send(p.request(fmt.Sprint("/", status), "k", "{}")).want(t, status, "run", want)
		}
	}
}

func TestProxyTakesAGatewaysTimeoutForAnInterruption(t *testing.T) {
	t.Parallel()
	u, h := newEchoingUpstream(t), newHost(t, "sqlite://"+t.TempDir()+"/locks.db")
	p, retrying := h.proxy(u.URL), h.proxy(u.URL, "--retry-unanswered")
	p.send(p.request("/504", "k", "{}")).wantFresh(t, 504, "run 1")
	p.send(p.request("/504", "k", "{}")).wantFresh(t, 502, "may have processed")
	retrying.send(retrying.request("/504", "k", "{}")).wantFresh(t, 504, "run 2")
	p.send(p.request("/503", "k", "{}")).wantFresh(t, 503, "run 3")
	p.send(p.request("/503", "k", "{}")).wantFresh(t, 503, "run 4")
}

func TestProxyDoesNotForwardARetryWithARefreshedToken(t *testing.T) {
	t.Parallel()
	u, h := newUpstream(t, takeOrder), newHost(t, "sqlite://"+t.TempDir()+"/locks.db")
	for run, scope := range [][]string{nil, {"--scope", "shop"}, {"--scope", "bank"}} {
		p := h.proxy(u.URL, append(scope, "--caller", "header:Authorization")...)
		order := func(token string) proxyReply {
			r := p.request("/orders", "8e03978e-40d5-43e8-bc93-6894a57f9324", "{}")
			r.Header.Set("Authorization", "Bearer "+token)
			return p.send(r)
		}
		order("old").wantFresh(t, 201, fmt.Sprint("order ", run+1))
		order("fresh").wantFresh(t, 422, "other credentials")
	}
	u.wantRuns(t, 3)
}

func TestProxyLetsAnAllowedOriginReadItsOwnAnswers(t *testing.T) {
	t.Parallel()
	const page = "https://shop.test"
	entered, resume := make(chan struct{}), make(chan struct{})
	u := newUpstream(t, func(http.ResponseWriter, *http.Request, int) {
		close(entered)
		<-resume
		panic(http.ErrAbortHandler)
	})
	p := newHost(t, "memory://").proxy(u.URL, "--allow-origin", "https://other.test, HTTPS://Shop.test/")
	click := func() string {
		r := p.request("/orders", "k", "{}")
		r.Header.Set("Origin", page)
		reply := p.send(r)
		return fmt.Sprint(reply.status, reply.header["Access-Control-Allow-Origin"], reply.header["Access-Control-Allow-Credentials"])
	}
	first := make(chan string)
	go func() { first <- click() }()
	<-entered
	second := click()
	close(resume)
	const allowed = " [" + page + "] [true]"
	if got := second + <-first + click(); got != "409"+allowed+"502"+allowed+"502"+allowed {
		t.Errorf("got %s", got)
	}
}

func (p *proxyInstance) health(addr string) proxyReply {
	r, _ := http.NewRequest("GET", "http://"+addr+"/healthz", nil)
	return p.send(r)
}

// The locks are elsewhere, so they always fit.
func TestProxyTurnsNewRequestsAwayWhenRedisIsFull(t *testing.T) {
	t.Parallel()
	server, addr := redisserver.Start(t, "--maxmemory", "8mb", "--maxmemory-policy", "noeviction"), testserver.Addr(t)
	u := newUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		_, _ = io.WriteString(w, strings.Repeat("x", 900<<10))
	})
	p := newHost(t, "memory://").proxy(u.URL, "--responses", server.URL(), "--metrics", addr)
	p.health(addr).wantFresh(t, 200, "ok")
	var accepted int32
	for ; accepted < 20 && p.send(p.request("/", fmt.Sprint(accepted), "")).status == 200; accepted++ {
		p.send(p.request("/", fmt.Sprint(accepted), "")).wantReplay(t, 200, "x")
	}
	u.wantRuns(t, accepted)

	// Redis counts its clients' buffers too, and frees them in time.
	if err := redisserver.Client(t, server.Nodes[0]).ConfigSet(t.Context(), "maxmemory", "2mb").Err(); err != nil {
		t.Fatal(err)
	}
	p.order().wantFresh(t, 503, "not processed")
	p.health(addr).wantFresh(t, 503, "store unavailable")
}

func TestProxyIsUnhealthyWhenItsStoreTakesNoResponses(t *testing.T) {
	t.Parallel()
	server, addr := pgserver.Start(t), testserver.Addr(t)
	p := newHost(t, server.URL()).proxy(newUpstream(t, takeOrder).URL, "--metrics", addr)
	p.order().wantFresh(t, 201, "order 1")
	p.health(addr).wantFresh(t, 200, "ok")
	if err := server.Execute("ALTER TABLE baton_responses ADD CHECK (false) NOT VALID"); err != nil {
		t.Fatal(err)
	}
	p.health(addr).wantFresh(t, 503, "store unavailable")
}

func TestProxyServesBesideTheReleasedOne(t *testing.T) {
	t.Parallel()
	program, err := released.Command(t.TempDir(), released.Commit)
	if err != nil {
		t.Fatal(err)
	}
	entered, resume := make(chan struct{}), make(chan struct{})
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
		if r.URL.Path == "/crashes" {
			panic(http.ErrAbortHandler)
		}
		select {
		case entered <- struct{}{}:
			<-resume
		case <-t.Context().Done():
		}
		takeOrder(w, r, run)
	})
	h, flags := newHost(t, redisserver.Start(t).URL()), []string{"--dedupe=/", "--dedupe-for=1h"}
	today := h.proxy(u.URL, append(flags, "--ignore-field=/at")...)
	old := &proxyInstance{addr: testserver.Addr(t), client: today.client}
	old.process = h.launch(h.program(program, append([]string{"proxy", "--listen", old.addr, "--upstream", u.URL, "--caller=header:X-User"}, flags...)...))
	old.stderr.await(t, "msg=listening")

	run := 0
	for _, pair := range [][2]*proxyInstance{{old, today}, {today, old}} {
		for _, key := range []string{"k", ""} {
			for kind, body := range map[string]string{
				"application/json":                  `{"item":"phone","at":1}`,
				"multipart/form-data; boundary=AAA": "--AAA\r\nContent-Disposition: form-data; name=\"item\"\r\n\r\nphone\r\n--AAA--\r\n",
			} {
				run++
				order := func(p *proxyInstance) proxyReply {
					r := p.request(fmt.Sprint("/orders/", run), key, body)
					r.Header.Set("Content-Type", kind)
					return p.send(r)
				}
				first := make(chan proxyReply)
				go func() { first <- order(pair[0]) }()
				<-entered
				order(pair[1]).wantFresh(t, 409, "still being processed")
				resume <- struct{}{}
				(<-first).wantFresh(t, 201, fmt.Sprint("order ", run))
				replay := order(pair[1])
				if replay.wantReplay(t, 201, fmt.Sprint("order ", run)); strings.Contains(fmt.Sprint(replay.header), "Baton") {
					t.Errorf("the replay has %v", replay.header)
				}
			}
		}
	}

	// The released proxy knows no marks.
	today.send(today.request("/crashes", "k", "{}")).wantFresh(t, 502, "may have processed")
	old.send(old.request("/crashes", "k", "{}")).wantReplay(t, 502, "may have processed")
}
