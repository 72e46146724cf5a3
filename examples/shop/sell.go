package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/sqlguard"
)

// patience is how long an order may wait for other orders.
const patience = 30 * time.Second

type shop struct {
	db       *database
	locker   *baton.Locker
	guard    *sqlguard.Guard
	strategy strategy
	locking  bool // the strategy is "lock"
	dedupe   bool
	work     time.Duration
}

func stockLock(item string) string { return "stock/" + item }

// A strategy checks the stock, processes the order and records it, and returns
// nil if the order is in the database. Strategies differ in what keeps another
// order from coming between the check and the record.
type strategy func(*shop, context.Context, order) error

var strategies = map[string]strategy{
	"lock":        (*shop).sellLocked,
	"pessimistic": (*shop).sellPessimistic,
	"optimistic":  (*shop).sellOptimistic,
	"none":        (*shop).sellUnprotected,
}

// sell returns the order that this request has made, now or on an earlier try.
func (s *shop) sell(ctx context.Context, o order) (order, error) {
	ctx, cancel := context.WithTimeout(ctx, patience+s.work)
	defer cancel()

	// A first look turns away unknown and sold-out items without a wait.
	_, err := s.check(ctx, s.db, o)
	if err == nil {
		err = s.strategy(s, ctx, o)
	}
	if earlier, ok := errors.AsType[placed](err); ok {
		return earlier.order, nil
	}
	return o, err
}

// sellLocked queues the buyers of an item on a lock. No transaction is open, and
// no connection in use, while they wait or during the slow work.
func (s *shop) sellLocked(ctx context.Context, o order) error {
	name := stockLock(o.Item)
	sold := false
	err := s.locker.Do(ctx, name, func(ctx context.Context) error {
		if _, err := s.check(ctx, s.db, o); err != nil {
			return err
		}
		if err := s.process(ctx, o); err != nil {
			return err
		}
		// This process may have stalled past its lease since that check. Only
		// what it reads behind the fence is sure to last until the commit.
		err := s.guard.Fenced(ctx, []string{name}, func(ctx context.Context, tx *sql.Tx) error {
			if _, err := s.check(ctx, tx, o); err != nil {
				return err
			}
			return s.db.record(ctx, tx, o)
		})
		sold = err == nil
		return err
	})
	if sold { // losing the lock after the commit undoes nothing
		return nil
	}
	return err
}

// sellPessimistic makes the buyers of an item wait in the database, for its row.
func (s *shop) sellPessimistic(ctx context.Context, o order) error {
	rows := []sqlguard.Row{{Table: "stock", Column: "item", Value: o.Item}}
	return s.guard.Pessimistic(ctx, rows, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := s.check(ctx, tx, o); err != nil {
			return err
		}
		if err := s.process(ctx, o); err != nil {
			return err
		}
		return s.db.record(ctx, tx, o)
	})
}

// sellOptimistic lets all buyers go ahead. The first to change the version wins,
// and the others start again, slow work included.
func (s *shop) sellOptimistic(ctx context.Context, o order) error {
	return s.guard.Optimistic(ctx, func(ctx context.Context, tx *sql.Tx) error {
		seen, err := s.check(ctx, tx, o)
		if err != nil {
			return err
		}
		if err := s.process(ctx, o); err != nil {
			return err
		}
		const bump = `UPDATE stock SET version = version + 1 WHERE item = ? AND version = ?`
		if err := sqlguard.Changed(tx.ExecContext(ctx, s.db.bind(bump), o.Item, seen.version)); err != nil {
			return err
		}
		return s.db.record(ctx, tx, o)
	})
}

// sellUnprotected is the bug that the others cure: it trusts the first look.
func (s *shop) sellUnprotected(ctx context.Context, o order) error {
	if err := s.process(ctx, o); err != nil {
		return err
	}
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := s.db.record(ctx, tx, o); err != nil {
		return err
	}
	return tx.Commit()
}

// placed ends a sale whose request has made an order before, on an instance that
// died before it could store the response.
type placed struct{ order order }

func (p placed) Error() string { return "already placed as order " + p.order.ID }

// check returns the item's stock if the order is new and can be filled.
func (s *shop) check(ctx context.Context, q querier, o order) (stock, error) {
	// The stock is read first, so that an earlier try's own sale is never seen
	// without its order and mistaken for another buyer's.
	st, err := s.db.stock(ctx, q, o.Item)
	if err != nil {
		return st, err
	}
	earlier, err := s.db.orders(ctx, q, "request_key", o.requestKey)
	switch {
	case err != nil:
		return st, err
	case len(earlier) > 0 && (earlier[0].Item != o.Item || earlier[0].Quantity != o.Quantity):
		return st, problem{http.StatusUnprocessableEntity, "Idempotency-Key", "was used for a different order"}
	case len(earlier) > 0:
		return st, placed{earlier[0]}
	case st.Units < o.Quantity:
		return st, problem{http.StatusGone, "quantity", fmt.Sprintf("is more than the %d in stock", max(0, st.Units))}
	}
	return st, nil
}

// process stands for what a real order takes, such as pricing and a risk check.
func (s *shop) process(ctx context.Context, o order) error {
	slog.Info("in stock; processing", "user", o.User, "item", o.Item, "quantity", o.Quantity)
	select {
	case <-time.After(s.work):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
