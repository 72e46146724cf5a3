package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

const (
	// defaultConnections is for a pool that has no limit of its own.
	defaultConnections = 8
	// narrowFor is how long a client makes do with one connection after another was refused.
	narrowFor = 5 * time.Second
)

// An access is this client's use of one database's connections.
type access struct {
	db Database
	// regular admits the requests that are not urgent. It leaves one connection to the
	// urgent ones, which on a pool of one wait for a single request at most.
	regular chan struct{}
	// Until narrowUntil, single admits every request. Regular ones first pass
	// beforeSingle, so that an urgent one has just one of them ahead.
	single, beforeSingle chan struct{}
	narrowUntil          atomic.Pointer[time.Time]
	running              atomic.Int32
	refusals             atomic.Int32  // connections refused in a row
	used                 chan struct{} // signalled after a request

	usage    atomic.Pointer[usage] // nil until it has been read
	crowded  atomic.Bool           // the latest usage was above fair, even one that sitOutRush has dropped
	beat     time.Time             // a random moment in the past, from which onBeat counts
	listener atomic.Pointer[context.CancelFunc]
}

func newAccess(db Database, connections int) *access {
	return &access{
		db: db, regular: make(chan struct{}, max(1, connections-1)), beat: time.Now().Add(-rand.N(renewalPeriod)),
		single: make(chan struct{}, 1), beforeSingle: make(chan struct{}, 1), used: make(chan struct{}, 1),
	}
}

// request waits for a connection, makes one request and classifies its error.
func (s *Store) request(ctx context.Context, db Database, request func(context.Context, Database) error) error {
	a := s.access[db]
	if !Urgent(ctx) {
		if err := enter(ctx, a.regular); err != nil {
			return err
		}
		defer func() { <-a.regular }()
	}
	if until := a.narrowUntil.Load(); until != nil && time.Now().Before(*until) {
		if !Urgent(ctx) {
			if err := enter(ctx, a.beforeSingle); err != nil {
				return err
			}
			defer func() { <-a.beforeSingle }()
		}
		if err := enter(ctx, a.single); err != nil {
			return err
		}
		defer func() { <-a.single }()
	}
	shared := a.running.Add(1) > 1
	err := request(ctx, db)
	shared = a.running.Add(-1) > 0 || shared
	storekit.Signal(a.used)
	if err == nil {
		a.refusals.Store(0)
		return nil
	}
	switch err = db.Classify(err); {
	case errors.Is(err, ErrFull):
		a.narrowUntil.Store(new(time.Now().Add(narrowFor)))
		a.stopListening()
		if shared { // the other request may have a connection, which will soon be free
			return fmt.Errorf("%w: %w", ErrAgain, &driver.NotNow{Err: err})
		}
		return a.notNow(ctx, err)
	case errors.Is(err, ErrLogin) && s.prepared.Load(): // as while a password is being changed
		return a.notNow(ctx, err)
	case errors.Is(err, ErrLogin):
		return fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	return err
}

func enter(ctx context.Context, places chan<- struct{}) error {
	select {
	case places <- struct{}{}: // without asking for ctx.Done, which can allocate
		return nil
	default:
	}
	select {
	case places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for a connection: %w", ctx.Err())
	}
}

// notNow spaces out the attempts to connect, each of which costs the server a login.
// Holders go on trying at their own pace, and so get the next connection that is free.
func (a *access) notNow(ctx context.Context, err error) error {
	if Urgent(ctx) {
		return &driver.NotNow{Err: err}
	}
	return &driver.NotNow{After: storekit.Backoff(int(a.refusals.Add(1))-1, 250*time.Millisecond, 2*time.Second), Err: err}
}

func (a *access) stopListening() {
	if stop := a.listener.Load(); stop != nil {
		(*stop)()
	}
}
