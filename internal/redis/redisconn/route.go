package redisconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// maxHops bounds the redirections and repeats of one call.
const maxHops = 8

// Refresh makes a Cluster client look for new primaries, in the background.
func (c *Conn) Refresh(ctx context.Context) {
	if c.cluster != nil {
		c.cluster.ReloadState(ctx)
	}
}

// PrimaryFor returns the client of the primary that has a key or a shard channel.
func (c *Conn) PrimaryFor(ctx context.Context, key string) (*redis.Client, error) {
	switch {
	case c.invalid != nil || c.cluster == nil:
		return c.single, c.invalid
	case c.punctual || c.mapped.Load():
		return c.cluster.MasterForKey(ctx, key)
	}
	node, err := storekit.Await(ctx, nil, func() (*redis.Client, error) { return c.cluster.MasterForKey(ctx, key) })
	c.mapped.CompareAndSwap(false, err == nil)
	return node, err
}

// route follows redirections itself, because a ClusterClient would send WAIT to
// some other node.
func (c *Conn) route(ctx context.Context, key string, r *request) (reply Reply, err error) {
	node, err := c.PrimaryFor(ctx, key)
	if err != nil {
		return Reply{}, err
	}
	for hop := range maxHops {
		reply, err = c.send(ctx, node, r)
		reply.Repeated = r.ran
		if err == nil {
			return reply, nil
		}
		addr, moved := redis.IsMovedError(err)
		askAddr, asking := redis.IsAskError(err)
		switch {
		case (moved || asking) && c.cluster == nil:
			return Reply{}, fmt.Errorf("%w: redis: this server is part of a Cluster; use redis+cluster://", driver.ErrRefused)
		case moved || asking:
			// The client may not know that node, as when it gets its first slot.
			c.Refresh(ctx)
			node, r.asking, r.redirected = visit(node, addr+askAddr), asking, true
			defer func(visited *redis.Client) { _ = visited.Close() }(node)
		case r.script != nil && redis.HasErrorPrefix(err, "NOSCRIPT"):
			r.args[0], r.args[1] = "eval", r.script.source
		case redis.IsTryAgainError(err):
			if !storekit.Pause(ctx, storekit.Backoff(hop, 2*time.Millisecond, time.Second)) {
				return Reply{}, err
			}
		case errors.Is(err, ErrRepeat):
			r.ran = true
		default:
			return reply, err
		}
	}
	return Reply{}, err
}

// Redial returns a client like node that has no connection yet. The caller closes it.
func Redial(node *redis.Client) *redis.Client { return visit(node, node.Options().Addr) }

// visit returns a short-lived client of the node that another one named.
func visit(from *redis.Client, addr string) *redis.Client {
	options := *from.Options()
	if addr[0] == ':' { // a node that does not know its own host
		addr = options.Addr[:max(strings.LastIndexByte(options.Addr, ':'), 0)] + addr
	}
	options.Addr, options.NodeAddress = addr, addr
	options.MinIdleConns, options.MaxRetries, options.PushNotificationProcessor = 0, -1, nil
	return redis.NewClient(&options)
}
