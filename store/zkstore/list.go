package zkstore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
)

// listers is how many names List reads at a time.
const listers = 32

func (c *conn) list(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	if _, err := c.zk.Sync(c.store.root); err != nil {
		return nil, err
	}
	if q.Exact && q.Prefix != "" {
		return c.entries(q.Prefix, q.Holders)
	}
	dirs, _, err := c.zk.Children(c.store.root)
	if err != nil || q.Exact {
		return nil, ignore(err, zk.ErrNoNode)
	}
	queues := make([][]driver.Entry, len(dirs))
	var group errgroup.Group
	group.SetLimit(listers)
	for i, dir := range dirs {
		if name, ok := unescape(dir); ok && strings.HasPrefix(name, q.Prefix) && ctx.Err() == nil {
			group.Go(func() (err error) {
				queues[i], err = c.entries(name, q.Holders)
				return err
			})
		}
	}
	if err := errors.Join(group.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return slices.Concat(queues...), nil
}

// entries takes the states from one reading of the queue, and leaves out the
// claims that go while it reads the rest.
func (c *conn) entries(name string, onlyHolders bool) ([]driver.Entry, error) {
	dir := c.store.dir(name)
	nodes, err := c.nodes(dir)
	var entries []driver.Entry
	var walk queue.Walk
	for _, n := range nodes {
		if n.alien {
			return nil, errFormat(dir + "/" + n.name)
		}
		state := walk.Next(n.mode, n.limit)
		if onlyHolders && state != driver.Holding {
			continue
		}
		found, err := c.readLive(dir + "/" + n.name)
		switch {
		case errors.Is(err, zk.ErrNoNode):
			continue
		case errors.Is(err, zk.ErrNoAuth) && found.released(): // this user may only read
		case err != nil:
			return nil, err
		}
		e := driver.Entry{
			Name: name, ID: n.id, State: state, Mode: n.mode, Limit: n.limit,
			Token: found.Czxid, Owner: found.owner, Since: time.UnixMilli(found.Ctime), Released: found.released(),
		}
		if e.Released {
			e.Expires = found.end()
		}
		if !isOwn(n.name) {
			e.ID = foreignID(n.name, found.Czxid)
		}
		entries = append(entries, e)
	}
	return entries, err
}
