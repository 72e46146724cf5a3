package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/batch"
)

// A leaseSession is an etcd lease, as a [session.Session].
type leaseSession struct {
	store   *Store
	id      clientv3.LeaseID
	timeout time.Duration
	granted time.Time // when it was asked for
	checks  batch.Batcher[check, []session.Presence]
	adds    batch.Batcher[driver.Claim, added]
	deletes batch.Batcher[string, bool] // true if the key was gone before
}

// createLease returns the seconds that etcd has granted.
func (s *Store) createLease(ctx context.Context, id clientv3.LeaseID, length time.Duration) (int64, error) {
	request := &etcdserverpb.LeaseGrantRequest{ID: int64(id), TTL: seconds(length)}
	resp, err := clientv3.RetryLeaseClient(s.client).LeaseGrant(ctx, request, grpc.WaitForReady(true))
	return resp.GetTTL(), clientv3.ContextError(ctx, err)
}

// newLease chooses the ID itself, so that a repeated request leaves no second lease.
func (s *Store) newLease(ctx context.Context, ttl time.Duration) (*clientv3.LeaseGrantResponse, error) {
	id := clientv3.LeaseID(rand.Int64() | 1)
	return persist(ctx, s, ttl, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		if s.client.ActiveConnection() == nil { // a client inside the server's process cannot
			return s.client.Grant(ctx, seconds(ttl))
		}
		granted, err := s.createLease(ctx, id, ttl)
		if errors.Is(err, rpctypes.ErrLeaseExist) {
			var first *clientv3.LeaseTimeToLiveResponse
			if first, err = s.client.TimeToLive(ctx, id); err == nil && first.TTL < 0 {
				err = errors.New("the new lease has lapsed already")
			} else if err == nil {
				granted = first.GrantedTTL
			}
		}
		return &clientv3.LeaseGrantResponse{ID: id, TTL: granted}, err
	})
}

// grant rounds ttl up to whole seconds, and etcd may raise it to its minimum.
func (s *Store) grant(ctx context.Context, ttl time.Duration) (*leaseSession, error) {
	sent := time.Now()
	resp, err := s.newLease(ctx, ttl)
	if err != nil {
		return nil, err
	}
	l := &leaseSession{store: s, id: resp.ID, timeout: time.Duration(resp.TTL) * time.Second, granted: sent}
	l.checks.Send, l.checks.Size, l.checks.Lanes = l.sendChecks, maxOps, lanes
	l.adds.Send, l.adds.Size, l.adds.Lanes = l.sendAdds, maxOps/2, lanes
	l.deletes.Send, l.deletes.Size, l.deletes.Lanes = l.sendDeletes, maxOps, lanes
	l.checks.Urgent = func(c *check) bool { return c.urgent }
	l.checks.Key, l.checks.Stall = (*check).key, session.Stall(l.timeout)
	return l, nil
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d-1)/time.Second) + 1 }

func (l *leaseSession) Timeout() time.Duration { return l.timeout }

func (l *leaseSession) Renew(ctx context.Context) (time.Time, error) {
	recent := l.granted.Add(min(l.timeout, storekit.DefaultGrace) / 8)
	if l.store.witness.Load() == nil && storekit.Left(recent, time.Now()) > 0 {
		return l.granted.Add(l.timeout), nil
	}
	until, _, err := l.store.keepAlive(ctx, l.id, l.timeout, l.store.readWitness)
	return until, err
}

// A reader makes a read that needs a quorum.
type reader func(context.Context) (*clientv3.GetResponse, error)

func (s *Store) reader(key string) reader {
	return func(ctx context.Context) (*clientv3.GetResponse, error) { return s.client.Get(ctx, key) }
}

func (s *Store) timeToLive(ctx context.Context, id clientv3.LeaseID, length time.Duration) (*clientv3.LeaseTimeToLiveResponse, error) {
	return persist(ctx, s, length, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return s.client.TimeToLive(ctx, id)
	})
}

// keepAlive renews a lease of about this length, and makes a read beside that.
//
// A renewal needs no quorum, so a leader that has been replaced may answer it. The
// read does need one, and shows that the term still ran when both were sent. A later
// leader begins every lease anew.
func (s *Store) keepAlive(ctx context.Context, id clientv3.LeaseID, length time.Duration, get reader) (until time.Time, _ []*mvccpb.KeyValue, _ error) {
	sent := time.Now()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var read *clientv3.GetResponse
	var readErr error
	var reading sync.WaitGroup
	reading.Go(func() { read, readErr = persist(ctx, s, length, get) })
	kept, err := persist(ctx, s, length, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return s.client.KeepAliveOnce(ctx, id)
	})
	if err != nil {
		cancel()
	}
	reading.Wait()
	if err = cmp.Or(err, readErr); err != nil {
		return until, nil, err
	}
	if read.Header.RaftTerm != kept.RaftTerm {
		return until, nil, errors.New("etcd: the leader changed during a renewal")
	}
	return sent.Add(time.Duration(kept.TTL) * time.Second), read.Kvs, nil
}

func (l *leaseSession) Close(empty bool) {
	if empty {
		l.store.dropLease(context.Background(), l.id, dropLimit(l.timeout))
	}
}

const maxDropLimit = 2 * time.Second

// dropLimit is how long a caller may be kept waiting to end a lease of this length.
func dropLimit(length time.Duration) time.Duration {
	return min(max(length/3600, 250*time.Millisecond), maxDropLimit)
}

// dropLease tries for a while to end a lease. It lapses otherwise.
func (s *Store) dropLease(ctx context.Context, id clientv3.LeaseID, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, _ = persist(ctx, s, limit, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return s.client.Revoke(ctx, id)
	})
}

func (s *Store) get(ctx context.Context, lease time.Duration, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return persist(ctx, s, lease, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, key, opts...)
	})
}

// classify says what an error of etcd's means for a claim.
func classify(err error) error {
	var known rpctypes.EtcdError
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return session.ErrExpired
	case errors.Is(err, rpctypes.ErrTooManyRequests), errors.Is(err, rpctypes.ErrInvalidAuthToken), errors.Is(err, rpctypes.ErrAuthOldRevision):
		return &driver.NotNow{Err: fmt.Errorf("etcd: %w", err)}
	case errors.Is(err, rpctypes.ErrLeaseTTLTooLarge):
		return fmt.Errorf("%w duration: %w", driver.ErrInvalid, err)
	case errors.Is(err, rpctypes.ErrAuthFailed), errors.Is(err, rpctypes.ErrUserEmpty), errors.Is(err, rpctypes.ErrNoSpace),
		errors.As(err, &known) && known.Code() == codes.PermissionDenied:
		return fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	return fmt.Errorf("etcd: %w", err)
}
