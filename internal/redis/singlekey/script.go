package singlekey

import (
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/batch"
)

var (
	//go:embed value.lua
	valueSource string
	//go:embed claim.lua
	claimSource string

	claimScript = redisconn.NewClaimScript(valueSource + claimSource)
	beginScript = claimScript.Yielding()
)

// betweenTries is well above the pause of a waiter that polls.
const betweenTries = 500 * time.Millisecond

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

func (c *call) removes() bool { return c.op == "release" || c.op == "revoke" }

// begins reports whether the answer can begin a hold.
func (c *call) begins() bool { return !c.Held && !c.removes() }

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
	w, sent := failover.Write{Script: claimScript, Calls: len(calls)}, time.Now()
	for _, p := range calls {
		c := p.In
		w.Keys, w.Args = append(w.Keys, c.keys...), append(w.Args, c.op, c.ID, max(c.TTL, c.Keep).Milliseconds(), c.token, c.Owner, d.channel(c.keys[0]))
		if w.Begins = w.Begins || c.begins(); c.needsReplicas() {
			w.Need = failover.Inspection // no reply would show a flush
			w.Lease = max(w.Lease, c.TTL)
		}
	}
	if w.Begins && d.conn.IsCluster() { // each call goes alone and at once
		w.Script = beginScript
	}
	w.Read = func(replies []any, repeated bool) (report failover.Report) {
		for i, p := range calls {
			p.In.repeated = p.In.repeated || repeated
			if p.Out, p.Err = p.In.status(redis.NewCmdResult(replies[i], nil)); p.Err == nil {
				report.Claims = d.appendOutcomes(report.Claims, &p.In, p.Out.State)
			}
		}
		return report
	}
	verdict, err := d.guard.Do(ctx, w)
	if len(calls) > 1 && (errors.Is(err, driver.ErrRefused) || redis.IsOOMError(err)) {
		// One call can fail the script, as with a key that the user may not touch.
		for i, p := range calls {
			p.In.repeated = p.In.repeated || !errors.Is(err, redisconn.ErrCrossSlot)
			d.resend(ctx, calls[i:i+1])
		}
		return nil
	}
	if other := d.rekey(calls[0].In.Name, w.Keys, err); other != nil {
		calls[0].In.keys = other
		return d.send(ctx, calls)
	}
	if !verdict.Read {
		return err
	}
	var stale []*pending
	for _, p := range calls {
		switch c := &p.In; {
		case err != nil && c.needsReplicas():
			p.Out, p.Err = driver.Status{}, err
		case p.Out.State == driver.Holding && verdict.Stale && c.begins():
			stale = append(stale, p)
		case p.Out.State == driver.Holding:
			p.Out.Grace = verdict.Grace
			verdict.SetLease(&p.Out, c.TTL)
		case p.Out.State == driver.Busy && d.listener != nil && !c.Try:
			p.Out.Recheck = d.listener.await(ctx, d.channel(c.keys[0]), sent, p.Out.Recheck, c.Notify)
		case p.Out.State == driver.Busy:
			p.Out.Recheck = Pause()
		}
	}
	d.resend(ctx, stale)
	return nil
}

// resend gives some calls of a batch a request of their own.
func (d *Driver) resend(ctx context.Context, calls []*pending) {
	if len(calls) == 0 {
		return
	}
	if err := d.send(ctx, calls); err != nil {
		for _, p := range calls {
			p.Out, p.Err = driver.Status{}, err
		}
	}
}

// appendOutcomes adds what a call's answer shows of claims. A waiter has no claim in
// the store, so the one in its way stands in, under the lock's key, until it next asks.
func (d *Driver) appendOutcomes(outcomes []failover.Outcome, c *call, state driver.State) []failover.Outcome {
	own, inTheWay := failover.Outcome{ID: c.ID, Key: c.keys[0], Lease: c.TTL}, failover.Outcome{ID: c.keys[0], Lease: betweenTries}
	switch {
	case state == driver.Busy && c.Try:
		return outcomes
	case state == driver.Busy:
		if d.listener != nil {
			inTheWay.Lease = 2 * longestPause
		}
		return append(outcomes, inTheWay)
	case state == driver.Gone:
		own.Fate = failover.Missing
		return append(outcomes, own)
	case c.removes():
		own.Fate = failover.Ended
	}
	inTheWay.Fate = failover.Ended
	return append(outcomes, own, inTheWay)
}

// status leaves the holder's TTL in Recheck, if the script tells it.
func (c call) status(result *redis.Cmd) (driver.Status, error) {
	if reply, _ := result.StringSlice(); len(reply) == 3 {
		switch state, text := reply[0], reply[2]; state {
		case "holding":
			return driver.Status{State: driver.Holding, Token: number(reply[1]), Lease: c.TTL}, nil
		case "busy":
			return driver.Status{State: driver.Busy, Recheck: time.Duration(number(reply[1])) * time.Millisecond, Holder: text}, nil
		case "gone":
			if c.removes() && c.repeated { // the first copy may have found it
				return driver.Status{State: driver.Holding}, nil
			}
			return driver.Status{State: driver.Gone, Token: number(reply[1])}, nil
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
