package idempotent_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/baton/baton/idempotent"
)

func TestWhichRequestsAreTheSame(t *testing.T) {
	const body = `{"a":1,"b":"é"}`
	const fresh, replay, reused = 0, 1, 2
	for name, c := range map[string]struct {
		user, method, target, body string
		keyed, unkeyed             int
	}{
		"equal":        {"ann", "POST", "/orders?x=1", body, replay, replay},
		"other JSON":   {"ann", "POST", "/orders?x=1", ` { "b": "\u00e9", "a": 1 }`, replay, replay},
		"other user":   {"bob", "POST", "/orders?x=1", body, fresh, fresh},
		"other method": {"ann", "PATCH", "/orders?x=1", body, fresh, fresh},
		"other path":   {"ann", "POST", "/refunds?x=1", body, fresh, fresh},
		"other query":  {"ann", "POST", "/orders?x=2", body, reused, fresh},
		"other body":   {"ann", "POST", "/orders?x=1", `{"a":2,"b":"é"}`, reused, fresh},
	} {
		t.Run(name, func(t *testing.T) {
			for key, want := range map[string]int{"k": c.keyed, "": c.unkeyed} {
				s := newShop(t)
				send(s, request("ann", "POST", "/orders?x=1", key, body)).wantFresh(t, 1)
				switch r := send(s, request(c.user, c.method, c.target, key, c.body)); want {
				case fresh:
					r.wantFresh(t, 2)
				case replay:
					r.wantReplay(t, 1)
				case reused:
					r.wantProblem(t, 422, "another payload")
				}
			}
		})
	}
}

func TestKeysTellEqualBodiesApart(t *testing.T) {
	s := newShop(t)
	send(s, order("a", "{}")).wantFresh(t, 1)
	send(s, order("b", "{}")).wantFresh(t, 2)
	send(s, order("", "{}")).wantFresh(t, 3)
	send(s, order(`"a"`, "{}")).wantReplay(t, 1)
}

func TestStrippedPrefixesStayApart(t *testing.T) {
	s := newShop(t)
	send(http.StripPrefix("/eu", s), request("ann", "POST", "/eu/orders", "k", "{}")).wantFresh(t, 1)
	send(http.StripPrefix("/us", s), request("ann", "POST", "/us/orders", "k", "{}")).wantFresh(t, 2)
}

// Users keep these values in their tables, so they must never change.
func TestKeyIsStable(t *testing.T) {
	s := newShop(t)
	s.handle = func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.WriteString(w, idempotent.Key(r.Context()))
	}
	send(s, order("k", "{}")).want(t, 200, "1492a3f07610165cf04ddffa084181aea7ea5ed9906d978322847dcb7ee2e245", "")
	send(s, order("", "{}")).want(t, 200, "", "")
	send(s, request("ann", "GET", "/orders", "k", "")).want(t, 200, "", "")
}

func TestBadKeyGets400(t *testing.T) {
	s := newShop(t)
	for _, values := range [][]string{{""}, {`""`}, {strings.Repeat("k", 256)}, {`"k`}, {"a", "b"}} {
		r := order("", "{}")
		r.Header["Idempotency-Key"] = values
		send(s, r).wantProblem(t, 400, "Idempotency-Key")
	}
	send(s, order(strings.Repeat("k", 255), "{}")).wantFresh(t, 1)

	s = newShop(t, idempotent.RequireKey())
	send(s, order("", "{}")).wantProblem(t, 400, "needs an Idempotency-Key")
	send(s, request("ann", "GET", "/orders", "", "")).wantFresh(t, 1)
}

func TestRequestWithoutCaller(t *testing.T) {
	var log bytes.Buffer
	s := newShop(t, idempotent.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	send(s, request("", "POST", "/orders", "k", "{}")).wantProblem(t, 400, "caller")
	send(s, request("", "POST", "/orders?token=secret", "", "{}")).wantFresh(t, 1)
	send(s, request("", "POST", "/orders?token=secret", "", "{}")).wantFresh(t, 2)
	if got := log.String(); strings.Count(got, "not guarded") != 2 || strings.Contains(got, "secret") {
		t.Errorf("the log is %s", got)
	}
}

func TestUnguardedRequestsNeedNoStoreAndHaveNoLimit(t *testing.T) {
	s := newShop(t, idempotent.Dedupe(0), idempotent.Methods(" put", "POST"), idempotent.MaxBody(1))
	s.store.SetOutage(true)
	send(s, order("", "{}")).wantFresh(t, 1)
	send(s, request("ann", "PATCH", "/orders", "k", "{}")).wantFresh(t, 2)
	send(s, request("ann", "PUT", "/orders", "k", "")).wantProblem(t, 503, "")
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestBodyLimit(t *testing.T) {
	s := newShop(t)
	send(s, order("k", strings.Repeat("x", 1<<20+1))).wantProblem(t, 413, "1048576 bytes")

	var stream endless
	r := order("k", "")
	r.Body, r.ContentLength = io.NopCloser(&stream), -1
	send(s, r).wantProblem(t, 413, "1048576 bytes")
	if stream.read > 1<<20+1 {
		t.Errorf("%d bytes were read", stream.read)
	}
	send(http.MaxBytesHandler(s, 5), order("k", "123456")).wantProblem(t, 413, "5 bytes")
	send(s, order("k", strings.Repeat("x", 1<<20))).wantFresh(t, 1)
}

func TestIncompleteBodyIsRefused(t *testing.T) {
	s := newShop(t)
	r := order("k", "{}")
	r.Body = io.NopCloser(iotest.ErrReader(errors.New("reset")))
	send(s, r).wantProblem(t, 400, "in full")

	r = order("", "{}")
	_, _ = io.Copy(io.Discard, r.Body)
	send(s, r).wantProblem(t, 500, "set up wrongly")
	s.wantRuns(t, 0)
}

func TestHandlerSeesTheBodyUnchanged(t *testing.T) {
	greedy := idempotent.Fingerprint(func(r *http.Request, _ []byte) []byte {
		body, _ := io.ReadAll(r.Body)
		return body
	})
	for _, s := range []*shop{newShop(t), newShop(t, greedy)} {
		s.handle = func(w http.ResponseWriter, r *http.Request, _ int) { _, _ = io.Copy(w, r.Body) }
		for _, body := range []string{` {"b": "\u0041", "a": 1.0}`, `{"a":`, "\xff\x00", `{"a":1,"a":2}`, ""} {
			send(s, order("", body)).want(t, 200, body, "")
			send(s, order("", body)).want(t, 200, body, "true")
		}
	}
}

func TestCallers(t *testing.T) {
	with := func(name string, values ...string) *http.Request {
		return &http.Request{Header: http.Header{name: values}}
	}
	header, cookie := idempotent.ByHeader("x-user"), idempotent.ByCookie("sid")
	for i, c := range []struct{ got, want string }{
		{header(with("X-User", "ann")), "ann"},
		{header(with("X-User", "ann", "bob")), "ann\nbob"},
		{header(with("X-User", "", "")), ""},
		{header(with("Other", "ann")), ""},
		{cookie(with("Cookie", "theme=dark; sid=ann")), "ann"},
		{cookie(with("Cookie", "sid=ann; sid=bob")), "ann\nbob"},
		{cookie(with("Cookie", "theme=dark")), ""},
	} {
		if c.got != c.want {
			t.Errorf("case %d: got %q, want %q", i, c.got, c.want)
		}
	}
	if idempotent.Anonymous(with("Other")) == "" {
		t.Error("Anonymous is no caller")
	}
}
