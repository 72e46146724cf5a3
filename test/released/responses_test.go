//go:build unix

package released_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// An order is a request. Without a key, it is known by its body.
type order struct{ key, contentType, body string }

const formBody = "--AAA\r\nContent-Disposition: form-data; name=\"item\"\r\n\r\nphone\r\n--AAA--\r\n"

var (
	keyedJSON   = order{"json", "application/json", `{"item": "phone"}`}
	keylessJSON = order{"", keyedJSON.contentType, keyedJSON.body}
	keyedForm   = order{"form", "multipart/form-data; boundary=AAA", formBody}
	keylessForm = order{"", keyedForm.contentType, formBody}
)

// storeResponses sends orders through a's proxy, and stops that. The function that it
// returns requires another version's proxy to replay the responses.
func storeResponses(t *testing.T, a command, orders ...order) (replay func(command)) {
	var runs atomic.Int32
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/orders/7")
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, "order %d", runs.Add(1))
	}))
	t.Cleanup(upstream.Close)
	sendAll := func(c command, url, replayed string) {
		for i, o := range orders {
			if got, want := o.post(t, url), (reply{http.StatusCreated, "/orders/7", replayed, fmt.Sprint("order ", i+1)}); got != want {
				t.Fatalf("%+v: %s answers %+v, want %+v", o, c.version, got, want)
			}
		}
	}
	proxy, url := a.proxy(t, upstream.URL)
	sendAll(a, url, "")
	proxy.kill()
	return func(b command) {
		_, url := b.proxy(t, upstream.URL)
		sendAll(b, url, "true")
		other := order{keyedJSON.key, keyedJSON.contentType, `{"item": "kettle"}`}
		if got := other.post(t, url); got.status != http.StatusUnprocessableEntity {
			t.Errorf("the key with another body: %s answers %+v", b.version, got)
		}
	}
}

func (c command) proxy(t *testing.T, upstream string, flags ...string) (p *process, url string) {
	addr := testserver.Addr(t)
	p = c.start(t, append([]string{"proxy", "--listen", addr, "--upstream", upstream, "--caller", "header:X-User",
		"--dedupe", "/orders", "--dedupe-for", "10m", "--wait", "1m"}, flags...)...)
	testserver.Eventually(t, "the proxy listens", func() bool { return strings.Contains(p.read("stderr"), "listening") })
	return p, "http://" + addr + "/orders?shop=1"
}

type reply struct {
	status                   int
	location, replayed, body string
}

func (o order) post(t *testing.T, url string) reply {
	t.Helper()
	got, err := o.send(t, url)
	must(t, err)
	return got
}

func (o order) send(t *testing.T, url string) (reply, error) {
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(o.body))
	if err != nil {
		return reply{}, err
	}
	r.Header.Set("X-User", t.Name())
	r.Header.Set("Content-Type", o.contentType)
	if o.key != "" {
		r.Header.Set("Idempotency-Key", o.key)
	}
	res, err := http.DefaultClient.Do(r)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = res.Body.Close() }()
	text, err := io.ReadAll(res.Body)
	return reply{res.StatusCode, res.Header.Get("Location"), res.Header.Get("Idempotent-Replayed"), string(text)}, err
}
