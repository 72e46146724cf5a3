// Package singlekey keeps locks in Redis the way that other clients do: one
// key for each name, and no queue. It serves the layouts of package
// redisstore, and each server of package redlock.
package singlekey

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/batch"
)

// A Driver is a [driver.Driver] on one server, Sentinel or Cluster.
type Driver struct {
	conn     *redisconn.Conn
	guard    *failover.Guard
	layout   Layout
	prefix   string      // a lock's key is this and its name
	sharded  atomic.Bool // the keys of a script must share a slot
	batcher  batch.Batcher[call, driver.Status]
	listener *listener // only in the Redisson layout
}

// New returns a driver that keeps locks in a layout.
func New(conn *redisconn.Conn, guard *failover.Guard, layout Layout) *Driver {
	d := &Driver{conn: conn, guard: guard, layout: layout, prefix: conn.Prefix}
	if layout == Private {
		d.prefix += privatePrefix
	}
	if layout == Redisson {
		d.listener = newListener(conn)
	}
	conn.Namespace = conn.Prefix + reserved
	d.sharded.Store(conn.IsCluster())
	d.batcher.Send, d.batcher.Size, d.batcher.Lanes = d.send, 64, 2
	d.batcher.Urgent, d.batcher.Key = (*call).urgent, (*call).key
	if conn.IsCluster() { // names seldom share a slot, so each call goes alone and at once
		d.batcher.Size, d.batcher.Lanes = 1, math.MaxInt
	}
	return d
}

// Features implements [driver.Driver].
func (d *Driver) Features() driver.Features {
	return driver.Features{MinHold: true, StrictRelease: true, Revoke: true, Handles: true, KeepsNames: d.layout == Redisson}
}

// Close implements [driver.Driver]. The connection is the caller's.
func (d *Driver) Close() error {
	d.guard.Close()
	if d.listener != nil {
		d.listener.workers.Stop()
	}
	return nil
}

// Enqueue implements [driver.Driver].
func (d *Driver) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return d.ask(ctx, "take", c, 0)
}

// Renew implements [driver.Driver].
func (d *Driver) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return d.ask(ctx, "renew", c, 0)
}

// Offer is Enqueue for a client that chooses the token itself. The token in the
// answer is only the least that this server would give.
func (d *Driver) Offer(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return d.ask(ctx, "offer", c, 0)
}

// Confirm is Renew with the chosen token. Later offers are above it.
// Gone comes with the token if the claim is still there, but released or revoked.
func (d *Driver) Confirm(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	return d.ask(ctx, "renew", c, token)
}

// Detach implements [driver.Mover].
func (d *Driver) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	defer d.guard.Disown(c.ID)
	return d.Renew(ctx, c)
}

// Attach implements [driver.Mover].
func (d *Driver) Attach(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	c.Held = false // for this client, the hold begins now
	return d.ask(ctx, "resume", c, token)
}

// Examine implements [driver.Examiner].
func (d *Driver) Examine(ctx context.Context) []driver.Finding {
	findings, scripts := d.guard.Examine(ctx), d.conn.ExamineScripts(ctx, "")
	if len(scripts) > 0 {
		return append(findings, scripts...)
	}
	if d.layout == Redisson { // which has a counter for each name
		return append(findings, d.examineRedisson(ctx)...)
	}
	if counter := d.counterKey(""); !d.conn.IsCluster() {
		if reply, err := d.conn.Do(ctx, counter, "get", counter); err == nil {
			token, _ := reply.Int64()
			failover.ExamineTokens(findings, token)
		}
	}
	return findings
}

// Adopt is Enqueue with a token that other servers have confirmed.
func (d *Driver) Adopt(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	return d.ask(ctx, "take", c, token)
}

// Release implements [driver.Driver].
func (d *Driver) Release(ctx context.Context, r driver.Release) error {
	found, err := d.Remove(ctx, r)
	if err == nil && r.Strict && !found {
		return driver.ErrGone
	}
	return err
}

// Remove is Release, and reports whether it found, or may have found, the claim.
func (d *Driver) Remove(ctx context.Context, r driver.Release) (found bool, err error) {
	op := "release"
	if r.Revoke {
		op = "revoke"
	}
	st, err := d.ask(ctx, op, driver.Claim{Name: r.Name, ID: r.ID, TTL: r.After}, 0)
	return st.State == driver.Holding, err
}

// Pause returns how long to wait before the next try. It is random, so that
// clients that have collided do not collide again.
func Pause() time.Duration { return 10*time.Millisecond + rand.N(40*time.Millisecond) }

func notALock(key, reason string) error {
	return fmt.Errorf("%w: the Redis key %q %s, so it is not a lock and was left alone", driver.ErrRefused, key, reason)
}

func unknownVersion(key, version string) error {
	return fmt.Errorf("%w: the claim in the Redis key %q has format version %s; upgrade baton", driver.ErrRefused, key, version)
}

func unexpected(reply *redis.Cmd) error {
	return fmt.Errorf("redis: unexpected reply of type %T from a script", reply.Val())
}
