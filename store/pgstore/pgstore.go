// Package pgstore keeps locks in PostgreSQL tables, on the server's clock.
//
// Its addresses are libpq's: postgres://user:password@host:5432/database, or
// "host=h user=u". No hold or waiter ties up a connection, and it works behind
// PgBouncer in transaction mode.
package pgstore

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/address"
	"github.com/baton/baton/internal/storekit/password"
	"github.com/baton/baton/internal/storekit/pgurl"
)

func init() {
	address.Register("postgres", pgurl.Parse, open)
	address.Register("postgresql", pgurl.Parse, open)
}

//go:embed schema.sql
var schema string

// Schema returns the statements that make the store's tables, for a database
// where baton's role may not create them. They are safe to run again.
func Schema() string { return schema }

// A Store is a [driver.Driver], a [driver.Responses], a [driver.Carrier] and a [driver.Examiner].
type Store struct{ *shared }

type shared = sqlstore.Store

// An Option changes a Store.
type Option func(*settings)

type settings struct {
	grace    time.Duration
	poll     time.Duration
	schema   string
	password *password.Source
}

// InSchema keeps the tables in a schema, which is made if it is missing, like the
// URL parameter "schema". The name is read as SQL would: it is folded to lower
// case unless it is in double quotes.
func InSchema(name string) Option { return func(s *settings) { s.schema = name } }

// FailoverGrace sets how long nothing is granted after the server may have forgotten
// locks in a failover, restart or restore, like the URL parameter "failover_grace".
// The default, also for less than zero, is 10 s. Zero turns the wait off, which can
// give a second holder.
func FailoverGrace(d time.Duration) Option {
	return func(s *settings) { s.grace = storekit.GraceOrDefault(d) }
}

// Poll sets the longest pause between looks at a queue while a waiter is near its
// front, where NOTIFY cannot reach the client, like the URL parameter "poll". The
// default, also for zero or less, is 100 ms.
func Poll(d time.Duration) Option { return func(s *settings) { s.poll = d } }

// New returns a store in the pool's database. It makes its tables on first use
// and never closes the pool. From its first wait on, it keeps one connection
// beyond the pool's limit for notifications, if the server has room.
func New(pool *pgxpool.Pool, opts ...Option) *Store {
	return newStore([]*pgxpool.Pool{pool}, sqlstore.Apply(settings{grace: storekit.DefaultGrace}, opts))
}

func newStore(pools []*pgxpool.Pool, with settings) *Store {
	config, found := sqlstore.Config{Lanes: 2, Poll: with.poll, Grace: with.grace}, new(atomic.Pointer[string])
	config.Connections = int(pools[0].Config().MaxConns)
	for _, pool := range pools {
		_, chosen := requested(pool, "synchronous_commit")
		config.Hosts = append(config.Hosts, &database{pool: pool, schema: with.schema, ownDurability: chosen, found: found, password: with.password})
	}
	return &Store{shared: sqlstore.New(config)}
}

func open(ctx context.Context, target *pgurl.Target) (driver.Driver, error) {
	poll, err := sqlstore.ReadPoll(target.Params)
	if err != nil {
		return nil, err
	}
	grace, err := sqlstore.ReadGrace(target.Params)
	if err != nil {
		return nil, err
	}
	schema, named := target.Params["schema"]
	if named {
		if _, err := identifier(schema); err != nil {
			return nil, err
		}
	}
	config := target.Config
	if config.ConnConfig.ConnectTimeout == 0 {
		// The pool goes on connecting after its caller has left, and a few
		// attempts that hang would fill it.
		config.ConnConfig.ConnectTimeout = setUpTimeout
	}
	if !target.Params.Has("pool_max_conn_lifetime") { // pgx's default is an hour; on a full server, a holder would not get another
		config.MaxConnLifetime = 0
	}
	config.ShouldPing = func(ctx context.Context, conn pgxpool.ShouldPingParams) bool {
		return conn.IdleDuration > time.Second && !sqlstore.Renews(ctx) // a renewal has no time for it
	}
	source := password.From(ctx)
	if source != nil {
		config.BeforeConnect = func(ctx context.Context, c *pgx.ConnConfig) (err error) {
			c.Password, err = source.Recent(ctx)
			return err
		}
	}
	var pools []*pgxpool.Pool
	for _, host := range pgurl.EachHost(config) {
		pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), host)
		if err != nil {
			closePools(pools)
			return nil, fmt.Errorf("%w PostgreSQL URL: %w", driver.ErrInvalid, err)
		}
		pools = append(pools, pool)
	}
	s := newStore(pools, settings{poll: poll, grace: grace, schema: schema, password: source})
	sqlstore.Own(s.shared, func() error {
		closePools(pools)
		return nil
	})
	if err := sqlstore.Prepare(ctx, s.shared); err != nil {
		if unknown := target.Unknown(err); unknown != nil {
			err = fmt.Errorf("%w postgres URL: %w", driver.ErrInvalid, unknown)
		}
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// closePools waits a second at most. pgx takes up to 15 s over a connection whose
// server is silent.
func closePools(pools []*pgxpool.Pool) {
	ctx, closed := context.WithTimeout(context.Background(), time.Second)
	defer closed()
	var wg sync.WaitGroup
	for _, pool := range pools {
		wg.Go(pool.Close)
	}
	go func() {
		wg.Wait()
		closed()
	}()
	<-ctx.Done()
}
