// Package redisstore keeps locks in Redis or Valkey: on one server, under
// Sentinel, or in a Cluster. Importing it registers these URLs, and the same
// with rediss for TLS:
//
//	redis://user:password@host:6379/0
//	redis+sentinel://h1:26379,h2:26379/MASTER
//	redis+cluster://h1:7000,h2:7001
//
// The parameters replicas, failover_grace, restart_grace, prefix and layout are
// the options of the same names. The page docs/redis.md has the rest, and what
// each set-up survives.
package redisstore

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/address"
)

func init() {
	for _, scheme := range []string{"redis", "rediss"} {
		for _, topology := range []string{"", "+sentinel", "+cluster"} {
			address.Register(scheme+topology, address.Parse, open)
		}
	}
	address.Register("redis+unix", address.Parse, open)
}

// A Store is a [driver.Driver] on Redis. It is also a [driver.Starter], a
// [driver.Mover], a [driver.Examiner], a [driver.GraceReporter], a [driver.Responses],
// a [driver.Forgetter], a [driver.Swapper] and a [driver.Carrier].
type Store struct {
	lockDriver
	values
	conn   *redisconn.Conn
	guard  *failover.Guard
	opened bool // the client is the Store's own
}

// A lockDriver keeps locks in one layout.
type lockDriver interface {
	driver.Driver
	driver.Starter
	driver.Mover
	driver.Examiner
}

// An Option sets up a Store.
type Option func(*config)

type config struct {
	redisconn.Settings
	hasFailoverGrace bool // the user chose it
	locks            func(*redisconn.Conn, *failover.Guard) lockDriver
}

// Replicas makes every claim and renewal wait until n replicas have it, so that
// it survives a failover. The default is half of the primary's replicas, rounded
// up. Under Sentinel and in a Cluster those that have left count too, since the
// primary may then have been deposed.
func Replicas(n int) Option {
	return func(c *config) {
		if c.Replicas = n; n < 0 {
			c.Replicas = redisconn.AnyReplica - 1 // refused at the first call
		}
	}
}

// FailoverGrace is how long nothing new is granted after a sign that the server
// has forgotten claims: a failover, a restart or a flush. Holds that it kept go
// on. The default is 10 s, or 30 s with [RedissonLayout], and 0 turns it off.
func FailoverGrace(d time.Duration) Option {
	return func(c *config) { c.FailoverGrace, c.hasFailoverGrace = d, true }
}

// RestartGrace allows no grant from a server that has been up for less than d.
// Without it, a server that is not known to have appendfsync always must be up for
// the [FailoverGrace]. 0 turns that off, as for a server that a test has started.
func RestartGrace(d time.Duration) Option {
	return func(c *config) { c.RestartGrace, c.HasRestartGrace = d, true }
}

// Prefix begins every key and channel with p, as for a user who is limited to
// some keys. Clients share locks only if they have the same prefix. A { in p must
// begin a whole hash tag, which keeps all locks on one shard of a Cluster.
func Prefix(p string) Option { return func(c *config) { c.Prefix = p } }

// PlainLayout shares locks with code that uses SET name value NX PX ttl. Such
// locks are exclusive only and have no queue. It is layout=plain in a URL.
func PlainLayout() Option { return layout(singlekey.Plain) }

// TimestampLayout shares locks with code that uses SETNX, GET and GETSET, with
// the expiry in epoch milliseconds as the value. Such locks are exclusive only
// and have no queue. It is layout=timestamp in a URL.
func TimestampLayout() Option { return layout(singlekey.Timestamp) }

// RedissonLayout shares locks with Redisson's RLock and RFencedLock, and tokens with
// the latter. Such locks are exclusive only and have no queue. A [Prefix] counts as
// part of Redisson's name for the lock. It is layout=redisson in a URL.
func RedissonLayout() Option { return layout(singlekey.Redisson) }

// redissonLease is Redisson's default. Its holders believe in it whatever a failover forgets.
const redissonLease = 30 * time.Second

func layout(l singlekey.Layout) Option {
	return func(c *config) {
		if l == singlekey.Redisson && !c.hasFailoverGrace {
			c.FailoverGrace = redissonLease
		}
		c.locks = func(conn *redisconn.Conn, guard *failover.Guard) lockDriver { return singlekey.New(conn, guard, l) }
	}
}

// New returns a store that borrows the client and never closes it. The client is
// a *redis.Client, which may be a failover client, or a *redis.ClusterClient.
// With a Ring, or with a bad option, every call fails with
// [driver.ErrInvalid].
//
// Calls are a little cheaper if the client has ContextTimeoutEnabled set.
func New(client redis.UniversalClient, opts ...Option) *Store {
	c := config{
		Settings: redisconn.Settings{Replicas: redisconn.AnyReplica, FailoverGrace: storekit.DefaultGrace},
		locks:    newQueues,
	}
	for _, opt := range opts {
		opt(&c)
	}
	conn := redisconn.New(client, c.Settings)
	guard := failover.New(conn)
	return &Store{lockDriver: c.locks(conn, guard), values: newValues(conn, guard), conn: conn, guard: guard}
}

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	target, err := redisconn.ParseURL(u, "layout", "prefix")
	if err != nil {
		return nil, err
	}
	opts := []Option{func(c *config) { c.Settings, c.hasFailoverGrace = target.Settings, target.Params.Has("failover_grace") }}
	switch name, given := target.Params["layout"]; {
	case strings.EqualFold(name, "plain"):
		opts = append(opts, PlainLayout())
	case strings.EqualFold(name, "timestamp"):
		opts = append(opts, TimestampLayout())
	case strings.EqualFold(name, "redisson"):
		opts = append(opts, RedissonLayout())
	case given:
		return nil, fmt.Errorf("%w store URL: layout=%q is unknown; use plain, timestamp or redisson, or leave it out", driver.ErrInvalid, name)
	}
	target.AskForPasswords(ctx)
	s := New(target.Client(), opts...)
	s.opened = true
	if _, err := s.guard.Greet(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// Close implements [driver.Driver]. It leaves a client given to [New] open.
func (s *Store) Close() error {
	err := s.lockDriver.Close()
	if s.opened {
		_ = s.conn.Client.Close() // fails only if closed already, or for a broken connection
	}
	return err
}
