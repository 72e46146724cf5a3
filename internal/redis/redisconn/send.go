package redisconn

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Reply is a command's result. A nil result is no error of the call: the
// Cmd's methods give redis.Nil for it.
type Reply struct {
	*redis.Cmd
	Repeated bool // the script ran more than once
}

// A Check is the commands that follow a write on its connection.
type Check interface {
	// Prepare returns them for one attempt. After a redirection, the client may
	// not know the node.
	Prepare(ctx context.Context, node *redis.Client, redirected bool) []redis.Cmder
	// Judge follows a write that ran, and returns an error unless it counts.
	Judge(ctx context.Context) error
}

// ErrRepeat is how a Check has the write sent again.
var ErrRepeat = errors.New("the write must be repeated")

// sentOnce keeps go-redis from resending a script whose reply was lost. The
// caller could not tell what the second run found from what the first one left.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// A request is one command on its way to a key's primary.
type request struct {
	args   []any
	script *Script // nil for a plain command
	check  Check   // or nil
	asking bool    // the last answer was ASK
	ran    bool    // an earlier copy has run

	redirected bool // to a node that the client may not know
}

// patient returns a client of the same connections whose time-outs do not end before ctx.
func patient(ctx context.Context, node *redis.Client) *redis.Client {
	if deadline, ok := ctx.Deadline(); ok {
		left, o := time.Until(deadline), node.Options()
		if 0 < o.ReadTimeout && o.ReadTimeout < left || 0 < o.WriteTimeout && o.WriteTimeout < left {
			return node.WithTimeout(left)
		}
	}
	return node
}

// placesOn has an element for each script in flight to a node that yields to renewals.
func (c *Conn) placesOn(node *redis.Client) chan struct{} {
	places, ok := c.places.Load(node.Options().Addr)
	if !ok {
		places, _ = c.places.LoadOrStore(node.Options().Addr, make(chan struct{}, max(1, node.Options().PoolSize/2)))
	}
	return places.(chan struct{})
}

// send makes one round trip.
func (c *Conn) send(ctx context.Context, node *redis.Client, r *request) (Reply, error) {
	if r.script != nil {
		if r.script.yields {
			places := c.placesOn(node)
			select {
			case places <- struct{}{}:
				defer func() { <-places }()
			case <-ctx.Done():
				return Reply{}, ctx.Err()
			}
		}
		node = patient(ctx, node)
	}
	var after []redis.Cmder
	if r.check != nil {
		after = r.check.Prepare(ctx, node, r.redirected)
	}
	reply := Reply{Cmd: redis.NewCmd(ctx, r.args...)}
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
			err = reply.Err() // the check judges the errors of its own commands
		}
	}
	// Unwrapped, since a Sentinel's nil reply comes wrapped in a failure to dial.
	if err != nil && err != redis.Nil { //nolint:errorlint
		return Reply{}, err
	}
	if r.check != nil {
		return reply, r.check.Judge(ctx)
	}
	return reply, nil
}
