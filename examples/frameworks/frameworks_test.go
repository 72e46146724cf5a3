// Package frameworks_test shows baton with libraries that need no adapter: chi,
// robfig/cron, goose and GORM. It is a module of its own, so that they stay out of
// baton's go.mod.
package frameworks_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/robfig/cron/v3"

	"github.com/baton/baton"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/memstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLocker(t *testing.T, store *memstore.Store) *baton.Locker {
	locker, err := baton.New(store)
	must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func TestChiRunsAFailureAgainAndReplaysAnOrder(t *testing.T) {
	guard, err := idempotent.New(newLocker(t, memstore.New()), idempotent.Anonymous)
	must(t, err)
	statuses, runs := []int{http.StatusInternalServerError, http.StatusCreated, http.StatusCreated}, 0
	createOrder := func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "order", statuses[runs])
		runs++
	}
	router := chi.NewRouter()
	router.With(guard.Wrap).Post("/createOrder", createOrder)

	for _, want := range statuses {
		answer := httptest.NewRecorder()
		router.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/createOrder", strings.NewReader("{}")))
		if answer.Code != want || !strings.Contains(answer.Body.String(), "order") {
			t.Errorf("got %d %q, want %d", answer.Code, answer.Body, want)
		}
	}
	if runs != 2 {
		t.Errorf("the handler ran %d times, want 2", runs)
	}
}

func scheduleReport(ctx context.Context, c *cron.Cron, guard *once.Guard, report func(context.Context) ([]byte, error), failed func(error)) error {
	_, err := c.AddFunc("0 * * * *", func() {
		tick := time.Now().UTC().Round(time.Hour).Format(time.RFC3339)
		if _, _, err := guard.Do(ctx, "report/"+tick, nil, report); err != nil && !errors.Is(err, once.ErrInFlight) {
			failed(err)
		}
	})
	return err
}

func TestRobfigCronRunsEachTickOnceAndAnotherHostTakesAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		var runs, failures atomic.Int32
		report := func(context.Context) ([]byte, error) {
			if runs.Add(1) == 1 {
				return nil, errors.New("no luck")
			}
			return nil, nil
		}
		for range 3 {
			guard, err := once.New(newLocker(t, store), once.Wait(time.Minute), once.RetryInterrupted()) // a report is safe to repeat
			must(t, err)
			c := cron.New(cron.WithLocation(time.UTC))
			must(t, scheduleReport(t.Context(), c, guard, report, func(error) { failures.Add(1) }))
			c.Start()
			defer c.Stop()
		}
		time.Sleep(4*time.Hour + time.Minute)
		if runs.Load() != 5 || failures.Load() != 1 {
			t.Errorf("4 ticks made %d runs with %d failures, want 5 with 1", runs.Load(), failures.Load())
		}
	})
}
