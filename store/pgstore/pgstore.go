// Package pgstore keeps locks in PostgreSQL tables, on the server's clock.
//
// Its URLs are libpq's: postgres://user:password@host:5432/database, or
// postgresql://. No hold or waiter ties up a connection, and it works behind
// PgBouncer in transaction mode.
package pgstore

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/sqlstore"
	"github.com/baton/baton/internal/sqlurl/pgurl"
)

func init() {
	driver.Register("postgres", open)
	driver.Register("postgresql", open)
}

//go:embed schema.sql
var schema string

// Schema returns the statements that make the store's tables, for a database
// where baton's role may not create them. They are safe to run again.
func Schema() string { return schema }

// A Store is a [driver.Driver], a [driver.Responses] and a [driver.Examiner].
type Store struct {
	*shared
	pool *pgxpool.Pool
	own  bool
}

type shared = sqlstore.Store

// An Option changes a Store.
type Option func(*sqlstore.Config)

// Poll sets the longest pause between looks at the queues that have waiters
// where NOTIFY cannot reach the client, like the URL parameter "poll". The
// default, also for zero or less, is 100 ms.
func Poll(d time.Duration) Option { return func(c *sqlstore.Config) { c.Poll = d } }

// New returns a store in the pool's database. It makes its tables on first use
// and never closes the pool. From its first wait on, it keeps one connection
// beyond the pool's limit for notifications.
func New(pool *pgxpool.Pool, opts ...Option) *Store {
	db := database{pool}
	return &Store{pool: pool, shared: sqlstore.New(sqlstore.Config{Database: db, Dialect: dialect, Bell: db, Lanes: 2}, opts)}
}

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	u, poll, err := sqlstore.CutPoll(u)
	if err != nil {
		return nil, err
	}
	config, err := pgurl.Config(u)
	if err != nil {
		return nil, err
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		// The pool goes on connecting after its caller has left, and a few
		// attempts that hang would fill it.
		config.ConnConfig.ConnectTimeout = setUpTimeout
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, fmt.Errorf("%w PostgreSQL URL: %w", driver.ErrInvalid, err)
	}
	s := New(pool, Poll(poll))
	s.own = true
	if err := sqlstore.Prepare(ctx, s.shared); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close stops the store's goroutines, and closes the pool if a URL opened it.
func (s *Store) Close() error {
	err := s.shared.Close()
	if s.own {
		// pgx takes up to 15 s over a connection whose server is silent.
		closed := make(chan struct{})
		go func() {
			s.pool.Close()
			close(closed)
		}()
		select {
		case <-closed:
		case <-time.After(time.Second):
		}
	}
	return err
}
