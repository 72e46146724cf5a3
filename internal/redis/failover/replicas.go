package failover

import "github.com/baton/baton/internal/redis/redisconn"

// A replicaCount is the part of the record that says how large the primary's group is.
type replicaCount struct {
	most  int   // the most replicas that have been seen at once
	fewer int64 // since when there have been fewer, but not none; or 0

	// alone lets the survivor of a pair go on without a replica, for as long as
	// none synchronizes with it. A server counts those from its start, so the
	// count of the previous primary is kept for its return.
	alone       bool
	syncs       int64
	formerRun   string
	formerSyncs int64
}

func (c *replicaCount) observe(info serverInfo) {
	if info.caughtUp > 0 {
		c.alone, c.syncs = false, info.syncs
	}
	switch {
	case info.caughtUp == 0:
		c.fewer = 0
	case info.caughtUp >= c.most || c.fewer != 0 && info.now-c.fewer > shrinkAfter:
		c.most, c.fewer = info.caughtUp, 0
	case c.fewer == 0:
		c.fewer = info.now
	}
}

// succeed notes that this server has taken over from the one with the former run ID.
func (c *replicaCount) succeed(former string, info serverInfo) {
	old := *c
	c.syncs, c.formerRun, c.formerSyncs = 0, former, old.syncs
	if old.formerRun == info.run {
		c.syncs = old.formerSyncs
	}
	// The old primary of a pair needed this very server for every write.
	c.alone = info.promoted && old.most == 1
	if info.promoted && old.most == 0 { // nobody knows how large its group is
		c.most = 2
	}
}

// needed returns how many replicas must confirm a write, for a client that has asked
// for this many. Where failover is automatic, a primary whose replicas have left may
// have been deposed.
func (c replicaCount) needed(asked int, info serverInfo, automatic bool) int {
	enough := majority(max(c.most, info.caughtUp))
	switch {
	case asked != redisconn.AnyReplica:
		return asked
	case !automatic:
		return min(enough, info.caughtUp)
	case c.alone && info.caughtUp == 0 && (info.syncs == c.syncs || info.attached > 0): // one that is attached still loads
		return 0
	}
	return enough
}

// majority returns how many of a group's replicas no two primaries can both have.
func majority(replicas int) int { return (replicas + 1) / 2 }
