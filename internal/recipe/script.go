package recipe

import (
	"context"
	_ "embed"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/batch"
	"github.com/baton/baton/internal/redisconn"
)

//go:embed claim.lua
var claimSource string

var claimScript = redisconn.NewScript(claimSource)

// A call is one operation of claim.lua.
type call struct {
	driver.Claim
	op    string
	token int64
	keys  []string
}

type pending = batch.Call[call, driver.Status]

func (d *Driver) ask(ctx context.Context, op string, c driver.Claim, token int64) (driver.Status, error) {
	keys, err := d.keys(c.Name)
	if err != nil {
		return driver.Status{}, err
	}
	return d.batcher.Do(ctx, call{c, op, token, keys})
}

// send makes one script call of a batch.
func (d *Driver) send(ctx context.Context, calls []*pending) error {
	var keys []string
	var args []any
	run := d.conn.Run // if a failover forgets a release, the claim lapses
	for _, p := range calls {
		c := p.In
		keys, args = append(keys, c.keys...), append(args, c.op, c.ID, c.TTL.Milliseconds(), c.token, c.Owner)
		if c.op != "release" || c.TTL > 0 {
			run = d.conn.Commit
		}
	}
	result, err := run(ctx, claimScript, keys, args...)
	if len(calls) > 1 && (errors.Is(err, driver.ErrRefused) || redis.IsOOMError(err)) {
		// One call can fail the script, as with a key that the user may not touch.
		for i, p := range calls {
			if err := d.send(ctx, calls[i:i+1]); err != nil {
				p.Err = err
			}
		}
		return nil
	}
	if err != nil {
		return err
	}
	replies, _ := result.Slice()
	if len(replies) != len(calls) {
		return unexpected(result)
	}
	for i, p := range calls {
		reply := redisconn.Reply{Cmd: redis.NewCmdResult(replies[i], nil), Grace: result.Grace}
		p.Out, p.Err = p.In.status(reply)
	}
	return nil
}

func (c call) status(result redisconn.Reply) (driver.Status, error) {
	if reply, _ := result.StringSlice(); len(reply) == 3 {
		switch state, text := reply[0], reply[2]; state {
		case "holding":
			// A claim that is there to renew has survived the restart.
			if result.Grace != nil && (c.op == "take" || c.op == "offer") {
				return driver.Status{}, result.Grace
			}
			return driver.Status{State: driver.Holding, Token: number(reply[1]), Lease: c.TTL}, nil
		case "busy":
			return driver.Status{State: driver.Busy, Recheck: Pause(), Holder: text}, nil
		case "gone":
			return driver.Status{State: driver.Gone}, nil
		case "wrongtype":
			return driver.Status{}, notALock(c.keys[0], "is a "+text)
		case "version":
			return driver.Status{}, unknownVersion(c.keys[0], text)
		}
	}
	return driver.Status{}, unexpected(result)
}
