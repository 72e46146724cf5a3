package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/baton/baton/idempotent"
)

const (
	maxBody  = 4096
	nameRule = "1 to 100 bytes of text"
)

// A problem is an error that the client can do something about.
type problem struct {
	Status int    `json:"status"`
	Field  string `json:"field,omitempty"`
	Detail string `json:"detail"`
}

func (p problem) Error() string { return strings.TrimSpace(p.Field + " " + p.Detail) }

var errUnknownItem = problem{http.StatusNotFound, "item", "is not sold here"}

func validName(s string) bool {
	return s != "" && len(s) <= 100 && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// userID believes the client. A real service takes it from a verified session.
func userID(r *http.Request) string { return r.Header.Get("X-User") }

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !validName(userID(r)) {
			fail(w, problem{http.StatusBadRequest, "X-User", "must name the buyer, in " + nameRule})
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *shop) createOrder(w http.ResponseWriter, r *http.Request) {
	o, err := readOrder(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		fail(w, err)
		return
	}
	o.ID, o.User, o.requestKey = rand.Text(), userID(r), idempotent.Key(r.Context())
	if o.requestKey == "" && idempotent.Interrupted(r.Context()) {
		fail(w, problem{http.StatusUnprocessableEntity, "Idempotency-Key", "is missing, and an interrupted copy of this request may have made an order"})
		return
	}
	if o, err = s.sell(r.Context(), o); err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusCreated, "application/json", o)
}

func readOrder(body io.Reader) (o order, err error) {
	data, err := io.ReadAll(body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return o, problem{http.StatusRequestEntityTooLarge, "body", "is too large for an order"}
	}
	var fields struct{ Item, Quantity json.RawMessage }
	switch {
	case err != nil || json.Unmarshal(data, &fields) != nil:
		return o, problem{http.StatusBadRequest, "body", `must be JSON such as {"item": "phone", "quantity": 1}`}
	case json.Unmarshal(fields.Item, &o.Item) != nil || o.Item == "":
		return o, problem{http.StatusBadRequest, "item", "must be the name of an item"}
	case json.Unmarshal(fields.Quantity, &o.Quantity) != nil || o.Quantity < 1:
		return o, problem{http.StatusBadRequest, "quantity", "must be a whole number above zero"}
	}
	return o, nil
}

func (s *shop) getStock(w http.ResponseWriter, r *http.Request) {
	st, err := s.db.stock(r.Context(), s.db, r.PathValue("item"))
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, "application/json", st)
}

func (s *shop) getOrders(w http.ResponseWriter, r *http.Request) {
	st, err := s.db.stock(r.Context(), s.db, r.PathValue("item"))
	if err != nil {
		fail(w, err)
		return
	}
	orders, err := s.db.orders(r.Context(), s.db, "item", st.Item)
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, "application/json", orders)
}

// fail answers 503 for all that is not the client's doing: a long wait, a lost
// lock, an outage. That answer is not stored, so a retry runs again.
func fail(w http.ResponseWriter, err error) {
	p, ok := errors.AsType[problem](err)
	if !ok {
		slog.Warn("request failed", "err", err)
		p = problem{Status: http.StatusServiceUnavailable, Detail: "try again, with the same Idempotency-Key"}
		w.Header().Set("Retry-After", "1")
	}
	p.Detail = p.Error()
	reply(w, p.Status, "application/problem+json", p)
}

func reply[T any](w http.ResponseWriter, status int, contentType string, body T) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
