package etcdstore

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A witness is the client's latest claim. etcd's history has its key at its revision
// even after a release, unless data was lost. Revisions alone would not show that,
// since other clients soon drive them past the old ones.
type witness struct {
	key      string // empty once that part of the history cannot be read
	revision int64
}

// readWitness is the read of a session's renewal, and reports a loss of data.
func (s *Store) readWitness(ctx context.Context) (*clientv3.GetResponse, error) {
	w := s.witness.Load()
	if w == nil {
		return s.client.Get(ctx, s.prefix)
	}
	key := w.key
	if key == "" {
		key = s.prefix
	}
	resp, err := s.client.Get(ctx, key, clientv3.WithRev(w.revision), clientv3.WithCountOnly())
	switch {
	case errors.Is(err, rpctypes.ErrFutureRev), err == nil && w.key != "" && resp.Count == 0:
		s.pool.NoteLoss()
	case !errors.Is(err, rpctypes.ErrCompacted) && !denied(err):
		return resp, err
	}
	if resp, err = s.client.Get(ctx, s.prefix); err == nil {
		s.witness.CompareAndSwap(w, &witness{revision: resp.Header.Revision})
	}
	return resp, err
}
