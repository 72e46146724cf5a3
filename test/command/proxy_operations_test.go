//go:build unix

package command_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

func (p *proxyInstance) get(addr, path string) proxyReply {
	r, _ := http.NewRequest("GET", "http://"+addr+path, nil)
	return p.send(r)
}

func TestProxyStaysReadyWhileItsStoreHangs(t *testing.T) {
	t.Parallel()
	network, addr := link.New(t, redisserver.Start(t)), testserver.Addr(t)
	p := newHost(t, network.URL()).proxy(newUpstream(t, takeOrder).URL, "--metrics", addr)
	network.Drop()
	p.get(addr, "/healthz").wantFresh(t, 503, "store unavailable")
	p.get(addr, "/readyz").wantFresh(t, 200, "ok")
	p.get(addr, "/livez").wantFresh(t, 200, "ok")
	p.get(p.addr, "/search").wantFresh(t, 201, "order 1")
}

func TestProxyServesOnUntilLoadBalancersKnowThatItLeaves(t *testing.T) {
	t.Parallel()
	addr := testserver.Addr(t)
	p := newHost(t, "memory://").proxy(newUpstream(t, takeOrder).URL, "--metrics", addr, "--drain-delay", "1h")
	p.signal(syscall.SIGTERM)
	testserver.Eventually(t, "it is not ready", func() bool { return p.get(addr, "/readyz").status == 503 })
	p.get(addr, "/livez").wantFresh(t, 200, "ok")
	for _, key := range []string{"", "k", "k"} {
		res, err := p.client.Do(p.request("/orders", key, "{}"))
		if err != nil || res.StatusCode != 201 || !res.Close {
			t.Fatalf("got %+v, %v; want 201 on a connection that then closes", res, err)
		}
		_ = res.Body.Close()
	}
	p.signal(syscall.SIGTERM)
	p.expect(0)
}

func TestProxyDrainEndsEventStreamsAndAwaitsOtherStreams(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		w.(http.Flusher).Flush()
		select {
		case <-finish:
			_, _ = io.WriteString(w, "data: done\n\n")
		case <-r.Context().Done():
		}
	})
	p := newHost(t, "memory://").proxy(u.URL, "--drain", "1h", "--drain-delay", "0")
	open := func(method string) io.Reader {
		r := p.request("/events", "", "")
		r.Method = method
		res, err := p.client.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = res.Body.Close() })
		return res.Body
	}
	events, answer := open("GET"), open("POST")
	p.signal(syscall.SIGTERM)
	if _, err := io.ReadAll(events); err == nil {
		t.Error("a stream that was cut passed for a whole one")
	}
	close(finish)
	if got, err := io.ReadAll(answer); string(got) != "data: done\n\n" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	p.expect(0)
}

func TestProxyLogsGuardedRequestsAndNoSecrets(t *testing.T) {
	t.Parallel()
	u, resume := newSlowUpstream(t)
	h := newHost(t, "memory://")
	p := h.proxy(u.URL, "--log", "log", "--max-body", "9")
	post := func(body string) { p.send(p.request("/orders?token=hunter2", "hunter2", body)) }
	logged := func(n int) {
		testserver.Eventually(t, "the request is logged", func() bool { return strings.Count(h.read("log"), "\n") >= n })
	}
	go post("{}")
	u.awaitRun(t)
	post("{}")
	logged(1)
	resume()
	logged(2)
	p.get(p.addr, "/search")
	for i, body := range []string{"{}", "[]", "far too large"} {
		post(body)
		logged(3 + i)
	}
	var got []string
	for _, e := range jsonLines[struct {
		Method, Path, Outcome, RequestKey string
		Status                            int
	}](t, h.read("log")) {
		got = append(got, fmt.Sprint(e.Method, e.Path, " ", e.Outcome, " ", e.Status, len(e.RequestKey)))
	}
	const want = "POST/orders in-flight 409 64,POST/orders forwarded 201 64,POST/orders replayed 201 64,POST/orders refused 422 64,POST/orders refused 413 0"
	if log := h.read("log"); strings.Join(got, ",") != want || strings.Contains(log, "hunter2") || strings.Contains(log, "ann") {
		t.Errorf("got:\n%s", log)
	}
}
