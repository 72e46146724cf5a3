package runonce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

const (
	// requestTimeout bounds one request to the store.
	requestTimeout = 5 * time.Second
	// saveRetryTime is how long a save is retried. A failed save lets a
	// duplicate run, so it is worth sitting out a failover.
	saveRetryTime = 15 * time.Second
)

// Probe checks that the store takes a value.
func Probe(ctx context.Context, store driver.Responses) error {
	return request(ctx, func(ctx context.Context) error {
		return store.SaveResponse(ctx, "probe", []byte{1}, time.Millisecond)
	})
}

// load returns nil if the store is sure that it has no value.
func (r *Runner) load(ctx context.Context, id string) (value []byte, err error) {
	err = request(ctx, func(ctx context.Context) (err error) {
		value, err = r.Responses.LoadResponse(ctx, id)
		return err
	})
	return value, err
}

// store needs no lock, since the store keeps the first value that it gets.
func (r *Runner) store(ctx context.Context, c Call, out Outcome) error {
	if out.Value == nil {
		out = Outcome{Value: out.Notice}
	}
	if out.Value == nil {
		return nil
	}
	err := r.saveWithRetries(ctx, c, out.Value)
	if err == nil {
		return nil
	}
	// The cause is only text, since its kinds would say that nothing has run.
	cause := err.Error()
	if out.Notice != nil && r.save(ctx, c, out.Notice) == nil {
		return fmt.Errorf("%w, but a duplicate will not run: %s", ErrNotKept, cause)
	}
	r.saveFailed.Store(true)
	return fmt.Errorf("%w, so a duplicate may run: %s", ErrNotKept, cause)
}

func (r *Runner) saveWithRetries(ctx context.Context, c Call, value []byte) error {
	limit := time.Now().Add(saveRetryTime)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := r.save(ctx, c, value)
		if err == nil || storekit.IsFinal(err) || time.Now().After(limit) {
			return err
		}
		time.Sleep(pause)
	}
}

func (r *Runner) save(ctx context.Context, c Call, value []byte) error {
	for _, id := range c.IDs {
		err := request(ctx, func(ctx context.Context) error { return r.Responses.SaveResponse(ctx, id, value, c.Keep) })
		if err != nil {
			return err
		}
	}
	return nil
}

// request makes one request to the store, and classes its error as package baton does.
func request(ctx context.Context, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := call(limited)
	if err == nil || storekit.IsFinal(err) {
		return err
	}
	return errors.Join(context.Cause(ctx), fmt.Errorf("%w: %w", baton.ErrUnavailable, storekit.Cause(err)))
}
