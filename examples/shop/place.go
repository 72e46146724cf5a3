package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/baton/baton"
	"github.com/baton/baton/once"
)

// place takes an order from the queue or from gRPC, and returns it as JSON. The
// sale and that answer are committed together, so however often the order is
// delivered, and wherever an instance dies, it is sold once.
func (s *shop) place(ctx context.Context, user, key string, body []byte) ([]byte, error) {
	o, err := readOrder(bytes.NewReader(body))
	switch {
	case err != nil:
		return nil, err
	case !validName(user):
		return nil, problem{http.StatusBadRequest, "user", "must name the buyer, in " + nameRule}
	case !validName(key):
		return nil, problem{http.StatusBadRequest, "key", "must be the same for each delivery of an order, in " + nameRule}
	case !validName(o.Item):
		return nil, errUnknownItem
	}
	o.ID, o.User = rand.Text(), user
	if !s.dedupe {
		key = o.ID // every delivery passes for a new order
	}
	ctx, cancel := context.WithTimeout(ctx, patience+s.work)
	defer cancel()
	if !s.locking {
		return s.placeOnce(ctx, key, o)
	}
	// All who write the stock must use the same guard, so queue with HTTP's orders.
	var answer []byte
	err = s.locker.Do(ctx, stockLock(o.Item), func(ctx context.Context) (err error) {
		answer, err = s.placeOnce(ctx, key, o)
		return err
	})
	if answer != nil { // losing the lock after the commit undoes nothing
		return answer, nil
	}
	return nil, err
}

func (s *shop) placeOnce(ctx context.Context, key string, o order) ([]byte, error) {
	payload := fmt.Appendf(nil, "%d %s", o.Quantity, o.Item)
	answer, _, err := s.guard.Once(ctx, o.User+"\n"+key, payload, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
		if err := s.reserve(ctx, tx, o.Item); err != nil {
			return nil, err
		}
		if _, err := s.check(ctx, tx, o); err != nil {
			return nil, err
		}
		if err := s.process(ctx, o); err != nil {
			return nil, err
		}
		if err := s.db.record(ctx, tx, o); err != nil {
			return nil, err
		}
		return json.Marshal(o)
	})
	if errors.Is(err, once.ErrMismatch) {
		err = problem{http.StatusUnprocessableEntity, "key", "was used for a different order"}
	}
	return answer, err
}

// reserve keeps other orders for the item out until tx ends: with the fence if the
// lock is held, and otherwise by writing its row.
func (s *shop) reserve(ctx context.Context, tx *sql.Tx, item string) error {
	if lock := baton.Held(ctx, stockLock(item)); lock != nil {
		return s.guard.Fence(ctx, tx, stockLock(item), lock.Token())
	}
	_, err := tx.ExecContext(ctx, s.db.bind(`UPDATE stock SET version = version + 1 WHERE item = ?`), item)
	return err
}
