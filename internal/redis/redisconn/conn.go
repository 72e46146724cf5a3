// Package redisconn is how the Redis stores talk to their servers: it reads
// URLs, finds a key's primary, and tells refusals from outages.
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
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// AnyReplica asks for half of the primary's replicas, rounded up.
const AnyReplica = -1

// WaitLimit bounds one WAIT. It is short, so that a client leaves a deposed primary soon.
const WaitLimit = time.Second

// Settings say where the keys are, and when a write counts.
type Settings struct {
	Prefix        string        // begins every key and channel
	Replicas      int           // how many must confirm it, or AnyReplica
	RestartGrace  time.Duration // how long a server must be up before it grants
	FailoverGrace time.Duration // how long one that may have forgotten claims grants nothing new

	// HasRestartGrace says that the user chose RestartGrace, be it 0. Otherwise a server
	// that can lose writes in a restart must be up for FailoverGrace.
	HasRestartGrace bool
}

// Check returns [driver.ErrInvalid] for settings that cannot work.
func (s Settings) Check() error {
	if s.Replicas < AnyReplica || s.RestartGrace < 0 || s.FailoverGrace < 0 {
		return fmt.Errorf("%w Redis option: replicas, restart grace and failover grace cannot be negative", driver.ErrInvalid)
	}
	// Any other { would undo the tags that keep a script's keys in one slot.
	if strings.Contains(s.Prefix, "{") && HashTag(s.Prefix) == "" {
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

	invalid  error         // what is wrong with the client or the settings
	single   *redis.Client // also through Sentinel
	cluster  *redis.ClusterClient
	punctual bool        // the client honours deadlines by itself
	loggedIn atomic.Bool // a call has worked
	mapped   atomic.Bool // the Cluster client has its slots, so finding a primary makes no request
	places   sync.Map    // of placesOn, by address
}

// New borrows a *redis.Client or a *redis.ClusterClient. With any other client,
// or with bad settings, every call is [driver.ErrInvalid].
func New(client redis.UniversalClient, s Settings) *Conn {
	c := &Conn{Client: client, Settings: s, invalid: s.Check()}
	switch client := client.(type) {
	case *redis.Client:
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

// ViaSentinel goes by the address that go-redis gives every failover client.
func (c *Conn) ViaSentinel() bool {
	return c.single != nil && c.single.Options().Addr == "FailoverClient"
}

// FailsOver reports whether a replica can be promoted with nobody's help.
func (c *Conn) FailsOver() bool { return c.cluster != nil || c.ViaSentinel() }

// Do sends a command to the primary that has key.
func (c *Conn) Do(ctx context.Context, key string, args ...any) (Reply, error) {
	return c.call(ctx, key, request{args: args})
}

// Run runs a script on the primary that has keys[0].
func (c *Conn) Run(ctx context.Context, s *Script, keys []string, args ...any) (Reply, error) {
	return c.call(ctx, keys[0], request{args: s.command(keys, args), script: s})
}

// DoChecked is Do with a check.
func (c *Conn) DoChecked(ctx context.Context, check Check, key string, args ...any) (Reply, error) {
	return c.call(ctx, key, request{args: args, check: check})
}

// RunChecked is Run with a check. If the script ran and failed the check, its reply
// comes with the error. Without a reply, the check may still be in use.
func (c *Conn) RunChecked(ctx context.Context, check Check, s *Script, keys []string, args ...any) (Reply, error) {
	return c.call(ctx, keys[0], request{args: s.command(keys, args), script: s, check: check})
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

func (c *Conn) call(ctx context.Context, key string, r request) (Reply, error) {
	return c.bounded(ctx, func() (Reply, error) {
		if c.cluster != nil { // the primary may hang, and have a successor
			defer time.AfterFunc(2*WaitLimit, func() { c.Refresh(ctx) }).Stop()
		}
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
		return reply, c.Classify(err)
	}
	reply, err := storekit.Await(ctx, nil, call)
	if errors.Is(err, storekit.ErrNoAnswer) {
		err = ctx.Err()
	}
	return reply, c.Classify(err)
}
