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
	"net"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// AnyReplica asks for half of the primary's replicas, rounded up.
const AnyReplica = -1

// DefaultGrace is the default lease, so it covers the clients that set neither.
const DefaultGrace = 10 * time.Second

// maxHops bounds the redirections and repeats of one call.
const maxHops = 8

// Settings say where the keys are, and when a write counts.
type Settings struct {
	Prefix        string        // begins every key and channel
	Replicas      int           // how many must confirm it, or AnyReplica
	RestartGrace  time.Duration // how long a server must be up before it grants
	FailoverGrace time.Duration // how long one that may have forgotten claims grants nothing new
}

// Check returns [driver.ErrInvalid] for settings that cannot work.
func (s Settings) Check() error {
	if s.Replicas < AnyReplica || s.RestartGrace < 0 || s.FailoverGrace < 0 {
		return fmt.Errorf("%w Redis option: replicas, restart grace and failover grace cannot be negative", driver.ErrInvalid)
	}
	// Any other { would undo the tags that keep a script's keys in one slot.
	if strings.Contains(s.Prefix, "{") && hashTag(s.Prefix) == "" {
		return fmt.Errorf("%w Redis prefix %q: its { must begin a whole hash tag, as in {shop}", driver.ErrInvalid, s.Prefix)
	}
	return nil
}

// A Conn is a client with settings. It owns nothing that needs closing.
type Conn struct {
	Client redis.UniversalClient
	Settings

	// Namespace begins the layout's own keys, with the Prefix. The layout sets it before
	// the first call, so that the rights for those keys cover the record of the primary.
	Namespace string

	// Lasting says that the layout's keys have no TTL.
	Lasting bool

	// Claims is kept up to date by the layout.
	Claims Ledger

	invalid   error         // what is wrong with the client or the settings
	single    *redis.Client // also through Sentinel
	cluster   *redis.ClusterClient
	punctual  bool // the client honours deadlines by itself
	sole      *primary
	primaries sync.Map // of a Cluster, by address
}

// New borrows a *redis.Client or a *redis.ClusterClient. With any other client,
// or with bad settings, every call is [driver.ErrInvalid].
func New(client redis.UniversalClient, s Settings) *Conn {
	c := &Conn{Client: client, Settings: s, invalid: s.Check()}
	switch client := client.(type) {
	case *redis.Client:
		c.sole = newPrimary()
		c.single, c.punctual = client, client.Options().ContextTimeoutEnabled
	case *redis.ClusterClient:
		c.cluster, c.punctual = client, client.Options().ContextTimeoutEnabled
	default:
		c.invalid = fmt.Errorf("%w Redis client %T: use a *redis.Client or a *redis.ClusterClient", driver.ErrInvalid, client)
	}
	return c
}

// IsCluster reports whether the keys of one script must share a slot.
func (c *Conn) IsCluster() bool { return c.cluster != nil }

// viaSentinel goes by the address that go-redis gives every failover client.
func (c *Conn) viaSentinel() bool {
	return c.single != nil && c.single.Options().Addr == "FailoverClient"
}

// failsOver reports whether a replica can be promoted with nobody's help.
func (c *Conn) failsOver() bool { return c.cluster != nil || c.viaSentinel() }

// A Script is Lua that is sent by its hash, and in full when a server lacks it.
type Script struct {
	source string
	hash   func() string
	writes bool
}

// NewScript does no work yet, so it suits a package's variables.
func NewScript(source string) *Script {
	return &Script{source: source, hash: sync.OnceValue(func() string { return redis.NewScript(source).Hash() })}
}

// NewClaimScript is NewScript for Lua that changes claims. No client resends it.
func NewClaimScript(source string) *Script {
	s := NewScript(source)
	s.writes = true
	return s
}

// A Reply is a command's result. A nil result is no error of the call: the
// Cmd's methods give redis.Nil for it.
type Reply struct {
	*redis.Cmd

	// Grace, from Commit, is set while leases that the server has forgotten may
	// still run. The caller returns it in place of a new grant.
	Grace error

	// Surveyed, from Commit, says that Grace is up to date. Otherwise it can be
	// a few milliseconds old.
	Surveyed bool

	// Alone, from Commit, says that no other server can take over from this
	// one with an older state, as far as is known.
	Alone bool

	// Repeated says that the script ran more than once.
	Repeated bool

	from *primary
}

// Doubt makes the next Commit on this server a surveyed one.
func (r Reply) Doubt() {
	if latest := r.from.latest.Load(); latest != nil {
		r.from.latest.CompareAndSwap(latest, &roll{census: latest.census, needed: latest.needed})
	}
}

// Forgot reports that the server has lost a live claim with its key. The next
// Commit or Survey there starts the wait, for all clients.
func (r Reply) Forgot() { r.from.forgot.Store(new(time.Now())) }

// sentOnce keeps go-redis from resending a script whose reply was lost. The
// caller could not tell what the second run found from what the first one left.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// A request is one command on its way to a key's primary.
type request struct {
	args    []any
	script  *Script // nil for a plain command
	confirm bool
	survey  bool // however recent the last one is
	asking  bool // the last answer was ASK
	ran     bool // an earlier copy has run

	redirected bool // to a node that the client may not know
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
// and must write each time: WAIT covers only this connection's writes. If the
// script ran and was not confirmed, its reply comes with the error.
func (c *Conn) Commit(ctx context.Context, s *Script, keys []string, args ...any) (Reply, error) {
	return c.call(ctx, keys[0], request{args: s.command(keys, args), script: s, confirm: true})
}

// CommitSurveyed is Commit whose reply is always Surveyed.
func (c *Conn) CommitSurveyed(ctx context.Context, s *Script, keys []string, args ...any) (Reply, error) {
	return c.call(ctx, keys[0], request{args: s.command(keys, args), script: s, confirm: true, survey: true})
}

// Survey looks whether the primary that has key has lost its data, and starts
// the wait for all clients if so. It is for a client that has lost a claim and
// may make no further call. After a failure, its next Commit does the same.
func (c *Conn) Survey(ctx context.Context, key string) {
	_, _ = c.call(ctx, key, request{args: []any{"ping"}, confirm: true, survey: true})
}

// Greet is Ping, and refuses a lone address that leads to a replica. It returns
// the server's run ID, if the server tells it.
func (c *Conn) Greet(ctx context.Context) (runID string, err error) {
	if c.failsOver() {
		return "", c.Ping(ctx)
	}
	reply, err := c.Do(ctx, "", "info")
	if errors.Is(err, driver.ErrRefused) || redis.HasErrorPrefix(err, "ERR") {
		return "", c.Ping(ctx)
	} else if err != nil {
		return "", err
	}
	info, _ := reply.Text()
	if field(info, "role") == "slave" && field(info, "cluster_enabled") != "1" {
		return "", fmt.Errorf("%w: redis: %w; it follows %s", driver.ErrRefused, errReplica,
			net.JoinHostPort(field(info, "master_host"), field(info, "master_port")))
	}
	if field(info, "loading") == "1" {
		err = c.Ping(ctx)
	}
	return field(info, "run_id"), err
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

// Pipelined sends commands for any keys together. Each has its own error from the server.
func (c *Conn) Pipelined(ctx context.Context, queue func(redis.Pipeliner)) ([]redis.Cmder, error) {
	var commands []redis.Cmder
	_, err := c.bounded(ctx, func() (_ Reply, err error) {
		pipe := c.Client.Pipeline()
		queue(pipe)
		commands, err = pipe.Exec(ctx)
		if _, fromServer := errors.AsType[redis.Error](err); fromServer {
			err = nil
		}
		return Reply{}, err
	})
	if err != nil {
		return nil, err
	}
	return commands, nil
}

// Refresh makes a Cluster client look for new primaries, in the background.
func (c *Conn) Refresh(ctx context.Context) {
	if c.cluster != nil {
		c.cluster.ReloadState(ctx)
	}
}

func (s *Script) command(keys []string, args []any) []any {
	command := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.hash(), len(keys))
	for i := range keys {
		command = append(command, &keys[i]) // a pointer needs no allocation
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
	case c.invalid != nil:
		return Reply{}, c.invalid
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

// PrimaryFor returns the client of the primary that has a key or a shard channel.
func (c *Conn) PrimaryFor(ctx context.Context, key string) (*redis.Client, error) {
	if c.cluster != nil {
		return c.cluster.MasterForKey(ctx, key)
	}
	return c.single, nil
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
			if !storekit.Pause(ctx, time.Millisecond<<hop) {
				return Reply{}, err
			}
		case errors.Is(err, errNewReplica):
			r.ran = true
		default:
			return reply, err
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
	check := confirmation{primary: c.primaryOf(node), conn: c, node: node}
	var after []redis.Cmder
	if r.confirm {
		after = check.prepare(ctx, r)
	}
	reply := Reply{Cmd: redis.NewCmd(ctx, r.args...), from: check.primary}
	var cmd redis.Cmder = reply.Cmd
	if r.script != nil && r.script.writes {
		cmd = sentOnce{reply.Cmd}
	}
	var err error
	if len(after) == 0 && !r.asking {
		err = node.Process(ctx, cmd)
	} else {
		pipe := node.Pipeline()
		if r.asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.BatchProcess(ctx, append([]redis.Cmder{cmd}, after...)...) // only queues them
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
		err := check.judge(ctx, &reply)
		return reply, err
	}
	return reply, nil
}
