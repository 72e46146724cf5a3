package idempotent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

func TestWhichHeadersAreReplayed(t *testing.T) {
	s := newShop(t)
	s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header()["Link"] = []string{"a", "b\xff"}
		w.Header().Set("Set-Cookie", "sid=1")
		w.Header().Del("Cache-Control")
		w.WriteHeader(201)
		w.Header().Set("Too-Late", "1")
	}
	for i, want := range []http.Header{
		{"Link": {"a", "b\xff"}, "Request-Id": {"0"}, "Set-Cookie": {"sid=1"}},
		{"Link": {"a", "b\xff"}, "Request-Id": {"1"}, "Cache-Control": nil, "Idempotent-Replayed": {"true"}},
	} {
		got := send(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Request-Id", fmt.Sprint(i))
			w.Header().Set("Cache-Control", "no-store")
			s.ServeHTTP(w, r)
		}), order("k", "{}")).Header()
		if !reflect.DeepEqual(got, want) {
			t.Errorf("answer %d has %q, want %q", i, got, want)
		}
	}
}

func TestResponseIsNotCompleteBeforeItIsStored(t *testing.T) {
	for limit, early := range map[int]string{100: "", 3: "order "} {
		synctest.Test(t, func(t *testing.T) {
			responses := memstore.New()
			s := newShop(t, idempotent.Responses(responses), idempotent.MaxResponse(limit))
			s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
				responses.SetOutage(true)
				sell(w, r, run)
			}
			w, done := httptest.NewRecorder(), make(chan struct{})
			go func() {
				defer close(done)
				s.ServeHTTP(w, order("k", "{}"))
			}()
			synctest.Wait()
			if w.Body.String() != early {
				t.Errorf("%q was sent before the save", w.Body)
			}
			responses.SetOutage(false)
			<-done
			reply{w}.wantFresh(t, 1)
		})
	}
}

func TestTooLargeResponseReachesItsClientAndIsNotRunAgain(t *testing.T) {
	const limit = 1 << 20
	for _, size := range []int{limit, limit + 1, 3 * limit} {
		body := strings.Repeat("0123456", size)[:size]
		s := newShop(t)
		s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) {
			w.WriteHeader(201)
			_, _ = io.CopyBuffer(w, struct{ io.Reader }{strings.NewReader(body)}, make([]byte, 1000))
			_, _ = w.Write(nil)
		}
		send(s, order("k", "{}")).want(t, 201, body, "")
		if retry := send(s, order("k", "{}")); size == limit {
			retry.want(t, 201, body, "true")
		} else {
			retry.wantProblem(t, 410, "already processed, with status 201")
		}
		send(s, order("k", "[]")).wantProblem(t, 422, "")
		s.wantRuns(t, 1)
	}
}

func TestTooLargeHeaderIsNotRunAgain(t *testing.T) {
	s := newShop(t)
	s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) { w.Header().Set("Big", strings.Repeat("x", 8<<20)) }
	send(s, order("k", "{}")).want(t, 200, "", "")
	send(s, order("k", "{}")).wantProblem(t, 410, "too large")
}

func TestFlushReachesTheClientAndIsReplayedWhole(t *testing.T) {
	s, received := newShop(t), make(chan struct{})
	s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) {
		_, _ = io.WriteString(w, "one ")
		w.(http.Flusher).Flush()
		<-received
		_, _ = io.WriteString(w, "two")
	}
	post := serve(t, s)
	res, err := post(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	start := make([]byte, 4)
	_, err = io.ReadFull(res.Body, start)
	close(received)
	if got := string(start) + readAll(t, res, err); got != "one two" {
		t.Errorf("got %q", got)
	}
	res, err = post(t.Context())
	if got := readAll(t, res, err); got != "one two" {
		t.Errorf("the replay is %q", got)
	}
	s.wantRuns(t, 1)
}

type goneClient struct{ *httptest.ResponseRecorder }

func (goneClient) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestWritesToAClientThatHasGoneSucceed(t *testing.T) {
	s := newShop(t)
	s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) {
		for range 3 {
			if _, err := io.WriteString(w, "part "); err != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
		}
	}
	s.ServeHTTP(goneClient{httptest.NewRecorder()}, order("k", "{}"))
	send(s, order("k", "{}")).want(t, 200, "part part part ", "true")
}

func TestHintsTrailersAndDeadlinesPassButNotHijack(t *testing.T) {
	s := newShop(t)
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		control := http.NewResponseController(w)
		if err := control.SetWriteDeadline(time.Now().Add(time.Hour)); err != nil {
			t.Error(err)
		}
		if _, _, err := control.Hijack(); !errors.Is(err, http.ErrNotSupported) {
			t.Errorf("Hijack: %v", err)
		}
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "sum")
		sell(w, r, run)
		w.Header().Set("Sum", "1")
		w.Header().Set(http.TrailerPrefix+"Late", "2")
	}
	post, hint := serve(t, s), ""
	res, err := post(httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{
		Got1xxResponse: func(code int, h textproto.MIMEHeader) error {
			hint = fmt.Sprint(code, h["Link"])
			return nil
		},
	}))
	got := fmt.Sprint(hint, " ", readAll(t, res, err), " ", res.StatusCode, res.Trailer)
	if want := "103 [</a.css>] order 1 201 map[Late:[2] Sum:[1]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	res, err = post(t.Context())
	if got := readAll(t, res, err); got != "order 1" || res.StatusCode != 201 {
		t.Errorf("the replay is %d %q", res.StatusCode, got)
	}
}
