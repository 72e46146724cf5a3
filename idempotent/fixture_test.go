package idempotent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

// A shop is a guarded handler on a store in memory.
type shop struct {
	http.Handler
	store   *memstore.Store
	locker  *baton.Locker
	guard   *idempotent.Guard
	runs    atomic.Int32
	replays atomic.Int32
	losses  atomic.Int32
	// handle gets the number of its run, from 1. By default it is sell.
	handle func(w http.ResponseWriter, r *http.Request, run int)
}

func newShop(t *testing.T, opts ...idempotent.Option) *shop {
	t.Helper()
	store := memstore.New()
	s := newShopOn(t, store, opts...)
	s.store = store
	return s
}

func newShopOn(t *testing.T, d driver.Driver, opts ...idempotent.Option) *shop {
	t.Helper()
	s := &shop{handle: sell}
	var err error
	s.locker, err = baton.New(d, baton.Observe(func(_ context.Context, e baton.Event) {
		switch e.Kind {
		case baton.EventReplayed:
			s.replays.Add(1)
		case baton.EventLost:
			s.losses.Add(1)
		}
	}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.locker.Close() })
	s.guard, err = idempotent.New(s.locker, userID, append([]idempotent.Option{idempotent.Logger(nil)}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	s.Handler = s.guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.handle(w, r, int(s.runs.Add(1)))
	}))
	return s
}

func sell(w http.ResponseWriter, _ *http.Request, run int) {
	w.WriteHeader(http.StatusCreated)
	_, _ = fmt.Fprintf(w, "order %d", run)
}

// stall makes the first run wait, before it goes on as then.
func (s *shop) stall(then func(http.ResponseWriter, *http.Request, int)) (entered <-chan struct{}, resume func()) {
	in, gate := make(chan struct{}), make(chan struct{})
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		if run > 1 {
			sell(w, r, run)
			return
		}
		close(in)
		<-gate
		then(w, r, run)
	}
	return in, func() { close(gate) }
}

// loseLocks ends every hold in the store.
func (s *shop) loseLocks(t *testing.T) {
	t.Helper()
	for _, claim := range s.claims(t) {
		s.store.Lose(claim.Name)
	}
}

func (s *shop) claims(t *testing.T) []baton.Claim {
	claims, err := s.locker.List(t.Context(), "")
	if err != nil {
		t.Error(err)
	}
	return claims
}

func (s *shop) wantRuns(t *testing.T, n int32) {
	t.Helper()
	if got := s.runs.Load(); got != n {
		t.Errorf("the handler ran %d times, want %d", got, n)
	}
}

// order is ann's request, with an Idempotency-Key unless key is empty.
func order(key, body string) *http.Request { return request("ann", "POST", "/orders", key, body) }

func request(user, method, target, key, body string) *http.Request {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("X-User", user)
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	return r
}

type reply struct{ *httptest.ResponseRecorder }

func send(h http.Handler, r *http.Request) reply {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return reply{w}
}

func sendLater(h http.Handler, r *http.Request) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- send(h, r) }()
	return done
}

func (r reply) want(t *testing.T, status int, body, replayed string) reply {
	t.Helper()
	if got := r.Header().Get("Idempotent-Replayed"); r.Code != status || r.Body.String() != body || got != replayed {
		t.Errorf("got %d %.200q replayed=%q, want %d %.200q replayed=%q", r.Code, r.Body, got, status, body, replayed)
	}
	return r
}

func (r reply) wantFresh(t *testing.T, run int) reply {
	t.Helper()
	return r.want(t, http.StatusCreated, fmt.Sprint("order ", run), "")
}

func (r reply) wantReplay(t *testing.T, run int) reply {
	t.Helper()
	return r.want(t, http.StatusCreated, fmt.Sprint("order ", run), "true")
}

func (r reply) wantProblem(t *testing.T, status int, detail string) reply {
	t.Helper()
	var p struct {
		Status int
		Detail string
	}
	err := json.Unmarshal(r.Body.Bytes(), &p)
	if err != nil || r.Code != status || p.Status != status || !strings.Contains(p.Detail, detail) ||
		r.Header().Get("Content-Type") != "application/problem+json" {
		t.Errorf("got %d %v %.200q, want a problem %d about %q", r.Code, r.Header(), r.Body, status, detail)
	}
	return r
}

// serve puts h on a real connection, and returns a function that posts an order.
func serve(t *testing.T, h http.Handler) (post func(ctx context.Context) (*http.Response, error)) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return func(ctx context.Context) (*http.Response, error) {
		r := request("ann", "POST", server.URL+"/orders", "k", "{}").WithContext(ctx)
		r.RequestURI = ""
		return server.Client().Do(r)
	}
}

func readAll(t *testing.T, res *http.Response, err error) string {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}
