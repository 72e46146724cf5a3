package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/session"
	"github.com/baton/baton/internal/stack"
)

// A lease is an etcd lease, as a [session.Session].
type lease struct {
	store   *Store
	id      clientv3.LeaseID
	timeout time.Duration
	granted time.Time // when it was asked for
}

// grant rounds ttl up to whole seconds, and etcd may raise it to its minimum.
func (s *Store) grant(ctx context.Context, ttl time.Duration) (*lease, error) {
	sent := time.Now()
	resp, err := persist(ctx, ttl, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return s.client.Grant(ctx, int64((ttl-1)/time.Second)+1)
	})
	if err != nil {
		return nil, err
	}
	return &lease{store: s, id: resp.ID, timeout: time.Duration(resp.TTL) * time.Second, granted: sent}, nil
}

func (l *lease) Timeout() time.Duration { return l.timeout }

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	if until := l.granted.Add(l.timeout); session.Left(until, sent) > l.timeout/8*7 {
		return until, nil
	}
	kept, err := persist(ctx, l.timeout, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return l.store.client.KeepAliveOnce(ctx, l.id)
	})
	if err != nil {
		return time.Time{}, err
	}
	// A renewal needs no quorum, so a leader that has been replaced may answer
	// it. A read does need one, and shows whether that term still runs.
	read, err := l.get(ctx, l.store.prefix, clientv3.WithCountOnly())
	if err != nil {
		return time.Time{}, err
	}
	if read.Header.RaftTerm != kept.RaftTerm {
		return time.Time{}, errors.New("etcd: the leader changed during a renewal")
	}
	return sent.Add(time.Duration(kept.TTL) * time.Second), nil
}

func (l *lease) Add(ctx context.Context, c driver.Claim) (session.View, error) {
	stack.Grow()
	queue := l.store.queueKey(c.Name)
	resp, err := l.store.client.Txn(clientv3.WithRequireLeader(ctx)).Then(
		clientv3.OpPut(queue+c.ID, encode(c), clientv3.WithLease(l.id)),
		clientv3.OpGet(queue, nearest(c, 0)...),
	).Commit()
	if err != nil {
		return session.View{}, classify(err)
	}
	tail := resp.Responses[1].GetResponseRange()
	return l.view(queue+c.ID, tail.Kvs, tail.More)
}

func (l *lease) Look(ctx context.Context, p session.Probe) (session.View, error) {
	queue := l.store.queueKey(p.Name)
	key := queue + p.ID
	if p.Holding || p.Token == 0 {
		own, err := l.get(ctx, key)
		if err != nil || len(own.Kvs) == 0 {
			return session.View{}, err
		}
		if p.Token = own.Kvs[0].CreateRevision; p.Holding {
			return l.view(key, own.Kvs, false)
		}
	}
	resp, err := l.get(ctx, queue, nearest(p.Claim, p.Token)...)
	if err != nil {
		return session.View{}, err
	}
	return l.view(key, resp.Kvs, resp.More)
}

// nearest reads a queue backwards from a token, or from its end for zero, as far
// as the claim needs. It reads a short queue whole, to name the holder.
func nearest(c driver.Claim, token int64) []clientv3.OpOption {
	limit := max(int64(c.Limit)+1, 8)
	if c.Mode == driver.Shared {
		limit = 0
	}
	return []clientv3.OpOption{
		clientv3.WithPrefix(), clientv3.WithMaxCreateRev(token), clientv3.WithLimit(limit),
		clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortDescend),
	}
}

// view takes the result of nearest, which begins with key if that exists. A key
// on another lease was released with a delay, and renewals no longer reach it.
func (l *lease) view(key string, kvs []*mvccpb.KeyValue, more bool) (session.View, error) {
	if len(kvs) == 0 || string(kvs[0].Key) != key || clientv3.LeaseID(kvs[0].Lease) != l.id {
		return session.View{}, nil
	}
	v := session.View{Ticket: session.Ticket{Key: key, Token: kvs[0].CreateRevision}}
	for _, kv := range slices.Backward(kvs[1:]) {
		e, err := decode(kv)
		if err != nil {
			return session.View{}, err
		}
		if len(v.Ahead) == 0 && !more {
			v.Holder = e.Owner
		}
		v.Ahead = append(v.Ahead, session.Node{Key: string(kv.Key), Mode: e.Mode})
	}
	return v, nil
}

// Await watches from now on and then reads the key. A watch that began at a past
// revision would need no read, but etcd serves those only every 100 ms.
func (l *lease) Await(ctx context.Context, key string) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for resp := range l.store.client.Watch(ctx, key, clientv3.WithFilterPut(), clientv3.WithCreatedNotify()) {
		if resp.Err() != nil || len(resp.Events) > 0 {
			return classify(resp.Err())
		}
		if resp.Created {
			if now, err := l.get(ctx, key, clientv3.WithCountOnly()); err != nil || now.Count == 0 {
				return err
			}
		}
	}
	return errors.New("etcd: the watch has ended")
}

// Remove delays a release by moving the key to a lease that nobody renews.
func (l *lease) Remove(ctx context.Context, r driver.Release, _ string) error {
	key := l.store.queueKey(r.Name) + r.ID
	if r.After <= 0 {
		_, err := persist(ctx, l.timeout, func(ctx context.Context) (*clientv3.DeleteResponse, error) {
			return l.store.client.Delete(ctx, key)
		})
		return err
	}
	rest, err := l.store.grant(ctx, r.After)
	if err != nil {
		return err
	}
	_, err = l.store.client.Txn(clientv3.WithRequireLeader(ctx)).
		If(clientv3.Compare(clientv3.CreateRevision(key), ">", 0)).
		Then(clientv3.OpPut(key, "", clientv3.WithIgnoreValue(), clientv3.WithLease(rest.id))).
		Commit()
	if errors.Is(err, rpctypes.ErrLeaseNotFound) { // the delay is over, not the session
		return l.Remove(ctx, driver.Release{Name: r.Name, ID: r.ID}, key)
	}
	return classify(err)
}

func (l *lease) Close(empty bool) {
	if empty {
		ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
		defer cancel()
		_, _ = l.store.client.Revoke(ctx, l.id) // it lapses otherwise
	}
}

func (l *lease) get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return persist(ctx, l.timeout, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return l.store.client.Get(ctx, key, opts...)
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
