//go:build unix

package command_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/kinds"
)

// TestProxyOnEachStore has one store of each sort that keeps responses.
func TestProxyOnEachStore(t *testing.T) {
	// Not parallel: it fills the cores, and would starve other tests' leases and logins.
	for _, name := range []string{"sqlite", "redis", "redis-cluster", "postgres", "mysql"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			i := slices.IndexFunc(kinds.All, func(k kinds.Kind) bool { return k.Name == name })
			if i < 0 {
				t.Fatal("no such kind of store")
			}
			store := kinds.All[i].Start(t).URL()
			for _, c := range []struct {
				name string
				test func(t *testing.T, store string)
			}{
				{"client hangs up and retries", proxyClientHangsUp},
				{"users share nothing", proxyUsersShareNothing},
				{"no key is stuck", proxyNoKeyIsStuck},
				{"a run that lost its lock overwrites nothing", proxyLosesItsLock},
				{"instance is killed", proxyIsKilled},
				{"1000 copies make one order", proxyStorm},
			} {
				t.Run(c.name, func(t *testing.T) { c.test(t, store) })
			}
		})
	}
}

func proxyClientHangsUp(t *testing.T, store string) {
	u, resume := newSlowUpstream(t)
	h := newHost(t, store)
	a, b := h.proxy(u.URL), h.proxy(u.URL)
	ctx, hangUp := context.WithCancel(t.Context())
	first := make(chan proxyReply, 1)
	go func() { first <- a.send(a.request("/orders", t.Name(), "{}").WithContext(ctx)) }()
	u.awaitRun(t)
	hangUp()
	if r := <-first; r.err == nil {
		t.Fatalf("the client did not hang up: %v", r)
	}
	a.order().wantFresh(t, 409, "still being processed")
	b.order().wantFresh(t, 409, "still being processed")
	resume()
	b.orderPatiently().wantReplay(t, 201, "order 1")
	u.wantRuns(t, 1)
	// The response is stored before the unlock, and the proxy is killed when this returns.
	testserver.Eventually(t, "the key is released", func() bool { return len(proxyClaims(t, store)) == 0 })
}

func proxyUsersShareNothing(t *testing.T, store string) {
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.WriteString(w, "for "+r.Header.Get("X-User"))
	})
	p := newHost(t, store).proxy(u.URL, "--dedupe", "/orders", "--dedupe-for", "1h")
	for _, replayed := range []string{"", "true"} {
		for _, key := range []string{t.Name(), ""} {
			for _, user := range []string{"ann", "bob"} {
				r := p.request("/orders", key, "{}")
				r.Header.Set("X-User", user)
				p.send(r).want(t, 200, "for "+user, replayed)
			}
		}
	}
	u.wantRuns(t, 4)
}

func proxyNoKeyIsStuck(t *testing.T, store string) {
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		switch r.URL.Path {
		case "/panics":
			panic(http.ErrAbortHandler)
		case "/flushes":
			_, _ = io.WriteString(w, "one ")
			w.(http.Flusher).Flush()
			_, _ = io.WriteString(w, "two")
		}
	})
	p := newHost(t, store).proxy(u.URL)
	for _, replayed := range []string{"", "true"} {
		p.send(p.request("/panics", "k", "{}")).want(t, 502, "may have processed", replayed)
		p.send(p.request("/flushes", "k", "{}")).want(t, 200, "one two", replayed)
		p.send(p.request("/silent", "k", "{}")).want(t, 200, "", replayed)
	}
	u.wantRuns(t, 3)
}

func proxyLosesItsLock(t *testing.T, store string) {
	u, resume := newSlowUpstream(t)
	h := newHost(t, store)
	a, b := h.proxy(u.URL), h.proxy(u.URL, "--retry-unanswered")
	first := a.orderLater()
	u.awaitRun(t)
	h.run(0, "break", "--force", proxyOnlyClaim(t, store).Name)
	a.order().wantFresh(t, 502, "may have processed")
	b.order().wantFresh(t, 201, "order 2")
	resume()
	(<-first).wantFresh(t, 201, "order 1")
	a.order().wantReplay(t, 201, "order 2")
}

func proxyIsKilled(t *testing.T, store string) {
	const lease = 3 * time.Second
	u, _ := newSlowUpstream(t)
	h := newHost(t, store)
	a, b := h.proxy(u.URL, "--ttl", lease.String()), h.proxy(u.URL)
	first := a.orderLater()
	u.awaitRun(t)
	if claim := proxyOnlyClaim(t, store); time.Until(claim.Expires) > lease+time.Millisecond {
		t.Errorf("the key is taken until %v", claim.Expires)
	}
	a.signal(syscall.SIGKILL)
	if r := <-first; r.err == nil {
		t.Errorf("a dead proxy answered %v", r)
	}
	b.orderPatiently().wantFresh(t, 502, "may have processed")
	b.order().wantFresh(t, 502, `"requestKey":"`)
	u.wantRuns(t, 1)
	h.proxy(u.URL, "--retry-unanswered").order().wantFresh(t, 201, "order 2")
	b.order().wantReplay(t, 201, "order 2")
}

func proxyStorm(t *testing.T, store string) {
	// The first request runs until half of the copies have been turned away.
	u, resume := newSlowUpstream(t)
	h := newHost(t, store)
	proxies := []*proxyInstance{h.proxy(u.URL), h.proxy(u.URL), h.proxy(u.URL)}
	var mu sync.Mutex
	counts := map[int]int{}
	var wg sync.WaitGroup
	for client := range 50 {
		wg.Go(func() {
			for i := range 20 {
				r := proxies[(client+i)%3].order()
				if r.status != 409 && r.body != "order 1" {
					t.Errorf("got %v", r)
					resume()
				}
				mu.Lock()
				if counts[r.status]++; counts[409] == 500 {
					resume()
				}
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	t.Logf("answers by status: %v", counts)
	u.wantRuns(t, 1)
}

func proxyOnlyClaim(t *testing.T, store string) baton.Claim {
	t.Helper()
	claims := proxyClaims(t, store)
	if len(claims) != 1 {
		t.Fatalf("the claims are %v", claims)
	}
	return claims[0]
}

func proxyClaims(t *testing.T, store string) []baton.Claim {
	t.Helper()
	locker, err := baton.Open(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = locker.Close() }()
	claims, err := locker.List(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	return claims
}
