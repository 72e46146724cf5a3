package kubestore_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/once"
)

// This result is within the limits of once and idempotent, but not within the store's.
func largeResultIsNotRunAgain(t *testing.T, server *kubeserver.Server) {
	locker, large, runs := locktest.Open(t, server.URL()), make([]byte, 200<<10), 0

	guard, err := once.New(locker)
	locktest.Must(t, err)
	for delivery, size := range []int{len(large), 0} {
		result, replayed, err := guard.Do(locktest.Context(t), "large", nil, func(context.Context) ([]byte, error) {
			runs++
			return large, nil
		})
		if len(result) != size || replayed != (delivery > 0) || !errors.Is(err, once.ErrNotKept) || runs != 1 {
			t.Errorf("delivery %d: %d bytes, %v, %v, after %d runs", delivery, len(result), replayed, err, runs)
		}
	}

	middleware, err := idempotent.New(locker, idempotent.Anonymous, idempotent.Logger(nil))
	locktest.Must(t, err)
	handler := middleware.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs++
		_, _ = w.Write(large)
	}))
	runs = 0
	first, retry := httptest.NewRecorder(), httptest.NewRecorder()
	for _, w := range []http.ResponseWriter{first, retry} {
		r := httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("Idempotency-Key", "large")
		handler.ServeHTTP(w, r)
	}
	if first.Body.Len() != len(large) || retry.Code != http.StatusGone || !strings.Contains(retry.Body.String(), "already processed") || runs != 1 {
		t.Errorf("got %d bytes and then %d %.200q, after %d runs", first.Body.Len(), retry.Code, retry.Body, runs)
	}
}
