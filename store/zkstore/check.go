package zkstore

import (
	"context"
	"errors"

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

func (c *conn) sendChecks(ctx context.Context, calls []*batch.Call[string, session.Presence]) error {
	keys := make([]string, len(calls))
	for i, call := range calls {
		keys[i] = call.In
	}
	answers, err := call(ctx, c, func() ([]session.Presence, error) { return c.checkAll(keys) })
	for i, answer := range answers {
		calls[i].Out = answer
	}
	return err
}

// checkAll takes one request if all the nodes are there.
func (c *conn) checkAll(keys []string) ([]session.Presence, error) {
	if len(keys) <= fewChecks {
		return c.checkEach(keys)
	}
	ops, answers := make([]any, len(keys)), make([]session.Presence, len(keys))
	for i, key := range keys {
		ops[i], answers[i] = &zk.CheckVersionRequest{Path: key, Version: -1}, session.Present
	}
	_, err := c.zk.Multi(ops...)
	if errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNoAuth) {
		return c.checkEach(keys)
	}
	return answers, err
}

func (c *conn) checkEach(keys []string) ([]session.Presence, error) {
	answers := make([]session.Presence, len(keys))
	check := func(i int) error {
		exists, _, err := c.zk.Exists(keys[i])
		if exists {
			answers[i] = session.Present
		}
		return err
	}
	var group errgroup.Group
	for i := range len(keys) - 1 {
		group.Go(func() error { return check(i) })
	}
	return answers, errors.Join(check(len(keys)-1), group.Wait())
}
