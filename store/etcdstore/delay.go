package etcdstore

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton/driver"
)

// revoke starts again whenever the key changes under it.
func (l *leaseSession) revoke(ctx context.Context, key string, r driver.Release) error {
	for {
		read, err := l.store.get(ctx, l.timeout, key)
		if err != nil {
			return err
		}
		if len(read.Kvs) == 0 {
			return driver.ErrGone
		}
		kv := read.Kvs[0]
		lease, err := l.store.timeToLive(ctx, clientv3.LeaseID(kv.Lease), l.timeout)
		if err != nil {
			return err
		}
		var done bool
		switch granted := time.Duration(lease.GrantedTTL) * time.Second; {
		case isReleased(kv, r.ID):
			done, err = l.removeIfLonger(ctx, kv, min(lease.TTL, lease.GrantedTTL), r.After) // a new leader adds to a lease
		case granted > 0: // no renewal has promised its holder more
			done, err = l.removeLater(ctx, key, r.ID, min(r.After, granted), unchanged(kv))
		default:
			done, err = l.removeLater(ctx, key, r.ID, r.After, unchanged(kv))
		}
		if done || err != nil {
			return err
		}
	}
}

// removeIfLonger removes a released key that has more seconds left than a revocation
// would give it. It reports false if the key has changed.
func (l *leaseSession) removeIfLonger(ctx context.Context, kv *mvccpb.KeyValue, left int64, after time.Duration) (bool, error) {
	if left <= seconds(after) {
		return true, nil
	}
	revocation, err := l.store.grant(ctx, after) // etcd may raise it to its minimum
	if err != nil {
		return false, err
	}
	if revocation.Close(true); left <= seconds(revocation.timeout) {
		return true, nil
	}
	resp, err := l.store.client.Txn(clientv3.WithRequireLeader(ctx)).If(unchanged(kv)).Then(clientv3.OpDelete(string(kv.Key))).Commit()
	return err == nil && resp.Succeeded, classify(err)
}

// removeLater moves the key to a lease that nobody renews, if the condition holds.
func (l *leaseSession) removeLater(ctx context.Context, key, id string, after time.Duration, condition clientv3.Cmp) (moved bool, _ error) {
	rest, err := l.store.grant(ctx, after)
	if err != nil {
		return false, err
	}
	resp, err := l.store.client.Txn(clientv3.WithRequireLeader(ctx)).If(condition).Then(putOn(rest.id, key)).Commit()
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound): // which is not the session's
		return false, errors.New("etcd: the lease of a delayed release ended before it was used")
	case err != nil:
		return false, classify(err)
	case resp.Succeeded:
		rest.revokeOnTime()
		l.store.dropOwnLeases(ctx, resp.Responses[0].GetResponsePut().GetPrevKv(), id)
	default:
		rest.Close(true)
	}
	return resp.Succeeded, nil
}

// revokeOnTime ends the lease when it is due, if the store is still open then.
// etcd starts all leases again after a restart or a change of leader.
func (l *leaseSession) revokeOnTime() {
	s := l.store
	life, done := context.WithCancel(s.pool.Life())
	timer := time.AfterFunc(l.timeout, func() {
		defer done()
		s.dropLease(life, l.id, l.timeout)
	})
	context.AfterFunc(life, func() { timer.Stop() })
}
