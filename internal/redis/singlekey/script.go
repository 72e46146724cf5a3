package singlekey

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/batch"
)

var (
	//go:embed value.lua
	valueSource string
	//go:embed claim.lua
	claimSource string

	claimScript = redisconn.NewClaimScript(valueSource + claimSource)
)

// A call is one operation of claim.lua.
type call struct {
	driver.Claim
	op    string
	token int64
	keys  []string

	repeated bool // an earlier copy may have run
}

func (c *call) urgent() bool { return c.Held }

func (c *call) key() string {
	if c.op != "renew" || c.token != 0 {
		return ""
	}
	return batch.RenewalKey(c.Claim)
}

// needsReplicas is false for a plain release: if a failover forgets that, the claim lapses.
func (c *call) needsReplicas() bool { return c.op != "release" || c.TTL > 0 }

type pending = batch.Call[call, driver.Status]

func (d *Driver) ask(ctx context.Context, op string, c driver.Claim, token int64) (driver.Status, error) {
	keys, err := d.keys(c.Name)
	if err != nil {
		return driver.Status{}, err
	}
	return d.batcher.Do(ctx, call{Claim: c, op: op, token: token, keys: keys})
}

// StartEnqueue implements [driver.Starter].
func (d *Driver) StartEnqueue(ctx context.Context, c driver.Claim, done func(driver.Status, error)) {
	keys, err := d.keys(c.Name)
	if err != nil {
		done(driver.Status{}, err)
		return
	}
	d.batcher.Start(ctx, call{Claim: c, op: "take", keys: keys}, done)
}

// send makes one script call of a batch.
func (d *Driver) send(ctx context.Context, calls []*pending) error {
	var keys []string
	var args []any
	run := d.conn.Run
	for _, p := range calls {
		c := p.In
		keys, args = append(keys, c.keys...), append(args, c.op, c.ID, c.TTL.Milliseconds(), c.token, c.Owner, d.channel(c.keys[0]))
		if c.needsReplicas() {
			run = d.conn.CommitSurveyed // no reply would show a flush
		}
	}
	sent := time.Now()
	result, err := run(ctx, claimScript, keys, args...)
	if len(calls) > 1 && (errors.Is(err, driver.ErrRefused) || redis.IsOOMError(err)) {
		// One call can fail the script, as with a key that the user may not touch.
		for i, p := range calls {
			p.In.repeated = p.In.repeated || !errors.Is(err, redisconn.ErrCrossSlot)
			if err := d.send(ctx, calls[i:i+1]); err != nil {
				p.Err = err
			}
		}
		return nil
	}
	if other := d.rekey(calls[0].In.Name, keys, err); other != nil {
		calls[0].In.keys = other
		return d.send(ctx, calls)
	}
	if result.Cmd == nil {
		return err
	}
	replies, _ := result.Slice()
	if len(replies) != len(calls) {
		return cmp.Or(err, unexpected(result))
	}
	lost := false
	for i, p := range calls {
		if err != nil && p.In.needsReplicas() {
			p.Err = err
			continue
		}
		reply := redisconn.Reply{Cmd: redis.NewCmdResult(replies[i], nil), Grace: result.Grace}
		p.In.repeated = p.In.repeated || result.Repeated
		p.Out, p.Err = p.In.status(reply)
		if p.Err == nil {
			lost = p.In.account(&d.conn.Claims, result, p.Out.State, sent) || lost
		}
		if c := &p.In; p.Out.State == driver.Busy {
			if ttl := p.Out.Recheck; d.listener != nil && !c.Try {
				p.Out.Recheck = d.listener.await(ctx, d.channel(c.keys[0]), sent, ttl, c.Notify)
				// It must still know of the claim in its way when it next asks.
				d.conn.Claims.Keep(result, c.keys[0], time.Now().Add(2*longestPause))
			} else {
				p.Out.Recheck = Pause()
			}
		}
	}
	if lost && err == nil {
		d.conn.Survey(ctx, keys[0])
	}
	return nil
}

// account notes what a reply shows of live claims. A waiter has no claim in the
// store, so the one in its way stands in, under the lock's key. It reports
// whether a release has found a live claim missing.
func (c *call) account(claims *redisconn.Ledger, reply redisconn.Reply, state driver.State, sent time.Time) (lost bool) {
	switch {
	case state == driver.Busy && !c.Try:
		claims.KeepBriefly(reply, c.keys[0])
	case state == driver.Gone:
		if lost = claims.Drop(c.ID).After(sent) && c.op == "release"; lost {
			claims.KeepBriefly(reply, c.ID) // until a survey has shown whether the server was flushed
		}
	case state == driver.Holding && c.op == "release":
		claims.Drop(c.ID)
		claims.Drop(c.keys[0])
	case state == driver.Holding:
		claims.Keep(reply, c.ID, sent.Add(c.TTL))
		claims.Drop(c.keys[0])
	}
	return lost
}

// status leaves the holder's TTL in Recheck, if the script tells it.
func (c call) status(result redisconn.Reply) (driver.Status, error) {
	if reply, _ := result.StringSlice(); len(reply) == 3 {
		switch state, text := reply[0], reply[2]; state {
		case "holding":
			// A claim that is there to renew has survived the restart.
			if result.Grace != nil && c.op != "renew" && c.op != "release" {
				return driver.Status{}, result.Grace
			}
			return driver.Status{State: driver.Holding, Token: number(reply[1]), Lease: c.TTL}, nil
		case "busy":
			return driver.Status{State: driver.Busy, Recheck: time.Duration(number(reply[1])) * time.Millisecond, Holder: text}, nil
		case "gone":
			if c.op == "release" && c.repeated { // the first copy may have found it
				return driver.Status{State: driver.Holding}, nil
			}
			return driver.Status{State: driver.Gone}, nil
		case "wrongtype":
			return driver.Status{}, notALock(c.keys[0], "is a "+text)
		case "data":
			return driver.Status{}, notALock(c.keys[0], otherHash)
		case "version":
			return driver.Status{}, unknownVersion(c.keys[0], text)
		}
	}
	return driver.Status{}, unexpected(result)
}
