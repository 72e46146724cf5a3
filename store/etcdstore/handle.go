package etcdstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
)

var gone = driver.Status{State: driver.Gone}

// detachedLease is the lease that a claim has to itself once it is detached. It
// follows from the claim's ID, so any client can renew it, and can tell a
// detached claim from one that was released with a delay.
func detachedLease(id string) clientv3.LeaseID {
	sum := sha256.Sum256([]byte(id))
	return clientv3.LeaseID(binary.BigEndian.Uint64(sum[:])>>1 | 1)
}

// Detach implements [driver.Mover]. It moves the claim's key to a lease of its
// own, which keeps the TTL of the first Detach.
func (s *Store) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	removing, err := s.pool.Move(c.ID, func(l *leaseSession) error { return l.detach(ctx, c) })
	switch {
	case err != nil:
		return driver.Status{}, err
	case removing:
		return gone, nil
	}
	return s.renewDetached(ctx, c)
}

// Attach implements [driver.Mover].
func (s *Store) Attach(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	st, err := s.renewDetached(ctx, c)
	if err == nil && st.Token != token {
		return gone, nil
	}
	return st, err
}

// detach moves the key if it is still on this session.
func (l *leaseSession) detach(ctx context.Context, c driver.Claim) error {
	client, key, id := l.store.client, l.store.queueKey(c.Name)+c.ID, detachedLease(c.ID)
	if client.ActiveConnection() == nil {
		return fmt.Errorf("%w: an etcd client inside the server's process cannot choose a lease's ID", errors.ErrUnsupported)
	}
	_, err := persist(ctx, c.TTL, func(ctx context.Context) (*etcdserverpb.LeaseGrantResponse, error) {
		request := &etcdserverpb.LeaseGrantRequest{ID: int64(id), TTL: seconds(c.TTL)}
		resp, err := clientv3.RetryLeaseClient(client).LeaseGrant(ctx, request, grpc.WaitForReady(true))
		return resp, clientv3.ContextError(ctx, err)
	})
	if errors.Is(err, rpctypes.ErrLeaseExist) { // from an earlier try, and perhaps about to lapse
		_, _, err = l.store.keepAlive(ctx, id, c.TTL, key)
	}
	if err == nil {
		_, err = persist(ctx, c.TTL, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return client.Txn(ctx).
				If(clientv3.Compare(clientv3.LeaseValue(key), "=", l.id)).
				Then(clientv3.OpPut(key, "", clientv3.WithIgnoreValue(), clientv3.WithLease(id))).
				Commit()
		})
	}
	return err
}

func (s *Store) renewDetached(ctx context.Context, c driver.Claim) (driver.Status, error) {
	began, id := time.Now(), detachedLease(c.ID)
	until, kvs, err := s.keepAlive(ctx, id, c.TTL, s.queueKey(c.Name)+c.ID)
	switch {
	case errors.Is(err, session.ErrExpired):
		return gone, nil
	case err != nil:
		return driver.Status{}, err
	case len(kvs) == 0 || clientv3.LeaseID(kvs[0].Lease) != id:
		return gone, nil
	}
	return driver.Status{State: driver.Holding, Token: kvs[0].CreateRevision, Lease: min(c.TTL, storekit.Left(until, began))}, nil
}
