package zkstore

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/queue"
	"github.com/baton/baton/internal/session"
)

// listers is how many names List reads at a time.
const listers = 32

func (c *conn) Add(ctx context.Context, claim driver.Claim) (session.View, error) {
	return call(ctx, c, func() (session.View, error) {
		ticket, err := c.create(ctx, claim)
		if err != nil {
			return session.View{}, err
		}
		return c.view(ticket)
	})
}

// create makes the claim's node. The reply to a create lacks the czxid, so the
// same transaction writes the marker, whose reply has it.
func (c *conn) create(ctx context.Context, claim driver.Claim) (session.Ticket, error) {
	dir := c.store.dir(claim.Name)
	for {
		replies, err := c.zk.Multi(
			&zk.CreateRequest{Path: dir + "/" + nodePrefix(claim), Data: []byte(claim.Owner), Acl: c.store.acl, Flags: zk.FlagEphemeralSequential},
			&zk.SetDataRequest{Path: c.store.marker(), Data: []byte(markerData), Version: -1},
		)
		if err == nil {
			return session.Ticket{Key: replies[0].String, Token: replies[1].Stat.Mzxid}, nil
		}
		if !errors.Is(err, zk.ErrNoNode) || ctx.Err() != nil {
			return session.Ticket{}, err
		}
		// The server removes a container once it is empty, also between these steps.
		_, err = c.zk.CreateContainer(dir, []byte(markerData), zk.FlagContainer, c.store.acl)
		if errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) {
			err = c.touch()
		}
		if err != nil {
			return session.Ticket{}, err
		}
	}
}

// view may read from a server that lags. That is safe: a session sees its own
// writes, and nodes ahead only ever go.
func (c *conn) view(ticket session.Ticket) (session.View, error) {
	dir, own := path.Split(ticket.Key)
	nodes, err := c.nodes(path.Clean(dir))
	i := slices.IndexFunc(nodes, func(n node) bool { return n.name == own })
	if i < 0 {
		return session.View{}, err
	}
	if nodes[i].seq > c.store.lastSeq {
		return session.View{}, c.restartSequence(ticket.Key)
	}
	v := session.View{Ticket: ticket, Ahead: make([]session.Node, i)}
	for j, n := range nodes[:i] {
		if n.alien {
			return session.View{}, errFormat(dir + n.name)
		}
		v.Ahead[j] = session.Node{Key: dir + n.name, Mode: n.mode}
	}
	return v, nil
}

// restartSequence takes back a claim whose number is too high. All new claims do
// so, which drains the queue, and then its parent can go and count from zero.
func (c *conn) restartSequence(own string) error {
	if err := ignore(c.zk.Delete(own, -1), zk.ErrNoNode); err != nil {
		return err
	}
	err := ignore(c.zk.Delete(path.Dir(own), -1), zk.ErrNoNode)
	if errors.Is(err, zk.ErrNotEmpty) {
		time.Sleep(redialPause) // the caller queues again at once
		return nil
	}
	return err
}

func (c *conn) nodes(dir string) ([]node, error) {
	children, _, err := c.zk.Children(dir)
	return parseQueue(children), ignore(err, zk.ErrNoNode)
}

// find returns the path of the claim with this ID, or nothing.
func (c *conn) find(name, id string) (string, error) {
	dir := c.store.dir(name)
	if _, err := c.zk.Sync(dir); err != nil {
		return "", err
	}
	nodes, err := c.nodes(dir)
	if i := slices.IndexFunc(nodes, func(n node) bool { return n.id == id }); i >= 0 {
		return dir + "/" + nodes[i].name, nil
	}
	return "", err
}

func (c *conn) Look(ctx context.Context, p session.Probe) (session.View, error) {
	return call(ctx, c, func() (_ session.View, err error) {
		switch {
		case p.Key == "":
			p.Key, err = c.find(p.Name, p.ID)
		case !p.Woken: // so that a broken claim is noticed on a follower too
			_, err = c.zk.Sync(p.Key)
		}
		if err != nil || p.Key == "" {
			return session.View{}, err
		}
		if p.Holding || p.Token == 0 {
			exists, stat, err := c.zk.Exists(p.Key)
			if err != nil || !exists {
				return session.View{}, err
			}
			if p.Token = stat.Czxid; p.Holding {
				return session.View{Ticket: p.Ticket}, nil
			}
		}
		return c.view(p.Ticket)
	})
}

func (c *conn) Remove(ctx context.Context, r driver.Release, key string) error {
	return do(ctx, c, func() (err error) {
		if key == "" {
			if key, err = c.find(r.Name, r.ID); key == "" {
				return errors.Join(err, c.removeUnused(c.store.dir(r.Name)))
			}
		}
		return ignore(c.zk.Delete(key, -1), zk.ErrNoNode)
	})
}

// removeUnused removes a name's node if a claim was cut off just after making it.
// The server only removes containers that have had a child.
func (c *conn) removeUnused(dir string) error {
	data, stat, err := c.zk.Get(dir)
	if err == nil && stat.Cversion == 0 && string(data) == markerData {
		err = ignore(c.zk.Delete(dir, -1), zk.ErrNotEmpty)
	}
	return ignore(err, zk.ErrNoNode)
}

func (c *conn) list(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	if _, err := c.zk.Sync(c.store.root); err != nil {
		return nil, err
	}
	if q.Exact && q.Prefix != "" {
		return c.entries(q.Prefix)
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
				queues[i], err = c.entries(name)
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
func (c *conn) entries(name string) ([]driver.Entry, error) {
	dir := c.store.dir(name)
	nodes, err := c.nodes(dir)
	var entries []driver.Entry
	var walk queue.Walk
	for _, n := range nodes {
		if n.alien {
			return nil, errFormat(dir + "/" + n.name)
		}
		state := walk.Next(n.mode, n.limit)
		owner, stat, err := c.zk.Get(dir + "/" + n.name)
		if errors.Is(err, zk.ErrNoNode) {
			continue
		} else if err != nil {
			return nil, err
		}
		entries = append(entries, driver.Entry{
			Name: name, ID: n.id, State: state, Mode: n.mode, Limit: n.limit,
			Token: stat.Czxid, Owner: string(owner), Since: time.UnixMilli(stat.Ctime),
		})
	}
	return entries, err
}
