// Package recipe keeps locks in Redis the way that hand-written clients do: one
// string key for each name, and no queue. It serves the layouts of package
// redisstore, and each server of package redlock.
package recipe

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/batch"
	"github.com/baton/baton/internal/redisconn"
)

// A Driver is a [driver.Driver] on one server, Sentinel or Cluster.
type Driver struct {
	conn    *redisconn.Conn
	layout  Layout
	batcher batch.Batcher[call, driver.Status]
}

// New returns a driver that keeps locks in a layout.
func New(conn *redisconn.Conn, layout Layout) *Driver {
	d := &Driver{conn: conn, layout: layout}
	d.batcher.Send, d.batcher.Size, d.batcher.Lanes = d.send, 64, 2
	if conn.IsCluster() { // names seldom share a slot, so each call goes alone and at once
		d.batcher.Size, d.batcher.Lanes = 1, math.MaxInt
	}
	return d
}

// Features implements [driver.Driver].
func (*Driver) Features() driver.Features { return driver.Features{MinHold: true} }

// Close implements [driver.Driver]. The connection is the caller's.
func (*Driver) Close() error { return nil }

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
func (d *Driver) Confirm(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	return d.ask(ctx, "renew", c, token)
}

// Adopt is Enqueue with a token that other servers have confirmed.
func (d *Driver) Adopt(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	return d.ask(ctx, "take", c, token)
}

// Release implements [driver.Driver].
func (d *Driver) Release(ctx context.Context, r driver.Release) error {
	_, err := d.Remove(ctx, r)
	return err
}

// Remove is Release, and reports whether it found a claim of baton's.
func (d *Driver) Remove(ctx context.Context, r driver.Release) (found bool, err error) {
	st, err := d.ask(ctx, "release", driver.Claim{Name: r.Name, ID: r.ID, TTL: r.After}, 0)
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

func unexpected(reply redisconn.Reply) error {
	return fmt.Errorf("redis: unexpected reply of type %T from a script", reply.Val())
}
