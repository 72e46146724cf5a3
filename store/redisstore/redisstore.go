// Package redisstore keeps locks in Redis or Valkey: on one server, under
// Sentinel, or in a Cluster. Importing it registers these URLs, and the same
// with rediss for TLS:
//
//	redis://user:password@host:6379/0
//	redis+sentinel://h1:26379,h2:26379/MASTER
//	redis+cluster://h1:7000,h2:7001
//
// The parameters replicas, restart_grace and layout are the options of the same
// names. The page docs/redis.md has the rest, and what each set-up survives.
package redisstore

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/recipe"
	"github.com/baton/baton/internal/redisconn"
)

func init() {
	for _, scheme := range []string{"redis", "rediss"} {
		for _, topology := range []string{"", "+sentinel", "+cluster"} {
			driver.Register(scheme+topology, open)
		}
	}
}

// A Store is a [driver.Driver] on Redis. It also keeps responses for package
// idempotent.
type Store struct {
	conn   *redisconn.Conn
	locks  driver.Driver
	opened bool // the client is the Store's own
}

// An Option sets up a Store.
type Option func(*config)

type config struct {
	redisconn.Settings
	locks func(*redisconn.Conn) driver.Driver
}

// Replicas makes every claim and renewal wait until n replicas have it, so that
// it survives a failover. The default is one whenever the primary has one
// online. Only a fixed n above zero stops a primary that is cut off from its
// replicas from granting alone.
func Replicas(n int) Option {
	return func(c *config) {
		if c.Replicas = n; n < 0 {
			c.Replicas = redisconn.AnyReplica - 1 // refused at the first call
		}
	}
}

// RestartGrace allows no grant or renewal from a server that has been up for less
// than d. With d at least the longest TTL in use, a restart that forgets a lock
// cannot make a second holder.
func RestartGrace(d time.Duration) Option { return func(c *config) { c.RestartGrace = d } }

// PlainLayout shares locks with code that uses SET name value NX PX ttl. Such
// locks are exclusive only and have no queue. It is layout=plain in a URL.
func PlainLayout() Option { return layout(recipe.Plain) }

// TimestampLayout shares locks with code that uses SETNX, GET and GETSET, with
// the expiry in epoch milliseconds as the value. Such locks are exclusive only
// and have no queue. It is layout=timestamp in a URL.
func TimestampLayout() Option { return layout(recipe.Timestamp) }

func layout(l recipe.Layout) Option {
	return func(c *config) { c.locks = func(conn *redisconn.Conn) driver.Driver { return recipe.New(conn, l) } }
}

// New returns a store that borrows the client and never closes it. The client is
// a *redis.Client, which may be a failover client, or a *redis.ClusterClient.
// With a Ring, or with a negative option, every call fails with
// [driver.ErrInvalid].
//
// Calls are a little cheaper if the client has ContextTimeoutEnabled set.
func New(client redis.UniversalClient, opts ...Option) *Store {
	c := config{
		Settings: redisconn.Settings{Replicas: redisconn.AnyReplica},
		locks:    func(conn *redisconn.Conn) driver.Driver { return newQueues(conn) },
	}
	for _, opt := range opts {
		opt(&c)
	}
	conn := redisconn.New(client, c.Settings)
	return &Store{conn: conn, locks: c.locks(conn)}
}

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	target, err := redisconn.ParseURL(u, "layout")
	if err != nil {
		return nil, err
	}
	opts := []Option{func(c *config) { c.Settings = target.Settings }}
	switch name, given := target.Params["layout"]; {
	case strings.EqualFold(name, "plain"):
		opts = append(opts, PlainLayout())
	case strings.EqualFold(name, "timestamp"):
		opts = append(opts, TimestampLayout())
	case given:
		return nil, fmt.Errorf("%w store URL: layout=%q is unknown; use plain or timestamp, or leave it out", driver.ErrInvalid, name)
	}
	s := New(target.Client(), opts...)
	s.opened = true
	if err := s.conn.Ping(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features { return s.locks.Features() }

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.locks.Enqueue(ctx, c)
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.locks.Renew(ctx, c)
}

// Release implements [driver.Driver].
func (s *Store) Release(ctx context.Context, r driver.Release) error { return s.locks.Release(ctx, r) }

// List implements [driver.Driver].
func (s *Store) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	return s.locks.List(ctx, q)
}

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	findings := s.conn.Examine(ctx)
	if s.Features().Fair {
		findings = append(findings, examineChannels(ctx, s.conn))
	}
	return findings
}

// Close implements [driver.Driver]. It leaves a client given to [New] open.
func (s *Store) Close() error {
	err := s.locks.Close()
	if s.opened {
		_ = s.conn.Client.Close() // fails only if closed already, or for a broken connection
	}
	return err
}
