package idempotent_test

import (
	"context"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/idempotent"
	_ "github.com/baton/baton/store/memstore"
)

func userID(r *http.Request) string { return r.Header.Get("X-User") }

func openLocker() *baton.Locker {
	locker, err := baton.Open(context.Background(), "memory://")
	if err != nil {
		log.Fatal(err)
	}
	return locker
}

// click posts an order, with an Idempotency-Key unless key is empty.
func click(h http.Handler, key, order string) {
	r := httptest.NewRequest("POST", "/createOrder", strings.NewReader(order))
	r.Header.Set("X-User", "ann")
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	fmt.Printf("%d %s replayed=%q\n", w.Code, strings.TrimSpace(w.Body.String()), w.Header().Get("Idempotent-Replayed"))
}

func orderCounter() http.Handler {
	orders := 0
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		orders++
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, "order %d", orders)
	})
}

func Example() {
	locker, createOrder, mux := openLocker(), orderCounter(), http.NewServeMux()
	defer func() { _ = locker.Close() }()

	guard, err := idempotent.New(locker, userID)
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /createOrder", guard.Wrap(createOrder))

	click(mux, "", `{"item": "phone", "quantity": 1}`)
	click(mux, "", `{"quantity":1,"item":"phone"}`)
	click(mux, "", `{"item": "phone", "quantity": 2}`)
	// Output:
	// 201 order 1 replayed=""
	// 201 order 1 replayed="true"
	// 201 order 2 replayed=""
}

func ExampleKey() {
	locker := openLocker()
	defer func() { _ = locker.Close() }()
	guard, err := idempotent.New(locker, userID, idempotent.RetryInterrupted())
	if err != nil {
		log.Fatal(err)
	}

	unique := map[string]bool{} // stands for a unique column of the orders table
	h := guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := idempotent.Key(r.Context())
		if unique[key] {
			_, _ = fmt.Fprint(w, "the order from before")
			return
		}
		unique[key] = true
		http.Error(w, "failed after the commit", http.StatusInternalServerError)
	}))

	click(h, "8e03978e", `{}`)
	click(h, "8e03978e", `{}`)
	// Output:
	// 500 failed after the commit replayed=""
	// 200 the order from before replayed=""
}

func ExampleGuard_Forget() {
	locker, ctx := openLocker(), context.Background()
	defer func() { _ = locker.Shutdown(ctx) }()
	guard, err := idempotent.New(locker, userID, idempotent.Timeout(time.Millisecond), idempotent.Logger(nil))
	if err != nil {
		log.Fatal(err)
	}

	var requestKey string
	slow := guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestKey = idempotent.Key(r.Context())
		<-r.Context().Done()
		http.Error(w, "the bank did not answer", http.StatusBadGateway)
	}))
	click(slow, "8e03978e", `{}`)

	// The bank says that it made no charge.
	if err := guard.Forget(ctx, requestKey); err != nil {
		log.Fatal(err)
	}
	click(guard.Wrap(orderCounter()), "8e03978e", `{}`)
	// Output:
	// 502 the bank did not answer replayed=""
	// 201 order 1 replayed=""
}

func ExampleInFlight() {
	locker := openLocker()
	defer func() { _ = locker.Close() }()

	patience := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "请不要重复点击！", http.StatusConflict)
	})
	guard, err := idempotent.New(locker, userID, idempotent.InFlight(patience))
	if err != nil {
		log.Fatal(err)
	}

	var h http.Handler
	h = guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		click(h, "", `{}`) // the second click comes while the first is at work
		_, _ = fmt.Fprint(w, "order 1")
	}))
	click(h, "", `{}`)
	// Output:
	// 409 请不要重复点击！ replayed=""
	// 200 order 1 replayed=""
}

func ExampleFingerprint() {
	locker := openLocker()
	defer func() { _ = locker.Close() }()

	withoutTime := func(_ *http.Request, body []byte) []byte {
		var fields map[string]json.RawMessage
		if json.Unmarshal(body, &fields) != nil {
			return body
		}
		delete(fields, "clickedAt")
		rest, _ := json.Marshal(fields)
		return rest
	}
	guard, err := idempotent.New(locker, userID, idempotent.Fingerprint(withoutTime))
	if err != nil {
		log.Fatal(err)
	}

	h := guard.Wrap(orderCounter())
	click(h, "", `{"item": "phone", "clickedAt": 1001}`)
	click(h, "", `{"item": "phone", "clickedAt": 1187}`)
	// Output:
	// 201 order 1 replayed=""
	// 201 order 1 replayed="true"
}

func ExampleAlsoLock() {
	locker := openLocker() // beside a Spring service: redis://host:6379?layout=plain
	defer func() { _ = locker.Close() }()

	springKey := func(_ *http.Request, body []byte) string {
		return fmt.Sprintf("%X", md5.Sum(body))
	}
	guard, err := idempotent.New(locker, userID, idempotent.AlsoLock(springKey))
	if err != nil {
		log.Fatal(err)
	}

	click(guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, baton.Held(r.Context(), "99914B932BD37A50B983C5E7C90AE93B") != nil)
	})), "", `{}`)
	// Output: 200 true replayed=""
}
