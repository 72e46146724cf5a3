// Package mysqlstore keeps locks in MySQL or MariaDB tables, on the server's
// clock.
//
// Its URLs are mysql://user:password@host:3306/database, or mariadb://. No hold
// or waiter ties up a connection. With several hosts in the URL, requests go to
// the one that takes writes.
package mysqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/address"
	"github.com/baton/baton/internal/storekit/mysqlurl"
	"github.com/baton/baton/internal/storekit/password"
)

func init() {
	address.Register("mysql", mysqlurl.Parse, open)
	address.Register("mariadb", mysqlurl.Parse, open)
}

// connections is the size of a pool that a URL opens.
const connections = 8

//go:embed schema.sql
var schema string

// Schema returns the statements that make the store's tables, for a database
// where baton's user may not create them. They are safe to run again.
func Schema() string { return schema }

// A Store is a [driver.Driver], a [driver.Responses], a [driver.Carrier] and a [driver.Examiner].
type Store struct{ *shared }

type shared = sqlstore.Store

// An Option changes a Store.
type Option func(*settings)

type settings struct {
	grace    time.Duration
	poll     time.Duration
	alone    bool
	password *password.Source
}

// WithoutReplicas lets locking go on while semi-synchronous replication has
// fallen back to asynchronous, like the URL parameter "replicas=0". A primary
// that is deposed and runs on can then give a second holder.
func WithoutReplicas() Option { return func(s *settings) { s.alone = true } }

// FailoverGrace sets how long nothing is granted after the server may have forgotten
// locks in a failover, restart or restore, like the URL parameter "failover_grace".
// The default, also for less than zero, is 10 s. Zero turns the wait off, which can
// give a second holder.
func FailoverGrace(d time.Duration) Option {
	return func(s *settings) { s.grace = storekit.GraceOrDefault(d) }
}

// Poll sets the longest pause between looks at a queue while a waiter is near
// its front, like the URL parameter "poll". The default, also for zero or less,
// is 100 ms.
func Poll(d time.Duration) Option { return func(s *settings) { s.poll = d } }

// New returns a store in the database of a pool from go-sql-driver/mysql. It
// makes its tables on first use and never closes the pool.
//
// With multiStatements=true in the pool's DSN, a transaction is one round trip.
// Without it there are about ten, and a client that is paused between them
// blocks others for three seconds.
func New(db *sql.DB, opts ...Option) *Store {
	return newStore([]*sql.DB{db}, false, sqlstore.Apply(settings{grace: storekit.DefaultGrace}, opts))
}

func newStore(pools []*sql.DB, own bool, with settings) *Store {
	config := sqlstore.Config{Lanes: 2, Poll: with.poll, Grace: with.grace, Connections: pools[0].Stats().MaxOpenConnections}
	for _, db := range pools {
		config.Hosts = append(config.Hosts, &database{db: db, readCommitted: own, oneOfMany: len(pools) > 1, alone: with.alone, password: with.password})
	}
	s := &Store{shared: sqlstore.New(config)}
	if own {
		sqlstore.Own(s.shared, func() (err error) {
			for _, db := range pools {
				err = errors.Join(err, db.Close())
			}
			return err
		})
	}
	return s
}

func open(ctx context.Context, target *mysqlurl.Target) (driver.Driver, error) {
	poll, err := sqlstore.ReadPoll(target.Params)
	if err != nil {
		return nil, err
	}
	grace, err := sqlstore.ReadGrace(target.Params)
	if err != nil {
		return nil, err
	}
	replicas, alone := target.Params["replicas"]
	if alone && replicas != "0" {
		return nil, fmt.Errorf("%w MySQL URL: replicas=%q is not 0; the server decides how many replicas must confirm", driver.ErrInvalid, replicas)
	}
	source := password.From(ctx)
	connectors, err := target.Connectors(func(c *mysql.Config) {
		session := map[string]string{"autocommit": "1"}
		maps.Copy(session, c.Params)
		c.Params, c.MultiStatements = session, true
		if source != nil {
			_ = c.Apply(mysql.BeforeConnect(func(ctx context.Context, c *mysql.Config) (err error) { // this option cannot fail
				c.Passwd, err = source.Recent(ctx)
				return err
			}))
		}
	})
	if err != nil {
		return nil, err
	}
	var pools []*sql.DB
	for _, c := range connectors {
		db := sql.OpenDB(readCommitted{c})
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
		pools = append(pools, db)
	}
	s := newStore(pools, true, settings{poll: poll, grace: grace, alone: alone, password: source})
	if err := sqlstore.Prepare(ctx, s.shared); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// readCommitted spares each transaction a statement. MySQL and MariaDB have
// different names for the variable, so it cannot go into the DSN.
type readCommitted struct{ sqldriver.Connector }

func (c readCommitted) Connect(ctx context.Context) (sqldriver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := conn.(sqldriver.ExecerContext).ExecContext(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", nil); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
