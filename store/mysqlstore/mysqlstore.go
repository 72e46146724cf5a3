// Package mysqlstore keeps locks in MySQL or MariaDB tables, on the server's
// clock.
//
// Its URLs are mysql://user:password@host:3306/database, or mariadb://. No hold
// or waiter ties up a connection. All clients must write to the same server.
package mysqlstore

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"maps"
	"net/url"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/sqlstore"
	"github.com/baton/baton/internal/sqlurl/mysqlurl"
)

func init() {
	driver.Register("mysql", open)
	driver.Register("mariadb", open)
}

// connections is the size of a pool that a URL opens.
const connections = 8

//go:embed schema.sql
var schema string

// Schema returns the statements that make the store's tables, for a database
// where baton's user may not create them. They are safe to run again.
func Schema() string { return schema }

// A Store is a [driver.Driver], a [driver.Responses] and a [driver.Examiner].
type Store struct {
	*shared
	db  *database
	own bool
}

type shared = sqlstore.Store

// An Option changes a Store.
type Option func(*sqlstore.Config)

// Poll sets the longest pause between looks at the queues that have waiters,
// like the URL parameter "poll". The default, also for zero or less, is 100 ms.
func Poll(d time.Duration) Option { return func(c *sqlstore.Config) { c.Poll = d } }

// New returns a store in the database of a pool from go-sql-driver/mysql. It
// makes its tables on first use and never closes the pool.
//
// With multiStatements=true in the pool's DSN, a transaction is one round trip.
// Without it there are about ten, and a client that is paused between them
// blocks others for three seconds.
func New(db *sql.DB, opts ...Option) *Store {
	d := &database{db: db}
	return &Store{db: d, shared: sqlstore.New(sqlstore.Config{Database: d, Dialect: dialect, Lanes: 2}, opts)}
}

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	u, poll, err := sqlstore.CutPoll(u)
	if err != nil {
		return nil, err
	}
	db, err := mysqlurl.Open(u, func(c *mysql.Config) {
		session := map[string]string{"autocommit": "1"}
		maps.Copy(session, c.Params)
		c.Params, c.MultiStatements, c.RejectReadOnly = session, true, true
	})
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	s := New(db, Poll(poll))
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
		err = errors.Join(err, s.db.db.Close())
	}
	return err
}
