package etcdstore

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit/batch"
)

const (
	// fewKeys is the most that is read together with a write. etcd applies one
	// write at a time, so a long read there would hold up all its clients.
	fewKeys = 16
	// maxOps is half of what etcd takes in one transaction by default.
	maxOps = 64
	// lanes is how many batches of one kind are in flight.
	lanes = 4
)

func (l *leaseSession) Find(ctx context.Context, c driver.Claim) (session.Node, error) {
	resp, err := l.store.get(ctx, l.timeout, l.store.queueKey(c.Name)+c.ID)
	if err != nil || len(resp.Kvs) == 0 {
		return session.Node{}, err
	}
	own := l.nodes(resp.Kvs)[0]
	l.store.witness.Store(&witness{own.Key, own.Token})
	return own, nil
}

func (l *leaseSession) Queue(ctx context.Context, name string) ([]session.Node, error) {
	resp, err := l.store.get(ctx, l.timeout, l.store.queueKey(name), clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	return l.nodes(resp.Kvs), nil
}

func oldestFirst(kvs []*mvccpb.KeyValue) []*mvccpb.KeyValue {
	slices.SortFunc(kvs, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	return kvs
}

func (l *leaseSession) nodes(kvs []*mvccpb.KeyValue) []session.Node {
	nodes := make([]session.Node, len(kvs))
	for i, kv := range oldestFirst(kvs) {
		e, err := decode(kv)
		key := string(kv.Key)
		nodes[i] = session.Node{
			Key: key, ID: key[strings.LastIndexByte(key, '@')+1:], Mode: e.Mode, Owner: e.Owner, Err: err,
			Token: kv.CreateRevision, Place: kv.CreateRevision, Elsewhere: clientv3.LeaseID(kv.Lease) != l.id,
		}
	}
	return nodes
}

// A check is one call of Check.
type check struct {
	keys   []string
	urgent bool
}

// key names a holder's renewal.
func (c *check) key() string {
	if !c.urgent || len(c.keys) > 1 {
		return ""
	}
	return c.keys[0]
}

func (l *leaseSession) Check(ctx context.Context, keys []string, urgent bool) ([]session.Presence, error) {
	return l.checks.Do(ctx, check{keys, urgent})
}

// Confirm is Check, since every read needs a quorum.
func (l *leaseSession) Confirm(ctx context.Context, key string) (session.Presence, error) {
	answers, err := l.Check(ctx, []string{key}, true)
	if err != nil {
		return session.Absent, err
	}
	return answers[0], nil
}

func (l *leaseSession) sendChecks(ctx context.Context, calls []*batch.Call[check, []session.Presence]) error {
	var ops []clientv3.Op
	for _, call := range calls {
		for _, key := range call.In.keys {
			ops = append(ops, clientv3.OpGet(key))
		}
	}
	answers := make([]session.Presence, 0, len(ops))
	for part := range slices.Chunk(ops, maxOps) {
		resp, err := persist(ctx, l.store, l.timeout, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return l.store.client.Txn(ctx).Then(part...).Commit()
		})
		if denied(err) && len(calls) > 1 {
			sendSingly(ctx, calls, l.sendChecks)
			return nil
		}
		if err != nil {
			return err
		}
		for _, r := range resp.Responses {
			answers = append(answers, l.presence(r.GetResponseRange().Kvs))
		}
	}
	for _, call := range calls {
		call.Out, answers = answers[:len(call.In.keys)], answers[len(call.In.keys):]
	}
	return nil
}

func (l *leaseSession) presence(kvs []*mvccpb.KeyValue) session.Presence {
	switch {
	case len(kvs) == 0:
		return session.Absent
	case clientv3.LeaseID(kvs[0].Lease) != l.id:
		return session.Elsewhere
	}
	return session.Present
}
