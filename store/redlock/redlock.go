// Package redlock keeps baton's locks on a majority of independent Redis servers.
//
//	redlock://h1:6379,h2:6379,h3:6379
//
// All servers are asked at once and a call returns when a majority has answered,
// so locking goes on while the rest are down or hang. Locks are exclusive, and
// waiters are not served in order: they try again after a random pause.
//
// A server that has just started may have forgotten claims, so it helps to grant
// nothing for 10 s, unless it has appendfsync always. See [RestartGrace].
package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/storekit"
)

var errClosed = errors.New("the store is closed")

// A Store is a [driver.Driver] over an odd number of Redis servers.
type Store struct {
	servers []*server
	owned   []*redis.Client // those that a URL made
	stop    context.CancelFunc

	mu     sync.Mutex
	claims map[string]*claim // by ID
}

type settings struct {
	layout singlekey.Layout
	each   redisconn.Settings
}

// An Option changes how a Store uses its servers. All clients of the same locks
// need the same options.
type Option func(*settings)

// PlainLayout makes a lock's key exactly its name, so that locks are shared with
// redsync and other Redlock clients. In a URL it is layout=plain.
func PlainLayout() Option { return func(s *settings) { s.layout = singlekey.Plain } }

// Prefix begins every key with p, as for a user who is limited to some keys. In a
// URL it is prefix.
func Prefix(p string) Option { return func(s *settings) { s.each.Prefix = p } }

// RestartGrace keeps a server from helping to grant a lock until it has been up for
// d. Without it, a server that is not known to have appendfsync always must be up for
// the [FailoverGrace]. 0 turns that off, as for servers that a test has started. In a
// URL it is restart_grace.
func RestartGrace(d time.Duration) Option {
	return func(s *settings) { s.each.RestartGrace, s.each.HasRestartGrace = d, true }
}

// FailoverGrace is how long a server that is seen to have lost its data does not
// help to grant a lock. It covers TTLs up to d. The default is 10 s, and 0 turns
// it off. In a URL it is failover_grace.
func FailoverGrace(d time.Duration) Option { return func(s *settings) { s.each.FailoverGrace = d } }

// New returns a store on these clients, one for each server, and never closes
// them. It needs an odd number of different servers, three at least.
func New(clients []*redis.Client, opts ...Option) (*Store, error) {
	set := settings{layout: singlekey.Private, each: redisconn.Settings{FailoverGrace: storekit.DefaultGrace}}
	for _, opt := range opts {
		opt(&set)
	}
	if err := cmp.Or(set.each.Check(), checkServers(clients)); err != nil {
		return nil, err
	}
	alive, stop := context.WithCancel(context.Background())
	s := &Store{stop: stop, claims: map[string]*claim{}}
	for i, client := range clients {
		conn := redisconn.New(client, set.each)
		guard := failover.New(conn)
		s.servers = append(s.servers, &server{
			index: i, addr: client.Options().Addr, guard: guard, locks: singlekey.New(conn, guard, set.layout), alive: alive,
			workers: storekit.NewWorkers(),
		})
	}
	return s, nil
}

func checkServers(clients []*redis.Client) error {
	if n := len(clients); n < 3 || n%2 == 0 {
		return fmt.Errorf("%w Redlock server list: it has %d, and needs an odd number, 3 at least; for one server use redis://",
			driver.ErrInvalid, n)
	}
	seen := map[string]bool{}
	for _, client := range clients {
		if client == nil {
			return fmt.Errorf("%w Redlock server list: a client is nil", driver.ErrInvalid)
		}
		addr := strings.ToLower(client.Options().Addr)
		if seen[addr] {
			return fmt.Errorf("%w Redlock server list: %s is in it twice", driver.ErrInvalid, addr)
		}
		seen[addr] = true
	}
	return nil
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features { return s.servers[0].locks.Features() }

func (s *Store) majority() int { return len(s.servers)/2 + 1 }

// Close implements [driver.Driver]. It first gives the slower servers a moment to
// finish what a majority has done, so that they keep no released claim.
func (s *Store) Close() error {
	flush := s.newVote()
	for _, srv := range s.servers {
		go func() {
			srv.workers.Stop() // each request has a deadline, and ends sooner if its client is closed
			flush.ballots <- ballot{server: srv}
		}()
	}
	flush.linger(context.Background(), never)
	s.stop()
	for _, srv := range s.servers {
		srv.guard.Close()
	}
	err := closeAll(s.owned)
	if len(s.owned) > 0 {
		flush.await(context.Background(), never)
	}
	return err
}

func closeAll(clients []*redis.Client) error {
	var errs []error
	for _, client := range clients {
		if err := client.Close(); !errors.Is(err, redis.ErrClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
