package zkstore

import (
	"context"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
)

// lossPause is the time between two looks for a loss of data, while no server takes a session back.
const lossPause = 500 * time.Millisecond

// sameNode tells a node from one that was made again, or made by another ensemble.
func sameNode(a, b *zk.Stat) bool { return a.Czxid == b.Czxid && a.Ctime == b.Ctime }

// follows reports whether a write of the marker came after an earlier one in one history.
func follows(now, before *zk.Stat) bool {
	return sameNode(now, before) && now.Mzxid > before.Mzxid && now.Version-before.Version > 0 // versions wrap round
}

// rewriteMarker writes the marker, and reports a loss of data to the pool. The marker
// shows that however late the client comes back. Zxids alone would not: other clients
// soon drive them past the old ones, and so does an election.
func (c *conn) rewriteMarker() (*zk.Stat, error) {
	before := c.store.witness.Load()
	now, err := c.zk.Set(c.store.marker(), []byte(markerData), -1)
	if err != nil {
		return nil, err
	}
	if before != nil && !follows(now, before) {
		c.store.pool.NoteLoss()
	}
	c.store.witness.CompareAndSwap(before, now)
	c.witness.Store(now)
	return now, nil
}

// watchForLoss ends the session if the servers have lost data. They hang up on a
// session that has seen more than they have, just as they do during an election, so
// its holders would go on for their whole lease. Only a new session can ask.
func (c *conn) watchForLoss(ctx context.Context) {
	for storekit.Pause(ctx, lossPause) {
		before := c.witness.Load()
		if before == nil || c.online() {
			continue
		}
		probe, err := c.store.connectTo(ctx, c.servers, c.granted())
		if err != nil {
			continue
		}
		now, err := call(ctx, probe, probe.touch)
		if err == nil && !follows(now, before) {
			c.workers.End(session.ErrExpired)
		}
		probe.Close(true)
	}
}
