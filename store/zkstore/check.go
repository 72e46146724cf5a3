package zkstore

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit/batch"
)

const (
	// fewChecks nodes are read one by one, since a transaction waits for the disk.
	fewChecks  = 4
	checkLanes = 2
	// requestBuffer is the most that the library encodes for one request.
	requestBuffer = 256 << 10
	// longestCheck is what a check takes beside the root, with every byte of the name escaped.
	longestCheck = 2 << 10
)

// maxChecks is how many checks are sure to fit in one request.
func (s *Store) maxChecks() int { return max(1, requestBuffer/(len(s.root)+longestCheck)) }

// Check gathers holders' renewals. A session's requests are served in order, so
// one for each of many holders would hold up the session's own renewal.
func (c *conn) Check(ctx context.Context, keys []string, urgent bool) ([]session.Presence, error) {
	if urgent && len(keys) == 1 {
		answer, err := c.checks.Do(ctx, keys[0])
		return []session.Presence{answer}, err
	}
	return call(ctx, c, func() ([]session.Presence, error) { return c.checkEach(keys) })
}

// Confirm uses a transaction, which goes through the leader as a read does not.
func (c *conn) Confirm(ctx context.Context, key string) (session.Presence, error) {
	return c.confirms.Do(ctx, key)
}

// gather sets b up to send its keys to check.
func (c *conn) gather(b *batch.Batcher[string, session.Presence], ttl time.Duration, check func([]string) ([]session.Presence, error)) {
	b.Size, b.Lanes, b.Stall = c.store.maxChecks(), checkLanes, session.Stall(ttl)
	b.Key = func(key *string) string { return *key }
	b.Send = func(ctx context.Context, calls []*batch.Call[string, session.Presence]) error {
		keys := make([]string, len(calls))
		for i, call := range calls {
			keys[i] = call.In
		}
		answers, err := call(ctx, c, func() ([]session.Presence, error) { return check(keys) })
		for i, answer := range answers {
			calls[i].Out = answer
		}
		return err
	}
}

func (c *conn) checkAll(keys []string) ([]session.Presence, error) {
	if len(keys) <= fewChecks {
		return c.checkEach(keys)
	}
	return c.checkTogether(keys)
}

// checkTogether takes one request if all the nodes are there, and none was ever written to.
func (c *conn) checkTogether(keys []string) ([]session.Presence, error) {
	ops, answers := make([]any, len(keys)), make([]session.Presence, len(keys))
	for i, key := range keys {
		ops[i], answers[i] = &zk.CheckVersionRequest{Path: key, Version: 0}, session.Present
	}
	_, err := c.zk.Multi(ops...)
	if errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNoAuth) {
		return c.checkEach(keys)
	}
	return answers, err
}

func (c *conn) checkEach(keys []string) ([]session.Presence, error) {
	answers := make([]session.Presence, len(keys))
	check := func(i int) (err error) {
		answers[i], err = c.presence(keys[i])
		return err
	}
	var group errgroup.Group
	for i := range len(keys) - 1 {
		group.Go(func() error { return check(i) })
	}
	return answers, errors.Join(check(len(keys)-1), group.Wait())
}

func (c *conn) presence(key string) (session.Presence, error) {
	exists, stat, err := c.zk.Exists(key)
	if err != nil || !exists {
		return session.Absent, err
	}
	if stat.Version == 0 || !isOwn(path.Base(key)) {
		return session.Present, nil
	}
	switch found, err := c.readLive(key); {
	case err != nil:
		return session.Absent, ignore(err, zk.ErrNoNode)
	case found.released():
		return session.Elsewhere, nil
	}
	return session.Present, nil
}
