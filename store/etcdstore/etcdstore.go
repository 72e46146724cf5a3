// Package etcdstore keeps baton's locks in etcd.
//
// Importing it registers URLs of the form
//
//	etcd://user:password@host1:2379,host2:2379/prefix?tls=true
//
// A claim is a key on a lease, and its token is the key's create revision. The
// claims of one client share a lease for each TTL. etcd counts leases in whole
// seconds, from about two, so a dead client can block others for that much
// longer than its TTL.
package etcdstore

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
)

// A Store is a client of the locks under one prefix. Pass it to baton.New.
type Store struct {
	client     *clientv3.Client
	ownsClient bool
	prefix     string // ends with a slash
	grace      time.Duration
	witness    atomic.Pointer[witness]
	answerTime atomic.Int64 // of the latest request of persist, in nanoseconds
	pool       *session.Pool[*leaseSession]
}

// An Option changes how a Store is set up.
type Option func(*Store)

// Prefix puts the store's keys under prefix + "/". The default is "/baton".
func Prefix(prefix string) Option {
	return func(s *Store) { s.prefix = strings.TrimRight(prefix, "/") + "/" }
}

// FailoverGrace is how long this client begins no hold after it has seen that etcd
// lost data. The default, also for less than 0, is 10 s, and 0 turns it off. In a URL
// it is failover_grace.
func FailoverGrace(d time.Duration) Option {
	return func(s *Store) { s.grace = storekit.GraceOrDefault(d) }
}

// New returns a store that uses client and never closes it. It makes no request.
func New(client *clientv3.Client, opts ...Option) *Store {
	s := &Store{client: client, prefix: "/baton/", grace: storekit.DefaultGrace}
	for _, opt := range opts {
		opt(s)
	}
	s.pool = session.NewPool(session.Config[*leaseSession]{Open: s.grant, CheckCost: 3, Grace: s.grace})
	return s
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true, StrictRelease: true, Revoke: true, Handles: true}
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.pool.Enqueue(ctx, c)
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := s.pool.Renew(ctx, c)
	switch {
	case err != nil || !c.Held:
	case st.State == driver.Holding && st.Lease < c.Keep: // the shared lease may end too soon
		return s.Detach(ctx, c)
	case st.State == driver.Gone && !s.pool.Has(c.ID): // perhaps only from the shared lease
		return s.renewDetached(ctx, c)
	}
	return st, err
}

// Release implements [driver.Driver]. A delay is rounded up as leases are.
func (s *Store) Release(ctx context.Context, r driver.Release) error {
	return s.pool.Release(ctx, r)
}

// List implements [driver.Driver]. etcd keeps no times, so it shows none.
func (s *Store) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	kvs, err := s.read(clientv3.WithRequireLeader(ctx), q)
	if err != nil {
		return nil, classify(err)
	}
	var entries []driver.Entry
	walks := map[string]queue.Walk{}
	for _, kv := range kvs {
		name, id, ok := s.splitKey(string(kv.Key))
		if !ok {
			continue
		}
		e, err := decode(kv)
		if err != nil {
			return nil, err
		}
		walk := walks[name]
		e.Name, e.ID, e.State = name, id, walk.Next(e.Mode, e.Limit)
		e.Released = isReleased(kv, id)
		walks[name] = walk
		entries = append(entries, e)
	}
	return entries, nil
}

// read returns the keys that a query needs, oldest first.
func (s *Store) read(ctx context.Context, q driver.Query) ([]*mvccpb.KeyValue, error) {
	from := s.prefix + escape(q.Prefix)
	if q.Exact {
		from = s.queueKey(q.Prefix)
	}
	if q.Exact && q.Holders {
		head, err := s.client.Get(ctx, from, clientv3.WithPrefix(), clientv3.WithLimit(fewKeys),
			clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
		if err != nil {
			return nil, err
		}
		if !head.More || slices.ContainsFunc(head.Kvs, isExclusive) { // nothing behind that one holds
			return head.Kvs, nil
		}
	}
	all, err := s.client.Get(ctx, from, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	return oldestFirst(all.Kvs), nil
}

func isExclusive(kv *mvccpb.KeyValue) bool {
	e, _ := decode(kv) // List reports the error
	return e.Mode == driver.Exclusive
}

// Close implements [driver.Driver].
func (s *Store) Close() error {
	s.pool.Close()
	if s.ownsClient {
		// It reports that its own context has ended, which is no failure.
		_ = s.client.Close()
	}
	return nil
}
