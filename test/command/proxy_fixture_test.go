//go:build unix

package command_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// An upstream is the service behind a test's proxies.
type upstream struct {
	*httptest.Server
	runs atomic.Int32
}

// newUpstream gives handle the number of each request, from 1.
func newUpstream(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, run int)) *upstream {
	u := &upstream{}
	u.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(w, r, int(u.runs.Add(1)))
	}))
	t.Cleanup(u.Close)
	return u
}

func takeOrder(w http.ResponseWriter, _ *http.Request, run int) {
	w.WriteHeader(http.StatusCreated)
	_, _ = fmt.Fprintf(w, "order %d", run)
}

// newSlowUpstream takes orders, but answers the first only after resume.
func newSlowUpstream(t *testing.T) (u *upstream, resume func()) {
	gate, resume := context.WithCancel(t.Context())
	return newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
		if run == 1 {
			<-gate.Done()
		}
		takeOrder(w, r, run)
	}), resume
}

func (u *upstream) awaitRun(t *testing.T) {
	t.Helper()
	testserver.Eventually(t, "the upstream has the request", func() bool { return u.runs.Load() > 0 })
}

func (u *upstream) wantRuns(t *testing.T, n int32) {
	t.Helper()
	if got := u.runs.Load(); got != n {
		t.Errorf("the upstream got %d requests, want %d", got, n)
	}
}

// A proxyInstance is a running "baton proxy" and a client of it.
type proxyInstance struct {
	*process
	addr   string
	client *http.Client
}

func (h *host) proxy(upstream string, flags ...string) *proxyInstance {
	h.t.Helper()
	p := &proxyInstance{addr: testserver.Addr(h.t), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}}
	h.t.Cleanup(p.client.CloseIdleConnections)
	p.process = h.start(proxyArgs(p.addr, upstream, flags...)...)
	p.stderr.await(h.t, "msg=listening")
	return p
}

// proxyArgs adds the flags that a proxy needs, except those that are given.
func proxyArgs(listen, upstream string, flags ...string) []string {
	args := []string{"proxy"}
	for flag, value := range map[string]string{"--listen": listen, "--upstream": upstream, "--caller": "header:X-User"} {
		if !slices.ContainsFunc(flags, func(given string) bool { return strings.HasPrefix(given+"=", flag+"=") }) {
			args = append(args, flag, value)
		}
	}
	return append(args, flags...)
}

// request is a POST by ann, with an Idempotency-Key unless key is empty.
func (p *proxyInstance) request(path, key, body string) *http.Request {
	r, err := http.NewRequest("POST", "http://"+p.addr+path, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	r.Header.Set("X-User", "ann")
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	return r
}

// order posts with a key that no other test uses.
func (p *proxyInstance) order() proxyReply { return p.send(p.request("/orders", p.t.Name(), "{}")) }

func (p *proxyInstance) orderLater() <-chan proxyReply {
	done := make(chan proxyReply, 1)
	go func() { done <- p.order() }()
	return done
}

// orderPatiently retries for as long as the answer is 409.
func (p *proxyInstance) orderPatiently() (r proxyReply) {
	p.t.Helper()
	testserver.Eventually(p.t, "the key is free", func() bool {
		r = p.order()
		return r.status != http.StatusConflict
	})
	return r
}

func (p *proxyInstance) send(r *http.Request) proxyReply {
	res, err := p.client.Do(r)
	if err != nil {
		return proxyReply{err: err}
	}
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	return proxyReply{res.StatusCode, res.Header, string(body), err}
}

type proxyReply struct {
	status int
	header http.Header
	body   string
	err    error
}

func (r proxyReply) wantFresh(t *testing.T, status int, text string) {
	t.Helper()
	r.want(t, status, text, "")
}

func (r proxyReply) wantReplay(t *testing.T, status int, text string) {
	t.Helper()
	r.want(t, status, text, "true")
}

func (r proxyReply) want(t *testing.T, status int, text, replayed string) {
	t.Helper()
	if got := r.header.Get("Idempotent-Replayed"); r.err != nil || r.status != status || !strings.Contains(r.body, text) || got != replayed {
		t.Errorf("got %d %.300q replayed=%q, error %v; want %d with %.300q replayed=%q", r.status, r.body, got, r.err, status, text, replayed)
	}
}
