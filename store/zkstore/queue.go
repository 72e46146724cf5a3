package zkstore

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
)

func (c *conn) Add(ctx context.Context, claim driver.Claim, read bool) (session.Node, []session.Node, error) {
	type result struct {
		own   session.Node
		queue []session.Node
	}
	r, err := call(ctx, c, func() (r result, err error) {
		var alone bool
		r.own, alone, err = c.create(ctx, claim)
		switch {
		case err != nil || r.own.Key == "":
		case alone:
			r.queue = []session.Node{r.own}
		case read:
			r.queue, _ = c.queue(claim.Name) // without it, the caller reads again
		}
		return r, err
	})
	return r.own, r.queue, err
}

// create makes the claim's node. The reply to a create lacks the czxid, so the
// same transaction rewrites a node, whose reply has it. That is the marker, or
// the name's node if this session made it: its reply also shows whether the claim
// is alone, which saves listing the queue.
func (c *conn) create(ctx context.Context, claim driver.Claim) (own session.Node, alone bool, err error) {
	dir := c.store.dir(claim.Name)
	c.noteBusy(dir)
	for {
		rewrite := &zk.SetDataRequest{Path: c.store.marker(), Data: []byte(markerData), Version: -1}
		version, made := c.made.LoadAndDelete(dir)
		if made {
			rewrite.Path, rewrite.Version = dir, version.(int32)
		}
		replies, err := c.zk.Multi(
			&zk.CreateRequest{Path: dir + "/" + nodePrefix(claim), Data: []byte(claim.Owner), Acl: c.store.acl, Flags: zk.FlagEphemeralSequential},
			rewrite,
		)
		switch {
		case err == nil:
			stat := replies[1].Stat
			if made {
				c.made.Store(dir, stat.Version)
			}
			own, err = c.ownNode(replies[0].String, stat.Mzxid)
			return own, made && stat.NumChildren == 1, err
		case ctx.Err() != nil:
		case made && (errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNoAuth)): // it is another's by now
			continue
		case errors.Is(err, zk.ErrNoNode): // an empty container can go at any moment
			err = c.makeDir(dir)
		}
		if err != nil {
			return own, false, err
		}
	}
}

func (c *conn) makeDir(dir string) error {
	_, err := c.zk.CreateContainer(dir, []byte(markerData), zk.FlagContainer, c.store.acl)
	if err == nil {
		c.made.Store(dir, int32(0))
	} else if errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) {
		_, err = c.touch()
	}
	return err
}

// ownNode describes a node that this session has made, or takes it back and
// returns the zero Node if its number is too high.
func (c *conn) ownNode(key string, token int64) (session.Node, error) {
	dir, name := path.Split(key)
	n, _ := parseNode(name)
	if n.seq > c.store.lastSeq {
		if err := c.restartSequence(key); err != nil {
			// Not a final error, since the node may be there.
			return session.Node{}, fmt.Errorf("zookeeper: restarting the sequence of %q: %w", dir, storekit.Cause(c.classify(err)))
		}
		return session.Node{}, nil
	}
	own := n.in(dir)
	own.Token = token
	return own, nil
}

// in describes the node under a path that ends with a slash.
func (n node) in(dir string) session.Node {
	described := session.Node{Key: dir + n.name, ID: n.id, Mode: n.mode, Place: n.seq}
	if n.alien {
		described.Err = errFormat(described.Key)
	}
	return described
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
	if child, _, foreign := strings.Cut(id, "/"); foreign {
		exists, stat, err := c.zk.Exists(dir + "/" + child)
		if err != nil || !exists || foreignID(child, stat.Czxid) != id {
			return "", err
		}
		return dir + "/" + child, nil
	}
	nodes, err := c.nodes(dir)
	if i := slices.IndexFunc(nodes, func(n node) bool { return n.id == id }); i >= 0 {
		return dir + "/" + nodes[i].name, nil
	}
	return "", err
}

func (c *conn) Find(ctx context.Context, claim driver.Claim) (session.Node, error) {
	return call(ctx, c, func() (session.Node, error) {
		key, err := c.find(claim.Name, claim.ID)
		if key == "" {
			return session.Node{}, err
		}
		exists, stat, err := c.zk.Exists(key)
		if err != nil || !exists {
			return session.Node{}, err
		}
		return c.ownNode(key, stat.Czxid)
	})
}

// Queue and Check may read from a server that lags. That is safe: a session sees
// its own writes, a server shows only what a quorum has confirmed, and nodes
// ahead only ever go. The write of each session renewal bounds the lag.
func (c *conn) Queue(ctx context.Context, name string) ([]session.Node, error) {
	return call(ctx, c, func() ([]session.Node, error) { return c.queue(name) })
}

func (c *conn) queue(name string) ([]session.Node, error) {
	dir := c.store.dir(name)
	nodes, err := c.nodes(dir)
	if err != nil {
		return nil, err
	}
	dir += "/"
	queue := make([]session.Node, len(nodes))
	for i, n := range nodes {
		queue[i] = n.in(dir)
	}
	return queue, nil
}

func (c *conn) Remove(ctx context.Context, r driver.Release, key string) error {
	return do(ctx, c, func() (err error) {
		if key == "" {
			if key, err = c.find(r.Name, r.ID); err != nil {
				return err
			}
		}
		switch {
		case key == "":
		case r.After > 0 && isOwn(path.Base(key)):
			err = c.removeLater(key, r)
		default:
			err = c.zk.Delete(key, -1)
		}
		c.noteIdle(c.store.dir(r.Name))
		if key == "" || errors.Is(err, zk.ErrNoNode) {
			return driver.ErrGone
		}
		return err
	})
}
