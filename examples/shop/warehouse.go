package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/baton/baton/sqlguard"
)

// The warehouse opens the stock to sellers that have no driver for its database,
// such as the examples in Java, Python and Node:
//
//	GET  /warehouse/phone?token=7                      the units in stock
//	POST /warehouse/phone?token=7&user=ann&quantity=2  records an order, and gives its ID
//
// Like a database, it records what it is told, even below zero. The seller holds
// the item's lock from its read to its write, and sends the token with both.

func (s *shop) readUnits(w http.ResponseWriter, r *http.Request) {
	var st stock
	err := s.fenced(r, func(ctx context.Context, tx *sql.Tx) (err error) {
		st, err = s.db.stock(ctx, tx, r.PathValue("item"))
		return err
	})
	replyText(w, strconv.FormatInt(st.Units, 10), err)
}

func (s *shop) recordSale(w http.ResponseWriter, r *http.Request) {
	quantity, err := strconv.ParseInt(r.FormValue("quantity"), 10, 32)
	o := order{ID: rand.Text(), User: r.FormValue("user"), Item: r.PathValue("item"), Quantity: quantity}
	switch {
	case err != nil || quantity < 1:
		err = problem{http.StatusBadRequest, "quantity", "must be a whole number above zero"}
	case !validName(o.User):
		err = problem{http.StatusBadRequest, "user", "must name the buyer, in " + nameRule}
	default:
		err = s.fenced(r, func(ctx context.Context, tx *sql.Tx) error { return s.db.record(ctx, tx, o) })
	}
	replyText(w, o.ID, err)
}

// fenced runs fn in a transaction. It refuses a seller that stalled past its
// lease, once the next holder has read or written the stock.
func (s *shop) fenced(r *http.Request, fn sqlguard.TxFunc) error {
	ctx, item := r.Context(), r.PathValue("item")
	token, err := strconv.ParseInt(r.FormValue("token"), 10, 64)
	if err != nil || token < 1 {
		return problem{http.StatusBadRequest, "token", "must be that of a hold on the item's lock"}
	}
	if _, err := s.db.stock(ctx, s.db, item); err != nil {
		return err
	}
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if s.locking {
		if err := s.guard.Fence(ctx, tx, stockLock(item), token); errors.Is(err, sqlguard.ErrStale) {
			return problem{http.StatusConflict, "token", "is older than that of a later holder"}
		} else if err != nil {
			return err
		}
	}
	if err := fn(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

func replyText(w http.ResponseWriter, text string, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, text) // fails only if the client has gone
}
