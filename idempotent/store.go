package idempotent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/problem"
)

const (
	// storeTimeout bounds one request to the store.
	storeTimeout = 5 * time.Second
	// savePatience is how long a save is retried. A failed save lets a
	// duplicate run, so it is worth sitting out a failover.
	savePatience = 15 * time.Second
)

// load returns nil if no response is stored.
func (g *Guard) load(q *request) (*record, error) {
	ctx, cancel := context.WithTimeout(q.Context(), storeTimeout)
	defer cancel()
	value, err := g.responses.LoadResponse(ctx, q.id)
	if err != nil || value == nil {
		return nil, err
	}
	return decodeRecord(value)
}

// save needs no lock, since the store keeps the first response that it gets.
func (g *Guard) save(q *request, rec *record, tooLarge bool) {
	rec.payload = q.payload
	value := rec.encode()
	if tooLarge || len(value) > maxRecord {
		g.warn(q.Request, "the response is too large to store, so a retry gets 410", nil)
		g.save(q, problemRecord(problem.Problem{Status: http.StatusGone, Detail: fmt.Sprintf(
			"This request was already processed, with status %d, but its response was too large to keep.", rec.status)}), false)
		return
	}
	keep := g.dedupe
	if q.keyed {
		keep = g.keep
	}
	limit := time.Now().Add(savePatience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		ctx, cancel := context.WithTimeout(q.Context(), storeTimeout)
		err := g.responses.SaveResponse(ctx, q.id, value, keep)
		cancel()
		if err == nil {
			return
		}
		if final(err) || time.Now().After(limit) {
			g.warn(q.Request, "the response was not stored, so a retry may run again", err)
			return
		}
		time.Sleep(pause)
	}
}

func final(err error) bool {
	return errors.Is(err, driver.ErrRefused) || errors.Is(err, driver.ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
}
