package etcdstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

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

// A claim whose Keep outlasts its TTL is on a lease that is long enough and is not
// renewed, since etcd can only restart a lease in full. Its ID is even, and differs
// from the detached lease's only in these bits.
const keptBits = 1<<16 - 1

func newKeptLease(id string) clientv3.LeaseID {
	return detachedLease(id)&^keptBits | rand.N[clientv3.LeaseID](keptBits)&^1
}

// isDetached reports whether the claim with this ID is on one of its own leases.
func isDetached(kv *mvccpb.KeyValue, id string) bool {
	return clientv3.LeaseID(kv.GetLease())|keptBits == detachedLease(id)|keptBits
}

// isReleased reports whether the key was moved to another lease, and not by its holder.
func isReleased(kv *mvccpb.KeyValue, id string) bool { return kv.Version > 1 && !isDetached(kv, id) }

// Detach implements [driver.Mover]. It moves the claim's key to a lease of its
// own, which keeps the TTL of the first Detach.
func (s *Store) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	removing, err := s.pool.Move(c.ID, func(l *leaseSession) error {
		_, err := s.move(ctx, c, c.Keep > c.TTL, clientv3.Compare(clientv3.LeaseValue(s.queueKey(c.Name)+c.ID), "=", l.id))
		return err
	})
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

// move puts a claim on its detached lease, or on a new one that covers its Keep, if
// the condition holds. It returns the life of that lease if it is sure of the move.
func (s *Store) move(ctx context.Context, c driver.Claim, kept bool, condition clientv3.Cmp) (time.Time, error) {
	key, id, length := s.queueKey(c.Name)+c.ID, detachedLease(c.ID), c.TTL
	if kept {
		id, length = newKeptLease(c.ID), max(c.Keep, c.TTL)+time.Second // etcd rounds down what is left of a lease
	}
	if s.client.ActiveConnection() == nil {
		return time.Time{}, fmt.Errorf("%w: an etcd client inside the server's process cannot choose a lease's ID", errors.ErrUnsupported)
	}
	until := time.Now().Add(length)
	_, err := persist(ctx, s, c.TTL, func(ctx context.Context) (int64, error) { return s.createLease(ctx, id, length) })
	if errors.Is(err, rpctypes.ErrLeaseExist) { // from an earlier try, and perhaps about to lapse
		until, _, err = s.keepAlive(ctx, id, c.TTL, s.reader(key))
	}
	if err != nil {
		return time.Time{}, err
	}
	resp, err := persist(ctx, s, c.TTL, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return s.client.Txn(ctx).If(condition).Then(putOn(id, key)).Commit()
	})
	if err != nil || !resp.Succeeded {
		return time.Time{}, err
	}
	return until, nil
}

// putOn moves a key to another lease. Its token and its place stay.
func putOn(id clientv3.LeaseID, key string) clientv3.Op {
	return clientv3.OpPut(key, "", clientv3.WithIgnoreValue(), clientv3.WithLease(id), clientv3.WithPrevKV())
}

// dropOwnLeases ends the leases that a claim had to itself. kv is its key before the release.
// It must not run sooner: a renewal could move the key back to a lease, and the key would end with it.
func (s *Store) dropOwnLeases(ctx context.Context, kv *mvccpb.KeyValue, id string) {
	if !isDetached(kv, id) {
		return
	}
	s.dropLease(ctx, detachedLease(id), maxDropLimit)
	if kept := clientv3.LeaseID(kv.Lease); kept != detachedLease(id) {
		s.dropLease(ctx, kept, maxDropLimit)
	}
}

func unchanged(kv *mvccpb.KeyValue) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(string(kv.Key)), "=", kv.ModRevision)
}

// renewDetached renews a hold that is on a lease of its own.
func (s *Store) renewDetached(ctx context.Context, c driver.Claim) (driver.Status, error) {
	for began := time.Now(); ; {
		read, err := s.get(ctx, c.TTL, s.queueKey(c.Name)+c.ID)
		if err != nil {
			return driver.Status{}, err
		}
		if len(read.Kvs) == 0 || !isDetached(read.Kvs[0], c.ID) {
			return gone, nil
		}
		switch until, err := s.prolong(ctx, c, read.Kvs[0], began); {
		case errors.Is(err, session.ErrExpired):
			return gone, nil
		case err != nil:
			return driver.Status{}, err
		case until.Sub(began) >= max(c.Keep, 1):
			lease := min(c.TTL, storekit.Left(until, began))
			return driver.Status{State: driver.Holding, Token: read.Kvs[0].CreateRevision, Lease: lease, Grace: s.pool.Grace()}, nil
		}
	}
}

// prolong returns how long a detached key is sure to live, or zero if it has changed
// since it was read. It never shortens that, since a renewal may come late.
func (s *Store) prolong(ctx context.Context, c driver.Claim, kv *mvccpb.KeyValue, began time.Time) (time.Time, error) {
	id := clientv3.LeaseID(kv.Lease)
	if id == detachedLease(c.ID) {
		until, kvs, err := s.keepAlive(ctx, id, c.TTL, s.reader(string(kv.Key)))
		switch {
		case err != nil || len(kvs) == 0 || kvs[0].Lease != kv.Lease:
			return time.Time{}, err
		case until.Sub(began) >= c.Keep:
			return until, nil
		}
		return s.move(ctx, c, true, unchanged(kv))
	}
	asked := time.Now()
	lease, err := s.timeToLive(ctx, id, c.TTL)
	if err != nil {
		return time.Time{}, err
	}
	if until := asked.Add(time.Duration(lease.TTL) * time.Second); until.Sub(began) >= max(c.Keep, c.TTL) {
		return until, nil
	}
	return s.move(ctx, c, c.Keep > c.TTL, unchanged(kv))
}
