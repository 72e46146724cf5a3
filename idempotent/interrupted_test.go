package idempotent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/idempotent"
)

func (r reply) requestKey() string {
	var p struct{ RequestKey string }
	_ = json.Unmarshal(r.Body.Bytes(), &p) // it stays empty
	return p.RequestKey
}

// crashed returns another instance of a shop whose first died in the middle of order k.
func crashed(t *testing.T, opts ...idempotent.Option) (next *shop, key string) {
	s := newShop(t)
	entered, resume := s.stall(func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(500) })
	first := sendLater(s, order("k", "{}"))
	<-entered
	key = send(s, order("k", "{}")).wantProblem(t, 409, "").requestKey()
	if err := s.guard.Forget(t.Context(), key); !errors.Is(err, baton.ErrBusy) {
		t.Errorf("Forget during the run: %v", err)
	}
	s.loseLocks(t)
	t.Cleanup(func() {
		resume()
		<-first
	})
	return newShopOn(t, s.store, opts...), key
}

func TestInterruptedRequestGets410UntilItIsForgotten(t *testing.T) {
	s, key := crashed(t)
	for range 2 {
		if r := send(s, order("k", "{}")).wantProblem(t, 410, "may have been processed"); r.requestKey() != key || r.Header().Get("Retry-After") != "" {
			t.Errorf("got %v %s", r.Header(), r.Body)
		}
	}
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		if idempotent.Key(r.Context()) == key && !idempotent.Interrupted(r.Context()) {
			sell(w, r, run)
		}
	}
	for run, typed := range []string{key, " " + strings.ToUpper(key) + "\n"} { // the second time, a response is forgotten
		if err := s.guard.Forget(t.Context(), typed); err != nil {
			t.Fatal(err)
		}
		send(s, order("k", "{}")).wantFresh(t, run+1)
		send(s, order("k", "{}")).wantReplay(t, run+1)
	}
	for _, bad := range []string{"", "k", key[2:], key + ":started"} {
		if err := s.guard.Forget(t.Context(), bad); !errors.Is(err, baton.ErrInvalid) {
			t.Errorf("Forget(%q): %v", bad, err)
		}
	}
}

func TestRetryInterruptedTellsTheHandlerUntilItHasAnswered(t *testing.T) {
	s, _ := crashed(t, idempotent.RetryInterrupted())
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		if run == 1 {
			idempotent.Discard(r.Context()) // which says nothing of the earlier run
		}
		_, _ = fmt.Fprint(w, run, idempotent.Interrupted(r.Context()))
	}
	send(s, order("k", "{}")).want(t, 200, "1 true", "")
	send(s, order("k", "{}")).want(t, 200, "2 true", "")
	send(s, order("k", "{}")).want(t, 200, "2 true", "true")
	send(s, order("new", "{}")).want(t, 200, "3 false", "")
}

func TestWhatARetryGetsAfterTheContextHasEnded(t *testing.T) {
	const interrupted, incomplete, again = "may have been processed", "may be incomplete", "order 2"
	for name, c := range map[string]struct {
		before, after int // the status that is written; 0 for none
		then          func(context.Context)
		late, lost    string
	}{
		"5xx":      {0, 503, nil, interrupted, interrupted},
		"408":      {0, 408, nil, interrupted, interrupted},
		"silence":  {0, 0, nil, interrupted, interrupted},
		"panic":    {0, 0, func(context.Context) { panic("boom") }, interrupted, interrupted},
		"Discard":  {0, 503, idempotent.Discard, again, again},
		"success":  {0, 201, nil, "part", incomplete},
		"fragment": {200, 0, nil, incomplete, incomplete},
	} {
		for lose, want := range map[bool]string{false: c.late, true: c.lost} {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(t, idempotent.Timeout(time.Minute))
				write := func(w http.ResponseWriter, status int) {
					if status != 0 {
						http.Error(w, "part", status)
					}
				}
				s.handle = func(w http.ResponseWriter, r *http.Request, _ int) {
					if write(w, c.before); lose {
						s.loseLocks(t)
					}
					<-r.Context().Done()
					if write(w, c.after); c.then != nil {
						c.then(r.Context())
					}
				}
				func() {
					defer func() { _ = recover() }()
					send(s, order("k", "{}"))
				}()
				s.handle = sell
				if got := send(s, order("k", "{}")).Body.String(); !strings.Contains(got, want) {
					t.Errorf("%s, lock lost %v: the retry got %s, want %s", name, lose, got, want)
				}
			})
		}
	}
}

func TestFailureWithinTheTimeoutRunsAgain(t *testing.T) {
	s := newShop(t, idempotent.Timeout(time.Hour))
	s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(500) }
	send(s, order("k", "{}")).want(t, 500, "", "")
	s.handle = sell
	send(s, order("k", "{}")).wantFresh(t, 2)
}

func TestTimeoutMiddlewareOutsideEndsAWaitForALockButNotTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, orders := newShop(t), make(chan string, 9)
		s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
			err := s.locker.Do(r.Context(), "stock", func(ctx context.Context) error {
				time.Sleep(30 * time.Second)
				orders <- r.Header.Get("Idempotency-Key")
				return ctx.Err()
			})
			if err != nil {
				http.Error(w, "too slow", http.StatusServiceUnavailable) // either answer can come first
				return
			}
			sell(w, r, run)
		}
		limited := http.TimeoutHandler(s, time.Second, "too slow\n")
		for key := range 6 {
			send(limited, order(fmt.Sprint(key), "{}")).want(t, 503, "too slow\n", "")
		}
		time.Sleep(time.Hour)
		if len(orders) != 1 || <-orders != "0" {
			t.Error("an order was placed that had not begun by its deadline")
		}
		send(limited, order("0", "{}")).wantReplay(t, 1)
		send(s, order("1", "{}")).wantFresh(t, 7)
	})
}

func TestWorkLeftInTheBackgroundWaitsPastTheRequestsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t)
		var left context.Context
		s.handle = func(_ http.ResponseWriter, r *http.Request, _ int) { left = context.WithoutCancel(r.Context()) }
		send(http.TimeoutHandler(s, time.Second, ""), order("k", "{}"))
		held, err := s.locker.Lock(t.Context(), "stock")
		if err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Minute, func() { _ = held.Unlock(t.Context()) })
		if _, err := s.locker.Lock(left, "stock"); err != nil {
			t.Error(err)
		}
	})
}
