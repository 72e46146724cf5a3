package etcdstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/batch"
)

// added is what Add returns.
type added struct {
	own   session.Node
	queue []session.Node
}

func (l *leaseSession) Add(ctx context.Context, c driver.Claim, read bool) (session.Node, []session.Node, error) {
	a, err := l.add(ctx, c, read)
	if errors.Is(err, rpctypes.ErrNoSpace) { // etcd still makes a write that was under way when it filled up
		if _, failure := l.deletes.Do(ctx, l.store.queueKey(c.Name)+c.ID); failure != nil {
			err = storekit.Cause(err) // not final, since the key may be there
		}
	}
	if err == nil {
		l.store.witness.Store(&witness{a.own.Key, a.own.Token})
	}
	return a.own, a.queue, err
}

// add sends a claim that reads its queue in a batch. The others join a long
// queue, where each needs a revision of its own.
func (l *leaseSession) add(ctx context.Context, c driver.Claim, read bool) (added, error) {
	if read {
		return l.adds.Do(ctx, c)
	}
	resp, err := l.store.client.Txn(clientv3.WithRequireLeader(ctx)).Then(l.put(c)).Commit()
	if err != nil {
		return added{}, classify(err)
	}
	return added{own: l.ownNode(c, resp.Header.Revision)}, nil
}

func (l *leaseSession) put(c driver.Claim) clientv3.Op {
	return clientv3.OpPut(l.store.queueKey(c.Name)+c.ID, encode(c), clientv3.WithLease(l.id))
}

func (l *leaseSession) ownNode(c driver.Claim, revision int64) session.Node {
	return session.Node{Key: l.store.queueKey(c.Name) + c.ID, ID: c.ID, Mode: c.Mode, Owner: c.Owner, Token: revision, Place: revision}
}

// sendAdds puts only one claim of each name in a transaction, since all its keys
// get the same revision.
func (l *leaseSession) sendAdds(ctx context.Context, calls []*batch.Call[driver.Claim, added]) error {
	var distinct, repeated []*batch.Call[driver.Claim, added]
	var ops []clientv3.Op
	for _, call := range calls {
		if slices.ContainsFunc(distinct, func(other *batch.Call[driver.Claim, added]) bool { return other.In.Name == call.In.Name }) {
			repeated = append(repeated, call)
			continue
		}
		distinct = append(distinct, call)
		ops = append(ops, l.put(call.In), clientv3.OpGet(l.store.queueKey(call.In.Name), clientv3.WithPrefix(), clientv3.WithLimit(fewKeys)))
	}
	if len(repeated) > 0 {
		var others sync.WaitGroup
		others.Go(func() { sendSingly(ctx, repeated, l.sendAdds) })
		defer others.Wait()
	}
	resp, err := l.store.client.Txn(clientv3.WithRequireLeader(ctx)).Then(ops...).Commit()
	if err = classify(err); denied(err) && len(distinct) > 1 {
		sendSingly(ctx, distinct, l.sendAdds)
		return nil
	}
	for i, call := range distinct {
		if call.Err = err; err != nil {
			continue
		}
		call.Out.own = l.ownNode(call.In, resp.Header.Revision)
		if keys := resp.Responses[2*i+1].GetResponseRange(); !keys.More {
			call.Out.queue = l.nodes(keys.Kvs)
		}
	}
	return nil
}

func (l *leaseSession) Remove(ctx context.Context, r driver.Release, known string) error {
	key := l.store.queueKey(r.Name) + r.ID
	switch {
	case r.After <= 0 && known == "":
		return l.deleteDetached(ctx, key, r.ID)
	case r.After <= 0:
		return l.delete(ctx, key)
	case r.Revoke:
		return l.revoke(ctx, key, r)
	}
	moved, err := l.removeLater(ctx, key, r.ID, r.After, clientv3.Compare(clientv3.CreateRevision(key), ">", 0))
	if err == nil && !moved {
		return driver.ErrGone
	}
	return err
}

func (l *leaseSession) delete(ctx context.Context, key string) error {
	wasGone, err := l.deletes.Do(ctx, key)
	if wasGone {
		return driver.ErrGone
	}
	return err
}

// deleteDetached is delete for a key that may be on a lease of its own.
func (l *leaseSession) deleteDetached(ctx context.Context, key, id string) error {
	read, err := l.store.get(ctx, l.timeout, key)
	if err != nil {
		return err
	}
	if err = l.delete(ctx, key); err == nil && len(read.Kvs) > 0 {
		l.store.dropOwnLeases(ctx, read.Kvs[0], id)
	}
	return err
}

func (l *leaseSession) sendDeletes(ctx context.Context, calls []*batch.Call[string, bool]) error {
	var copies atomic.Int64
	wasGone, err := persist(ctx, l.store, l.timeout, func(ctx context.Context) ([]bool, error) {
		copies.Add(1)
		return l.deleteKeys(ctx, calls)
	})
	if err == nil && copies.Load() == 1 { // a later copy cannot tell what the first did
		for i, call := range calls {
			call.Out = wasGone[i]
		}
	}
	if copies.Load() == 1 && denied(err) && len(calls) > 1 {
		sendSingly(ctx, calls, l.sendDeletes)
		return nil
	}
	return err
}

// deleteKeys sends a lone key outside a transaction, which costs etcd less.
func (l *leaseSession) deleteKeys(ctx context.Context, calls []*batch.Call[string, bool]) (wasGone []bool, err error) {
	if len(calls) == 1 {
		resp, err := l.store.client.Delete(ctx, calls[0].In)
		return []bool{err == nil && resp.Deleted == 0}, err
	}
	ops := make([]clientv3.Op, len(calls))
	for i, call := range calls {
		ops[i] = clientv3.OpDelete(call.In)
	}
	resp, err := l.store.client.Txn(ctx).Then(ops...).Commit()
	if err != nil {
		return nil, err
	}
	for _, r := range resp.Responses {
		wasGone = append(wasGone, r.GetResponseDeleteRange().Deleted == 0)
	}
	return wasGone, nil
}

// denied reports whether a transaction lacked the right to one of its keys. It
// has then changed nothing. A user's rights can differ by name, so its calls are
// sent again singly.
func denied(err error) bool { return errors.Is(err, rpctypes.ErrPermissionDenied) }

// sendSingly gives each call a request of its own, all at once.
func sendSingly[In, Out any](ctx context.Context, calls []*batch.Call[In, Out], send func(context.Context, []*batch.Call[In, Out]) error) {
	var all sync.WaitGroup
	for i, call := range calls {
		all.Go(func() {
			if err := send(ctx, calls[i:i+1]); err != nil {
				call.Err = err
			}
		})
	}
	all.Wait()
}
