package idempotent_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

func TestDuplicateGets409AndThenTheResponse(t *testing.T) {
	for _, key := range []string{"k", ""} {
		s := newShop(t)
		entered, resume := s.stall(sell)
		first := sendLater(s, order(key, "{}"))
		<-entered
		if r := send(s, order(key, "{}")).wantProblem(t, 409, "still being processed"); r.Header().Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
		resume()
		(<-first).wantFresh(t, 1)
		send(s, order(key, "{}")).wantReplay(t, 1)
		if n, claims := s.replays.Load(), s.claims(t); n != 1 || len(claims) != 0 {
			t.Errorf("%d replays were reported, and %v is left", n, claims)
		}
	}
}

func TestResponsesExpire(t *testing.T) {
	for _, c := range []struct {
		key  string
		opt  idempotent.Option
		keep time.Duration
	}{
		{"k", nil, 24 * time.Hour},
		{"", nil, 10 * time.Second},
		{"k", idempotent.Keep(time.Minute), time.Minute},
		{"", idempotent.Dedupe(time.Hour), time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newShop(t, c.opt)
			s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
				time.Sleep(time.Minute) // the time counts from the response
				sell(w, r, run)
			}
			send(s, order(c.key, "{}")).wantFresh(t, 1)
			time.Sleep(c.keep - time.Millisecond)
			send(s, order(c.key, "{}")).wantReplay(t, 1)
			time.Sleep(time.Millisecond)
			send(s, order(c.key, "{}")).wantFresh(t, 2)
		})
	}
}

func TestWaitingDuplicate(t *testing.T) {
	fail := func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(500) }
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, idempotent.Wait(time.Minute))
		entered, resume := s.stall(sell)
		first := sendLater(s, order("k", "{}"))
		<-entered
		send(s, order("k", "{}")).wantProblem(t, 409, "")
		same, other := sendLater(s, order("k", "{}")), sendLater(s, order("k", "[]"))
		synctest.Wait()
		resume()
		(<-first).wantFresh(t, 1)
		(<-same).wantReplay(t, 1)
		(<-other).wantProblem(t, 422, "another payload")

		s = newShop(t, idempotent.Wait(time.Minute))
		entered, resume = s.stall(fail)
		first = sendLater(s, order("k", "{}"))
		<-entered
		same = sendLater(s, order("k", "{}"))
		synctest.Wait()
		resume()
		(<-first).want(t, 500, "", "")
		(<-same).wantFresh(t, 2)
	})
}

func TestStormRunsOnce(t *testing.T) {
	s := newShop(t, idempotent.Wait(time.Minute))
	var wg sync.WaitGroup
	for range 200 {
		wg.Go(func() {
			if r := send(s, order("k", "{}")); r.Body.String() != "order 1" {
				t.Errorf("got %d %s", r.Code, r.Body)
			}
		})
	}
	wg.Wait()
	s.wantRuns(t, 1)
}

func TestWhichStatusesAreStored(t *testing.T) {
	for status, stored := range map[int]bool{200: true, 204: true, 303: true, 400: true, 409: true, 408: false, 429: false, 500: false, 503: false} {
		for _, all := range []bool{false, true} {
			var opt idempotent.Option
			if all {
				opt = idempotent.StoreErrors()
			}
			s := newShop(t, opt)
			s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(status) }
			send(s, order("k", "{}")).want(t, status, "", "")
			if r := send(s, order("k", "{}")); r.Code != status || (s.runs.Load() == 1) != (stored || all) {
				t.Errorf("status %d, StoreErrors %v: got %d after %d runs", status, all, r.Code, s.runs.Load())
			}
		}
	}
}

// The outer guard is a proxy, whose retry finds the service still at work.
func TestInFlightAnswerOfAnInnerGuardIsNotStored(t *testing.T) {
	inner, outer := newShop(t), newShop(t, idempotent.StoreErrors())
	outer.handle = func(w http.ResponseWriter, r *http.Request, _ int) { inner.ServeHTTP(w, r) }
	entered, resume := inner.stall(sell)
	first := sendLater(inner, order("k", "{}"))
	<-entered
	send(outer, order("k", "{}")).wantProblem(t, http.StatusConflict, "still being processed")
	resume()
	(<-first).wantFresh(t, 1)
	send(outer, order("k", "{}")).wantReplay(t, 1)
}

func TestPanicFreesTheKey(t *testing.T) {
	s := newShop(t, idempotent.StoreErrors())
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		if sell(w, r, run); run == 1 {
			panic("boom")
		}
	}
	recovering := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if v := recover(); v != nil {
				http.Error(w, v.(string), 500)
			}
		}()
		s.ServeHTTP(w, r)
	})
	send(recovering, order("k", "{}")).want(t, 500, "boom\n", "")
	send(recovering, order("k", "{}")).wantFresh(t, 2)
}

func TestSilenceIsStoredAs200(t *testing.T) {
	s := newShop(t)
	s.handle = func(http.ResponseWriter, *http.Request, int) {}
	send(s, order("k", "{}")).want(t, 200, "", "")
	send(s, order("k", "{}")).want(t, 200, "", "true")
}

func TestHandlerOutlivesItsClient(t *testing.T) {
	type trace struct{}
	s := newShop(t)
	entered, resume := s.stall(func(w http.ResponseWriter, r *http.Request, run int) {
		if r.Context().Err() != nil || r.Context().Value(trace{}) != "t1" {
			t.Errorf("the context has error %v and value %v", r.Context().Err(), r.Context().Value(trace{}))
		}
		sell(w, r, run)
	})
	ctx, hangUp := context.WithCancel(context.WithValue(t.Context(), trace{}, "t1"))
	first := sendLater(s, order("k", "{}").WithContext(ctx))
	<-entered
	hangUp()
	resume()
	<-first
	send(s, order("k", "{}")).wantReplay(t, 1)
}

func TestRunThatLostItsLockOverwritesNothing(t *testing.T) {
	s := newShop(t, idempotent.RetryInterrupted())
	entered, resume := s.stall(func(w http.ResponseWriter, r *http.Request, run int) {
		<-r.Context().Done()
		if cause := context.Cause(r.Context()); !errors.Is(cause, baton.ErrLost) {
			t.Errorf("the context ended with %v", cause)
		}
		sell(w, r, run)
	})
	first := sendLater(s, order("k", "{}"))
	<-entered
	s.loseLocks(t)
	send(s, order("k", "{}")).wantFresh(t, 2)
	resume()
	(<-first).wantFresh(t, 1)
	send(s, order("k", "{}")).wantReplay(t, 2)
}

func TestHandlerThatGivesUpWithItsLockIsNoSuccess(t *testing.T) {
	s := newShop(t)
	s.handle = func(_ http.ResponseWriter, r *http.Request, _ int) {
		s.loseLocks(t)
		<-r.Context().Done()
	}
	send(s, order("k", "{}")).wantProblem(t, 503, "interrupted")
	s.handle = sell
	send(s, order("k", "{}")).wantProblem(t, 410, "may have been processed")
	s.wantRuns(t, 1)
}

func TestDuplicateDoesNotReenterTheFirstRequestsHold(t *testing.T) {
	s := newShop(t)
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		if run == 1 {
			send(s, order("k", "{}").WithContext(r.Context())).wantProblem(t, 409, "")
		}
		sell(w, r, run)
	}
	send(s, order("k", "{}")).wantFresh(t, 1)
	s.wantRuns(t, 1)
}

func TestHandlerKeepsTheHoldsOfOuterMiddleware(t *testing.T) {
	s := newShop(t)
	outer, err := s.locker.Lock(t.Context(), "account")
	if err != nil {
		t.Fatal(err)
	}
	s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
		if baton.Held(r.Context(), "account") == outer {
			sell(w, r, run)
		}
	}
	send(s, order("k", "{}").WithContext(outer.Context())).wantFresh(t, 1)
}

func TestOutageGives503(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The second shop can look responses up, but not lock.
		for _, s := range []*shop{newShop(t), newShop(t, idempotent.Responses(memstore.New()))} {
			s.store.SetOutage(true)
			send(s, order("k", "{}")).wantProblem(t, 503, "not processed")
			s.store.SetOutage(false)
			send(s, order("k", "{}")).wantFresh(t, 1)
		}
	})
}

func TestSaveSitsOutAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for outage, status := range map[time.Duration]int{10 * time.Second: 201, time.Minute: 410} {
			responses := memstore.New()
			s := newShop(t, idempotent.Responses(responses))
			s.handle = func(w http.ResponseWriter, r *http.Request, run int) {
				responses.SetOutage(run == 1)
				sell(w, r, run)
			}
			first := sendLater(s, order("k", "{}"))
			time.Sleep(outage)
			responses.SetOutage(false)
			(<-first).wantFresh(t, 1)
			if retry := send(s, order("k", "{}")); retry.Code != status {
				t.Errorf("after an outage of %v, the retry got %d", outage, retry.Code)
			}
			s.wantRuns(t, 1)
		}
	})
}

func TestUnreadableResponseOrMarkIsNotRunAgain(t *testing.T) {
	var key string
	s := newShop(t)
	s.handle = func(_ http.ResponseWriter, r *http.Request, _ int) { key = idempotent.Key(r.Context()) }
	send(s, order("k", "{}"))
	for _, value := range []string{"\x02 a later format", "\x01 damaged"} {
		for _, key := range []string{key, key + ":started"} {
			s := newShop(t, idempotent.RetryInterrupted())
			if err := s.store.SaveResponse(t.Context(), key, []byte(value), time.Hour); err != nil {
				t.Fatal(err)
			}
			send(s, order("k", "{}")).wantProblem(t, 503, "")
			send(s, order("k", "{}")).wantProblem(t, 503, "")
			s.wantRuns(t, 0)
		}
	}
}

func TestAlsoLock(t *testing.T) {
	s := newShop(t, idempotent.AlsoLock(func(_ *http.Request, body []byte) string { return string(body) }))
	other, err := s.locker.Lock(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	send(s, order("k", "a")).wantProblem(t, 409, "")
	if err := other.Unlock(t.Context()); err != nil {
		t.Fatal(err)
	}

	entered, resume := s.stall(sell)
	first := sendLater(s, order("k", "a"))
	<-entered
	if _, err := s.locker.TryLock(t.Context(), "a"); !errors.Is(err, baton.ErrBusy) {
		t.Errorf("TryLock during the run: %v", err)
	}
	send(s, order("k", "b")).wantProblem(t, 409, "") // another second name, but the same key
	resume()
	(<-first).wantFresh(t, 1)

	send(s, order("no second name", "")).wantFresh(t, 2)
	send(s, order("bad second name", "\xff")).wantProblem(t, 500, "set up wrongly")
	if claims := s.claims(t); len(claims) != 0 {
		t.Errorf("%v is left", claims)
	}
}

func TestAlsoLockOnANameThatTheRequestHoldsInAnotherStore(t *testing.T) {
	s := newShop(t, idempotent.AlsoLock(func(*http.Request, []byte) string { return "a" }))
	err := newShop(t).locker.Do(t.Context(), "a", func(ctx context.Context) error {
		send(s, order("k", "{}").WithContext(ctx)).wantFresh(t, 1)
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestNewRefusesBadArguments(t *testing.T) {
	locker := newShop(t).locker
	for name, opt := range map[string]idempotent.Option{
		"Keep": idempotent.Keep(0), "Dedupe": idempotent.Dedupe(-1), "Wait": idempotent.Wait(-1),
		"MaxBody": idempotent.MaxBody(0), "MaxResponse": idempotent.MaxResponse(8 << 20),
		"Methods: name": idempotent.Methods(), "POST,PUT": idempotent.Methods("POST,PUT"),
		"InFlight": idempotent.InFlight(nil), "Fingerprint": idempotent.Fingerprint(nil),
		"AlsoLock": idempotent.AlsoLock(nil), "Responses": idempotent.Responses(nil),
		"StoreIf": idempotent.StoreIf(nil), "Timeout": idempotent.Timeout(0),
	} {
		if _, err := idempotent.New(locker, userID, opt); !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := idempotent.New(nil, userID); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("no locker: got %v", err)
	}
	if _, err := idempotent.New(locker, nil); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("no caller: got %v", err)
	}
}

func TestStoreThatKeepsNoResponsesNeedsAnother(t *testing.T) {
	s := newShopOn(t, struct{ driver.Driver }{memstore.New()}, idempotent.Responses(memstore.New()))
	send(s, order("k", "{}")).wantFresh(t, 1)
	send(s, order("k", "{}")).wantReplay(t, 1)
	if _, err := idempotent.New(s.locker, userID); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "Responses option") {
		t.Errorf("got %v", err)
	}
}
