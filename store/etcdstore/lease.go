package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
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

// grant rounds ttl up to whole seconds, and etcd may raise it to its minimum.
func (s *Store) grant(ctx context.Context, ttl time.Duration) (*leaseSession, error) {
	sent := time.Now()
	resp, err := persist(ctx, ttl, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return s.client.Grant(ctx, seconds(ttl))
	})
	if err != nil {
		return nil, err
	}
	l := &leaseSession{store: s, id: resp.ID, timeout: time.Duration(resp.TTL) * time.Second, granted: sent}
	l.checks.Send, l.checks.Size, l.checks.Lanes = l.sendChecks, maxOps, lanes
	l.adds.Send, l.adds.Size, l.adds.Lanes = l.sendAdds, maxOps/2, lanes
	l.deletes.Send, l.deletes.Size, l.deletes.Lanes = l.sendDeletes, maxOps, lanes
	l.checks.Urgent = func(c *check) bool { return c.urgent }
	l.checks.Key = (*check).key
	return l, nil
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d-1)/time.Second) + 1 }

func (l *leaseSession) Timeout() time.Duration { return l.timeout }

func (l *leaseSession) Renew(ctx context.Context) (time.Time, error) {
	if until := l.granted.Add(l.timeout); storekit.Left(until, time.Now()) > l.timeout/8*7 {
		return until, nil
	}
	until, _, err := l.store.keepAlive(ctx, l.id, l.timeout, l.store.prefix)
	return until, err
}

// keepAlive renews a lease of about this length, and then reads a key.
//
// A renewal needs no quorum, so a leader that has been replaced may answer it.
// The read does need one, and shows whether that term still runs.
func (s *Store) keepAlive(ctx context.Context, id clientv3.LeaseID, length time.Duration, key string) (until time.Time, _ []*mvccpb.KeyValue, _ error) {
	sent := time.Now()
	kept, err := persist(ctx, length, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return s.client.KeepAliveOnce(ctx, id)
	})
	if err != nil {
		return until, nil, err
	}
	read, err := s.get(ctx, length, key)
	if err != nil {
		return until, nil, err
	}
	if read.Header.RaftTerm != kept.RaftTerm {
		return until, nil, errors.New("etcd: the leader changed during a renewal")
	}
	return sent.Add(time.Duration(kept.TTL) * time.Second), read.Kvs, nil
}

func (l *leaseSession) Close(empty bool) {
	if empty {
		ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
		defer cancel()
		_, _ = l.store.client.Revoke(ctx, l.id) // it lapses otherwise
	}
}

func (s *Store) get(ctx context.Context, lease time.Duration, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return persist(ctx, lease, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, key, opts...)
	})
}

// persist makes a request that is safe to repeat, and repeats it if no answer
// comes in a small part of the lease. The client takes the members in turn, so
// one that hangs would otherwise stall every renewal.
func persist[T any](ctx context.Context, lease time.Duration, request func(context.Context) (T, error)) (T, error) {
	ctx = clientv3.WithRequireLeader(ctx)
	for limit := min(max(lease/20, 200*time.Millisecond), time.Second); ; limit *= 2 {
		try, cancel := context.WithTimeout(ctx, limit)
		deadline, _ := try.Deadline()
		resp, err := request(try)
		cancel()
		if err == nil || ctx.Err() != nil || time.Now().Before(deadline) {
			return resp, classify(err)
		}
	}
}

// classify says what an error of etcd's means for a claim.
func classify(err error) error {
	var known rpctypes.EtcdError
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return session.ErrExpired
	case errors.Is(err, rpctypes.ErrLeaseTTLTooLarge):
		return fmt.Errorf("%w duration: %w", driver.ErrInvalid, err)
	case errors.Is(err, rpctypes.ErrAuthFailed), errors.Is(err, rpctypes.ErrUserEmpty), errors.Is(err, rpctypes.ErrNoSpace),
		errors.As(err, &known) && known.Code() == codes.PermissionDenied:
		return fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	return fmt.Errorf("etcd: %w", err)
}
