package idempotent_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
)

func TestKeyHeader(t *testing.T) {
	s := newShop(t, idempotent.KeyHeader(" x-delivery "), idempotent.RequireKey())
	deliver := func(id, body string) reply {
		r := order("", body)
		r.Header.Set("X-Delivery", id)
		return send(s, r)
	}
	deliver("1", "{}").wantFresh(t, 1)
	deliver("2", "{}").wantFresh(t, 2)
	deliver("1", "{}").wantReplay(t, 1)
	deliver("1", "[]").wantProblem(t, 422, "x-delivery")
	send(s, order("1", "{}")).wantProblem(t, 400, "x-delivery")
}

func TestIgnoreField(t *testing.T) {
	const first = `{"n":10000000000000000001,"at":1,"meta":{"a/b~":1,"id":"<"},"list":[1,2]}`
	ignore := idempotent.IgnoreField("/at", "/meta/a~1b~0", "/list/0", "/list/01", "/n/x", "/missing/x")
	for body, same := range map[string]bool{
		`{"n":10000000000000000001,"at":2,"meta":{"a/b~":[],"id":"<"},"list":[{},2]}`:      true,
		`{"n":10000000000000000001,"meta":{"id":"\u003c"},"list":[null,2]}`:                true,
		`{"n":10000000000000000002,"at":1,"meta":{"a/b~":1,"id":"<"},"list":[1,2]}`:        false,
		`{"n":10000000000000000001,"at":1,"meta":{"a/b~":1,"id":"<","at":1},"list":[1,2]}`: false,
		`{"n":10000000000000000001,"AT":1,"meta":{"a/b~":1,"id":"<"},"list":[1,2]}`:        false,
		`{"n":10000000000000000001,"at":1,"meta":{"a/b~":1,"id":"<"},"list":[1,3]}`:        false,
		`{"n":10000000000000000001,"at":1,"meta":{"a/b~":1,"id":"<"},"list":[2]}`:          false,
		`{"n":0,"n":10000000000000000001,"at":1,"meta":{"a/b~":1,"id":"<"},"list":[1,2]}`:  false,
		`null`: false, `{"at":`: false, ``: false,
	} {
		for _, key := range []string{"k", ""} {
			for _, pair := range [][2]string{{first, body}, {body, first}} {
				s := newShop(t, ignore)
				send(s, order(key, pair[0])).wantFresh(t, 1)
				if r := send(s, order(key, pair[1])); (r.Body.String() == "order 1") != same {
					t.Errorf("key %q: after %s, %s got %s", key, pair[0], pair[1], r.Body)
				}
			}
		}
	}
}

func TestIgnoreFieldWithAWildcard(t *testing.T) {
	for _, c := range []struct{ pointer, first, same, other string }{
		{"/*/try", `[{"id":1,"try":1},{"id":2,"try":1},3]`, `[{"id":1,"try":2},{"id":2},3]`, `[{"id":1,"try":1},{"id":3,"try":1},3]`},
		{"/by/*/try", `{"by":{"a":{"try":1},"b":{"try":1}}}`, `{"by":{"a":{"try":2},"b":{"try":3}}}`, `{"by":{"a":{"try":1},"c":{"try":1}}}`},
		{"/*/*/try", `[[{"try":1}],[]]`, `[[{"try":2}],[]]`, `[[],[{"try":1}]]`},
		{"/meta/*", `{"id":1,"meta":{"a":1}}`, `{"id":1,"meta":{"b":2}}`, `{"id":2,"meta":{"a":1}}`},
	} {
		s := newShop(t, idempotent.IgnoreField(c.pointer))
		send(s, order("k", c.first)).wantFresh(t, 1)
		send(s, order("k", c.same)).wantReplay(t, 1)
		send(s, order("k", c.other)).wantProblem(t, 422, "another payload")
	}
}

func TestInstancesWithAndWithoutIgnoreFieldShareResponses(t *testing.T) {
	plain := newShop(t)
	ignoring := newShopOn(t, plain.store, idempotent.IgnoreField("/at"))
	for _, key := range []string{"k", ""} {
		send(plain, order(key, `{"at":1}`))
		send(ignoring, order(key, `{"at":1}`)).wantReplay(t, int(plain.runs.Load()))
		send(ignoring, order(key+key, `{"at":1,"b":1}`))
		send(plain, order(key+key, `{"at":1,"b":1}`)).wantReplay(t, int(ignoring.runs.Load()))
	}
}

func TestAllowOrigin(t *testing.T) {
	s := newShop(t, idempotent.AllowOrigin(" HTTPS://Shop.Example:443/ ", "http://localhost:3000"))
	from := func(origin string, r *http.Request) *http.Request {
		r.Header.Set("Origin", origin)
		return r
	}
	check := func(r reply, want string) {
		t.Helper()
		h := r.Header()
		if got := h.Get("Access-Control-Allow-Origin") + " " + h.Get("Access-Control-Allow-Credentials"); got != want {
			t.Errorf("%d allows %q, want %q", r.Code, got, want)
		}
		if want != " " && (!strings.Contains(h.Get("Access-Control-Expose-Headers"), "Retry-After") || h.Get("Vary") != "Origin") {
			t.Errorf("%d has %v", r.Code, h)
		}
	}
	const page = "https://shop.example"
	entered, resume := s.stall(sell)
	first := sendLater(s, from(page, order("k", "{}")))
	<-entered
	check(send(s, from(page, order("k", "{}"))).wantProblem(t, 409, ""), page+" true")
	check(send(s, from(page+".test", order("k", "{}"))).wantProblem(t, 409, ""), " ")
	resume()
	check(<-first, " ")
	check(send(s, from(page, order("k", "{}"))).wantReplay(t, 1), page+" true")
	check(send(s, from(page, order("k", "[]"))).wantProblem(t, 422, ""), page+" true")
	check(send(s, from(page, order(`"`, "{}"))).wantProblem(t, 400, ""), page+" true")
	check(send(newShop(t, idempotent.AllowOrigin("*")), from(page, order(`"`, "{}"))), "* ")
}

func TestReplayCookiesReplaysOnlyTheHandlersOwn(t *testing.T) {
	s := newShop(t, idempotent.ReplayCookies())
	s.handle = func(w http.ResponseWriter, _ *http.Request, run int) {
		w.Header().Add("Set-Cookie", fmt.Sprint("sid=", run))
	}
	for i := range 2 {
		got := send(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Add("Set-Cookie", fmt.Sprint("visit=", i))
			s.ServeHTTP(w, r)
		}), order("", "password")).Header()["Set-Cookie"]
		if want := fmt.Sprintf("[visit=%d sid=1]", i); fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestMaxInFlightRefusesBeforeReadingTheBody(t *testing.T) {
	s := newShop(t, idempotent.MaxInFlight(1))
	entered, resume := s.stall(func(http.ResponseWriter, *http.Request, int) { panic("boom") })
	done := make(chan any)
	go func() {
		defer func() { done <- recover() }()
		send(s, order("a", "{}"))
	}()
	<-entered
	var stream endless
	r := order("b", "")
	r.Body, r.ContentLength = io.NopCloser(&stream), -1
	if send(s, r).wantProblem(t, 503, "Too many"); stream.read > 0 {
		t.Errorf("%d bytes were read", stream.read)
	}
	send(s, request("ann", "GET", "/", "", "")).wantFresh(t, 2)
	resume()
	<-done
	send(s, order("b", "{}")).wantFresh(t, 3)
}

func TestDiscardLeavesTheAnswerToOuterMiddleware(t *testing.T) {
	s := newShop(t)
	s.handle = func(_ http.ResponseWriter, r *http.Request, _ int) { idempotent.Discard(r.Context()) }
	send(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.ServeHTTP(w, r)
		http.Error(w, "failed", 500)
	}), order("k", "{}")).want(t, 500, "failed\n", "")
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		idempotent.Discard(r.Context())
		sell(w, r, run)
	}
	send(s, order("k", "{}")).wantFresh(t, 2)
	send(s, order("k", "{}")).wantFresh(t, 3)
}

func TestNewRefusesBadHeadersPointersAndOrigins(t *testing.T) {
	locker := newShop(t).locker
	for want, opts := range map[string][]idempotent.Option{
		"KeyHeader":    {idempotent.KeyHeader(""), idempotent.KeyHeader("X-Id:"), idempotent.KeyHeader("a b")},
		"JSON pointer": {idempotent.IgnoreField(""), idempotent.IgnoreField("meta.at"), idempotent.IgnoreField("/a~"), idempotent.IgnoreField("/a", "/~2")},
		"/items/*/":    {idempotent.IgnoreField("/*"), idempotent.IgnoreField("/**/at"), idempotent.IgnoreField("/items[*]/at"), idempotent.IgnoreField("/at*")},
		"MaxInFlight":  {idempotent.MaxInFlight(0), idempotent.MaxInFlight(-1)},
		"an origin": {
			idempotent.AllowOrigin(""), idempotent.AllowOrigin("null"), idempotent.AllowOrigin("shop.example"),
			idempotent.AllowOrigin("https://*.example"), idempotent.AllowOrigin("https://shop.example/cart"),
		},
	} {
		for i, opt := range opts {
			if _, err := idempotent.New(locker, userID, opt); !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s %d: got %v", want, i, err)
			}
		}
	}
}
