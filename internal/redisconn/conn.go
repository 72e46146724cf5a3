// Package redisconn is how the Redis stores talk to their servers: it reads
// URLs, finds a key's primary, waits for replicas, and checks the set-up.
//
// Every call returns by its context's deadline, however the client is set up,
// and its error has been through [Classify].
package redisconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
)

// AnyReplica asks for one replica whenever the primary has one online.
const AnyReplica = -1

// maxHops bounds the redirections and repeats of one call.
const maxHops = 8

// Settings say when a write counts.
type Settings struct {
	Replicas     int           // how many must confirm it, or AnyReplica
	RestartGrace time.Duration // how long a server must be up before it grants
}

// A Conn is a client with settings. It owns nothing that needs closing.
type Conn struct {
	Client redis.UniversalClient
	Settings

	single   *redis.Client // also through Sentinel
	cluster  *redis.ClusterClient
	punctual bool     // the client honours deadlines by itself
	censuses sync.Map // of *census, by address
}

// New borrows a *redis.Client or a *redis.ClusterClient. With any other client,
// or with negative settings, every call is [driver.ErrInvalid].
func New(client redis.UniversalClient, s Settings) *Conn {
	c := &Conn{Client: client, Settings: s}
	switch client := client.(type) {
	case *redis.Client:
		c.single, c.punctual = client, client.Options().ContextTimeoutEnabled
	case *redis.ClusterClient:
		c.cluster, c.punctual = client, client.Options().ContextTimeoutEnabled
	}
	return c
}

// IsCluster reports whether the keys of one script must share a slot.
func (c *Conn) IsCluster() bool { return c.cluster != nil }

// viaSentinel goes by the address that go-redis gives every failover client.
func (c *Conn) viaSentinel() bool {
	return c.single != nil && c.single.Options().Addr == "FailoverClient"
}

// A Script is Lua that is sent by its hash, and in full when a server lacks it.
type Script struct {
	source string
	hash   func() string
}

// NewScript does no work yet, so it suits a package's variables.
func NewScript(source string) *Script {
	return &Script{source, sync.OnceValue(func() string { return redis.NewScript(source).Hash() })}
}

// A Reply is a command's result. A nil result is no error of the call: the
// Cmd's methods give redis.Nil for it.
type Reply struct {
	*redis.Cmd

	// Grace, from Commit, is set while the server has been up for less than
	// RestartGrace. The caller returns it in place of a grant.
	Grace error

	// Alone, from Commit, says that no other server can take over from this
	// one with an older state, as far as is known.
	Alone bool
}

// A request is one command on its way to a key's primary.
type request struct {
	args    []any
	script  *Script // nil for a plain command
	confirm bool
	asking  bool // the last answer was ASK
}

// Do sends a command to the primary that has key.
func (c *Conn) Do(ctx context.Context, key string, args ...any) (Reply, error) {
	return c.call(ctx, key, request{args: args})
}

// Run runs a script on the primary that has keys[0].
func (c *Conn) Run(ctx context.Context, s *Script, keys []string, args ...any) (Reply, error) {
	return c.call(ctx, keys[0], request{args: s.command(keys, args), script: s})
}

// Commit is Run, and then waits for replicas. The script must be safe to repeat,
// and must write each time: WAIT covers only this connection's writes.
func (c *Conn) Commit(ctx context.Context, s *Script, keys []string, args ...any) (Reply, error) {
	return c.call(ctx, keys[0], request{args: s.command(keys, args), script: s, confirm: true})
}

// Ping checks that a primary answers.
func (c *Conn) Ping(ctx context.Context) error {
	_, err := c.Do(ctx, "baton", "PING")
	if err != nil && errors.Is(err, redis.Nil) {
		return fmt.Errorf("%w: redis: the Sentinels know no primary of that name", driver.ErrRefused)
	}
	return err
}

// EachPrimary calls fn for every primary, all at once. After an error, calls of
// fn may still be running.
func (c *Conn) EachPrimary(ctx context.Context, fn func(context.Context, *redis.Client) error) error {
	_, err := c.bounded(ctx, func() (Reply, error) {
		if c.cluster != nil {
			return Reply{}, c.cluster.ForEachMaster(ctx, fn)
		}
		return Reply{}, fn(ctx, c.single)
	})
	return err
}

// Refresh makes a Cluster client look for new primaries, in the background.
func (c *Conn) Refresh(ctx context.Context) {
	if c.cluster != nil {
		c.cluster.ReloadState(ctx)
	}
}

func (s *Script) command(keys []string, args []any) []any {
	command := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.hash(), len(keys))
	for _, key := range keys {
		command = append(command, key)
	}
	return append(command, args...)
}

func (c *Conn) call(ctx context.Context, key string, r request) (Reply, error) {
	return c.bounded(ctx, func() (Reply, error) {
		reply, err := c.route(ctx, key, &r)
		if err != nil {
			c.Refresh(ctx)
		}
		return reply, err
	})
}

// bounded leaves a call behind at the deadline if the client would not end it.
// The client's own timeouts stop that goroutine.
func (c *Conn) bounded(ctx context.Context, call func() (Reply, error)) (Reply, error) {
	switch {
	case c.single == nil && c.cluster == nil:
		return Reply{}, fmt.Errorf("%w Redis client %T: use a *redis.Client or a *redis.ClusterClient", driver.ErrInvalid, c.Client)
	case c.Replicas < AnyReplica || c.RestartGrace < 0:
		return Reply{}, fmt.Errorf("%w Redis option: replicas and restart grace cannot be negative", driver.ErrInvalid)
	case c.punctual:
		reply, err := call()
		return reply, Classify(err)
	}
	type result struct {
		Reply
		err error
	}
	done := make(chan result, 1)
	go func() {
		reply, err := call()
		done <- result{reply, err}
	}()
	select {
	case r := <-done:
		return r.Reply, Classify(r.err)
	case <-ctx.Done():
		return Reply{}, Classify(ctx.Err())
	}
}

// route follows redirections itself, because a ClusterClient would send WAIT to
// some other node.
func (c *Conn) route(ctx context.Context, key string, r *request) (reply Reply, err error) {
	node := c.single
	if c.cluster != nil {
		if node, err = c.cluster.MasterForKey(ctx, key); err != nil {
			return Reply{}, err
		}
	}
	for hop := range maxHops {
		if reply, err = c.send(ctx, node, r); err == nil {
			return reply, nil
		}
		addr, moved := redis.IsMovedError(err)
		askAddr, ask := redis.IsAskError(err)
		switch {
		case (moved || ask) && c.cluster == nil:
			return Reply{}, fmt.Errorf("%w: redis: this server is part of a Cluster; use redis+cluster://", driver.ErrRefused)
		case moved || ask:
			// The client may not know that node, as when it gets its first slot.
			c.Refresh(ctx)
			node, r.asking = visit(node, addr+askAddr), ask
			defer func(visited *redis.Client) { _ = visited.Close() }(node)
		case r.script != nil && redis.HasErrorPrefix(err, "NOSCRIPT"):
			r.args[0], r.args[1] = "eval", r.script.source
		case redis.IsTryAgainError(err):
			select {
			case <-time.After(time.Millisecond << hop):
			case <-ctx.Done():
				return Reply{}, err
			}
		case !errors.Is(err, errNewReplica):
			return Reply{}, err
		}
	}
	return Reply{}, err
}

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

// send makes one round trip.
func (c *Conn) send(ctx context.Context, node *redis.Client, r *request) (Reply, error) {
	var check confirmation
	var after []redis.Cmder
	if r.confirm {
		after = check.prepare(ctx, c, node)
	}
	reply := Reply{Cmd: redis.NewCmd(ctx, r.args...)}
	var err error
	if len(after) == 0 && !r.asking {
		err = node.Process(ctx, reply.Cmd)
	} else {
		pipe := node.Pipeline()
		if r.asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.BatchProcess(ctx, append([]redis.Cmder{reply.Cmd}, after...)...) // only queues them
		_, err = pipe.Exec(ctx)
		if _, fromServer := errors.AsType[redis.Error](err); fromServer && (reply.Err() != nil || reply.Val() != nil) {
			err = reply.Err() // check judges the errors of its own commands
		}
	}
	// Unwrapped, since a Sentinel's nil reply comes wrapped in a failure to dial.
	if err != nil && err != redis.Nil { //nolint:errorlint
		return Reply{}, err
	}
	if r.confirm {
		return reply, check.judge(c, &reply)
	}
	return reply, nil
}
