package zkstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/batch"
)

// longestSession fits the 31 bits that the protocol has for milliseconds.
const longestSession = 7 * 24 * time.Hour

// A conn is a ZooKeeper session, as a session.Session.
type conn struct {
	*link
	zk   *zk.Conn
	idle idleDirs

	checks, confirms batch.Batcher[string, session.Presence]

	// witness is the marker as one of this session's renewals left it.
	witness atomic.Pointer[zk.Stat]

	// made has the versions of the names' nodes that this session made, by path.
	made sync.Map

	// spare keeps the watches that nobody waits on, by path. The library cannot
	// remove one, so without reuse each wait that times out would add another.
	spare sync.Map
}

func (s *Store) connect(ctx context.Context, ttl time.Duration) (*conn, error) {
	c, err := s.connectTo(ctx, s.servers, ttl)
	if err == nil {
		c.workers.Go(c.watchForLoss)
	}
	return c, err
}

func (s *Store) connectTo(ctx context.Context, servers []string, ttl time.Duration) (*conn, error) {
	ttl = min(ttl, longestSession)
	c := &conn{link: newLink(s, servers, ttl)}
	c.gather(&c.checks, ttl, c.checkAll)
	c.gather(&c.confirms, ttl, c.checkTogether)
	var err error
	// The library derives its write deadline and pings from what it asks for.
	c.zk, _, err = zk.Connect(servers, max(ttl, 100*time.Millisecond),
		zk.WithHostProvider(c.link), zk.WithDialer(c.dial), zk.WithLogger(c.link), zk.WithEventCallback(c.onEvent),
		zk.WithMaxConnBufferSize(requestBuffer))
	if err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	if err := do(ctx, c, c.login); err != nil {
		c.Close(false)
		return nil, err
	}
	c.workers.Go(c.beat)
	c.workers.Go(c.runSweeper)
	return c, nil
}

// login also reads the marker, since the digest scheme takes any password and
// only the rights to a node can show that it is wrong.
func (c *conn) login() error {
	if c.store.digest != "" {
		if err := c.zk.AddAuth("digest", []byte(c.store.digest)); err != nil {
			return err
		}
	}
	// This watch never fires. It makes sure that there is one to send again after
	// each reconnect, which the link waits for.
	if _, _, _, err := c.zk.ExistsW(c.store.marker() + "/never"); err != nil {
		return err
	}
	data, _, err := c.zk.Get(c.store.marker())
	switch {
	case errors.Is(err, zk.ErrNoNode): // an administrator may have made the root
		_, _, err = c.zk.Get(c.store.root)
		return ignore(err, zk.ErrNoNode)
	case err == nil && string(data) != markerData:
		return errFormat(c.store.marker())
	}
	return err
}

func (c *conn) onEvent(e zk.Event) {
	if e.Type == zk.EventSession {
		c.observe(e.State)
	} else {
		c.spare.Delete(e.Path)
	}
}

func (c *conn) Await(ctx context.Context, path string) error {
	for {
		if gone, err := c.awaitChange(ctx, path); gone || err != nil {
			return err
		}
	}
}

// A watch fires when a node changes.
type watch struct {
	events <-chan zk.Event
	marked bool // the node was released with a delay
}

// awaitChange also returns when a node's delay should be over.
func (c *conn) awaitChange(ctx context.Context, path string) (gone bool, err error) {
	var w watch
	if kept, ok := c.spare.LoadAndDelete(path); ok {
		w = kept.(watch)
	} else {
		if _, err := c.connected(ctx); err != nil {
			return false, err
		}
		// Unlike ExistsW, it leaves no watch behind if the node is gone.
		data, stat, events, err := c.zk.GetW(path)
		if err != nil {
			return errors.Is(err, zk.ErrNoNode), c.classify(ignore(err, zk.ErrNoNode))
		}
		w = watch{events, parseContent(data, stat).released()}
	}
	var due <-chan time.Time
	if w.marked {
		var left time.Duration
		left, err = call(ctx, c, func() (time.Duration, error) {
			found, err := c.readLive(path)
			return found.left, ignore(err, zk.ErrNoNode)
		})
		due = time.After(max(left, redialPause))
	}
	if err == nil {
		select {
		case e := <-w.events:
			return e.Type == zk.EventNodeDeleted, c.classify(e.Err)
		case <-due:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if c.spare.Store(path, w); len(w.events) > 0 {
		c.spare.Delete(path)
	}
	return false, err
}

func (c *conn) Close(empty bool) {
	online := c.online()
	if online {
		c.sweepBeforeClose()
	}
	if empty && online {
		c.zk.Close()
	}
	c.workers.End(errCut)
	// With the link cut, the request to end the session cannot leave. The
	// library waits up to a second for its answer, and has stopped by then.
	go c.zk.Close()
	c.workers.Stop()
}

// call runs requests, which take no context, and returns when ctx ends. They go
// on until their connection answers or is given up.
func call[T any](ctx context.Context, c *conn, requests func() (T, error)) (T, error) {
	var zero T
	if _, err := c.connected(ctx); err != nil {
		return zero, err
	}
	result, err := storekit.Await(ctx, c.ctx.Done(), requests)
	if errors.Is(err, storekit.ErrNoAnswer) {
		return zero, cmp.Or(context.Cause(c.ctx), fmt.Errorf("zookeeper: %w", ctx.Err()))
	}
	return result, c.classify(err)
}

// do is call for requests that have no result.
func do(ctx context.Context, c *conn, requests func() error) error {
	_, err := call(ctx, c, func() (struct{}, error) { return struct{}{}, requests() })
	return err
}

// classify says what an error of the library's means for a claim.
func (c *conn) classify(err error) error {
	switch {
	case err == nil, errors.Is(err, driver.ErrRefused), errors.Is(err, driver.ErrGone):
		return err
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed):
		return fmt.Errorf("%w: no rights under %q in ZooKeeper; check the user and password: %w", driver.ErrRefused, c.store.root, err)
	case errors.Is(err, zk.ErrInvalidACL), errors.Is(err, zk.ErrNoChildrenForEphemerals), errors.Is(err, zk.ErrBadArguments):
		return fmt.Errorf("%w: under %q: %w", driver.ErrRefused, c.store.root, err)
	}
	return err
}

// ignore drops one kind of error.
func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
