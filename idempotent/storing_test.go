package idempotent_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/store/memstore"
)

func TestResponseOfAHandlerThatLostItsLockIsNotReplayedAsComplete(t *testing.T) {
	s := newShop(t)
	s.handle = func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = io.WriteString(w, "row 1\nrow 2\n")
		s.loseLocks(t)
		<-r.Context().Done()
	}
	send(s, order("k", "{}"))
	send(s, order("k", "{}")).wantProblem(t, 410, "may be incomplete")
	s.wantRuns(t, 1)
}

func TestAnswerThatAsksForTheRequestAgainIsNotStored(t *testing.T) {
	for _, c := range []struct {
		status int
		header string
		stored bool
	}{
		{301, "", false}, {307, "", false}, {308, "", false}, {401, "", false}, {407, "", false}, {411, "", false},
		{415, "", false}, {417, "", false}, {421, "", false}, {425, "", false}, {426, "", false}, {428, "", false},
		{431, "", false}, {400, "WWW-Authenticate", false}, {400, "Retry-After", false}, {413, "Retry-After", false},
		{302, "", true}, {303, "", true}, {303, "Retry-After", true}, {202, "Retry-After", true}, {400, "", true},
		{403, "", false}, {406, "", false}, {412, "", false}, {423, "", false}, {402, "", true}, {404, "", true},
	} {
		for _, opt := range []idempotent.Option{nil, idempotent.StoreErrors()} {
			s := newShop(t, opt)
			s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) {
				if c.header != "" {
					w.Header().Set(c.header, "1")
				}
				w.WriteHeader(c.status)
			}
			send(s, order("k", "{}")).want(t, c.status, "", "")
			s.handle = sell
			if r := send(s, order("k", "{}")); (r.Code == c.status) != c.stored {
				t.Errorf("after %d %s, the retry got %d", c.status, c.header, r.Code)
			}
		}
	}
}

func TestStoreIf(t *testing.T) {
	for status, stored := range map[int]bool{201: true, 403: true, 503: true, 400: false, 303: false} {
		s := newShop(t, idempotent.StoreIf(func(status int) bool { return status == 201 || status == 403 || status == 503 }))
		s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(status) }
		send(s, order("k", "{}"))
		if r := send(s, order("k", "{}")); r.Code != status || (s.runs.Load() == 1) != stored {
			t.Errorf("after %d, the retry got %d in run %d", status, r.Code, s.runs.Load())
		}
	}
}

// A crampedStore can be read, but takes no value above its room.
type crampedStore struct {
	*memstore.Store
	room atomic.Int64
}

func (s *crampedStore) SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error {
	if int64(len(value)) > s.room.Load() {
		return errors.New("no space left")
	}
	return s.Store.SaveResponse(ctx, key, value, keep)
}

func (s *crampedStore) SwapResponse(ctx context.Context, key string, old, value []byte, keep time.Duration) ([]byte, error) {
	if int64(len(value)) > s.room.Load() {
		return nil, errors.New("no space left")
	}
	return s.Store.SwapResponse(ctx, key, old, value, keep)
}

func TestStoreThatTakesNoMarkRunsNothing(t *testing.T) {
	responses := &crampedStore{Store: memstore.New()}
	s := newShop(t, idempotent.Responses(responses))
	send(s, order("a", "{}")).wantProblem(t, 503, "not processed")
	responses.room.Store(1000)
	send(s, order("a", "{}")).wantFresh(t, 1)
}

func TestStoreWithoutMarksThatTakesNoWritesTurnsNewRequestsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		responses := &crampedStore{Store: memstore.New()}
		s := newShop(t, idempotent.Responses(struct{ driver.Responses }{responses}))
		responses.room.Store(1000)
		send(s, order("a", "{}")).wantFresh(t, 1)

		responses.room.Store(0)
		send(s, order("b", "{}")).wantFresh(t, 2)
		send(s, order("b", "{}")).wantProblem(t, 503, "not processed")
		send(s, order("c", "{}")).wantProblem(t, 503, "not processed")
		send(s, order("a", "{}")).wantReplay(t, 1)

		responses.room.Store(1000)
		send(s, order("c", "{}")).wantFresh(t, 3)
	})
}

func TestResponseThatTheStoreWillNotTakeIsNotRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		responses, body := &crampedStore{Store: memstore.New()}, strings.Repeat("x", 2000)
		responses.room.Store(1000)
		s := newShop(t, idempotent.Responses(responses))
		s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) { _, _ = io.WriteString(w, body) }
		send(s, order("k", "{}")).want(t, 200, body, "")
		send(s, order("k", "{}")).wantProblem(t, 410, "already processed, with status 200")
		s.wantRuns(t, 1)
	})
}
