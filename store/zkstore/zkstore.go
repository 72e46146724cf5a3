// Package zkstore keeps baton's locks in ZooKeeper.
//
// Importing it registers URLs of the form
//
//	zookeeper://user:password@host1:2181,host2:2181/root?tls=true
//
// A claim is an ephemeral sequential node under root/NAME, and its token is the
// node's czxid. The claims of one client share a session for each TTL, or
// several if they are many. Exclusive locks are shared with Curator's
// InterProcessMutex and kazoo's Lock on the same path. A claim cannot outlive
// its session, so MinHold and handles are not supported.
package zkstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/clusterurl"
)

const (
	// maxSessionPaths bounds the bytes of one session's paths. When a session
	// ends, the servers write them all as one record, and one that is much above
	// jute.maxbuffer, by default 1 MiB, stops them for good.
	maxSessionPaths = 512 << 10
	// maxSessions stays below the 60 connections that a server allows one host.
	maxSessions = 40
)

func init() { clusterurl.Register("zookeeper", "2181", open) }

// A Store is a client of the locks under one root. Pass it to baton.New.
type Store struct {
	servers []string
	root    string
	digest  string // user:password, or empty
	acl     []zk.ACL
	tls     *tls.Config
	lastSeq int64 // the highest sequence number that a claim may have
	grace   time.Duration
	witness atomic.Pointer[zk.Stat] // the marker, as a recent renewal left it
	vetting vetting
	pool    *session.Pool[*conn]
}

// An Option changes how a Store is set up.
type Option func(*Store)

// Root puts the store's nodes under this path, which is made if it is missing.
// The default is "/baton".
func Root(path string) Option { return func(s *Store) { s.root = strings.TrimRight(path, "/") } }

// Digest logs in with ZooKeeper's digest scheme. Unless [ACL] says otherwise, the
// nodes that the store makes are open only to that user and to the subject of the
// client's TLS certificate, if it has one.
func Digest(user, password string) Option {
	return func(s *Store) { s.digest = user + ":" + password }
}

// ACL sets the rights to the nodes that the store makes. Without it or [Digest],
// they are open to all.
func ACL(acl ...zk.ACL) Option { return func(s *Store) { s.acl = slices.Clone(acl) } }

// TLS connects with TLS, to the servers' secureClientPort.
func TLS(config *tls.Config) Option { return func(s *Store) { s.tls = config } }

// FailoverGrace is how long this client begins no hold after it has seen that ZooKeeper
// lost data. The default, also for less than 0, is 10 s, and 0 turns it off. In a URL
// it is failover_grace.
func FailoverGrace(d time.Duration) Option {
	return func(s *Store) { s.grace = storekit.GraceOrDefault(d) }
}

// New returns a store on the ensemble at these host:port addresses. It makes no
// request.
//
// It cannot borrow a *zk.Conn, which is one session with one time-out that it
// does not tell.
func New(servers []string, opts ...Option) (*Store, error) {
	s := &Store{servers: slices.Clone(servers), root: "/baton", lastSeq: lastSeq, grace: storekit.DefaultGrace}
	for _, opt := range opts {
		opt(s)
	}
	switch {
	case len(servers) == 0:
		return nil, fmt.Errorf("%w ZooKeeper servers: none given", driver.ErrInvalid)
	case !validRoot(s.root):
		return nil, fmt.Errorf("%w ZooKeeper root %q: it must be a path such as /baton", driver.ErrInvalid, s.root)
	case len(s.acl) > 0:
	case s.digest != "":
		s.acl = zk.AuthACL(zk.PermAll)
	default:
		s.acl = zk.WorldACL(zk.PermAll)
	}
	s.pool = session.NewPool(session.Config[*conn]{
		Open: s.connect, CheckCost: 30, Grace: s.grace, Marks: true,
		Size: s.pathSize, MaxSize: maxSessionPaths, MaxSessions: maxSessions,
	})
	return s, nil
}

func open(ctx context.Context, target clusterurl.Target) (driver.Driver, error) {
	opts := []Option{TLS(target.TLS), FailoverGrace(target.Grace)}
	if target.Path != "" {
		opts = append(opts, Root(target.Path))
	}
	if target.User != "" {
		opts = append(opts, Digest(target.User, target.Password))
	}
	s, err := New(target.Servers, opts...)
	if err != nil {
		return nil, err
	}
	if err := s.pool.With(ctx, func(c *conn) error { return do(ctx, c, c.vetIfInUse) }); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, StrictRelease: true, Revoke: true}
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.pool.Enqueue(ctx, c)
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.pool.Renew(ctx, c)
}

// Release implements [driver.Driver]. A delay ends early if the claim's session does.
func (s *Store) Release(ctx context.Context, r driver.Release) error {
	return s.pool.Release(ctx, r)
}

// List implements [driver.Driver]. It shows other clients' nodes as exclusive
// claims. ZooKeeper does not tell when a session expires.
func (s *Store) List(ctx context.Context, q driver.Query) (entries []driver.Entry, err error) {
	err = s.pool.With(ctx, func(c *conn) (err error) {
		entries, err = call(ctx, c, func() ([]driver.Entry, error) { return c.list(ctx, q) })
		return err
	})
	return entries, err
}

// Close implements [driver.Driver].
func (s *Store) Close() error {
	s.pool.Close()
	return nil
}
