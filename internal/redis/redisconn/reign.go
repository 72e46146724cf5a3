package redisconn

import (
	"fmt"
	"time"
)

// This file decides when a server may have forgotten claims, and how many
// replicas a write needs. It does no I/O, so that model_test.go can run it.

const (
	reignVersion = 1
	reignFormat  = "%d %q %q %q %d %d %d %d %d %d %d %t %d %q %d"

	// shrinkAfter is how long, in milliseconds, a replica must stay away before
	// the group counts as smaller, and a client before its grace no longer counts.
	shrinkAfter = 3600_000
)

// A reign is one server's time as the primary. Its record is kept among the
// server's data, so replicas inherit it and a flush removes it. Times are
// milliseconds on the server's clock.
type reign struct {
	epoch       string // random; it lasts as long as the data
	run, stream string // the server's run ID and replication ID

	began int64 // no earlier primary can have confirmed anything after this
	since int64 // when the latest wait for forgotten leases began, or 0
	grace int64 // the length of that wait

	longest   int64 // the longest failover_grace among the clients
	longestAt int64 // when a client with that one was seen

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

func (r reign) String() string {
	return fmt.Sprintf(reignFormat, reignVersion, r.epoch, r.run, r.stream, r.began, r.since, r.grace,
		r.longest, r.longestAt, r.most, r.fewer, r.alone, r.syncs, r.formerRun, r.formerSyncs)
}

func parseReign(text string) (r reign, ok bool) {
	var version int
	_, err := fmt.Sscanf(text, reignFormat, &version, &r.epoch, &r.run, &r.stream, &r.began, &r.since, &r.grace,
		&r.longest, &r.longestAt, &r.most, &r.fewer, &r.alone, &r.syncs, &r.formerRun, &r.formerSyncs)
	return r, err == nil && version == reignVersion
}

// A sighting is what a primary says about itself. Without the right to INFO,
// only now is known.
type sighting struct {
	census
	run      string
	now      int64
	started  int64 // at the latest
	promoted bool  // it was a replica before
	syncs    int64 // how often a replica has synchronized with it
	durable  bool  // every write is on disk before it is answered
}

// A memory is what a client knows apart from the record.
type memory struct {
	known  *reign // from its last visit
	seen   int64  // the time of that visit
	live   bool   // it has a claim that should still be there
	forgot int64  // when such a claim was found missing with its key, or 0
	epoch  string // for a new record
}

// advance returns the record as it should be now. It may be stored only after
// a write has had the confirmations that the new record needs: from then on no
// earlier primary can get enough of them.
func (s Settings) advance(stored *reign, seen sighting, m memory) reign {
	r := reign{epoch: m.epoch}
	if stored != nil {
		r = *stored
	} else if m.known != nil {
		r = *m.known
		r.epoch = m.epoch
	}
	r.began, r.since = min(r.began, seen.now), min(r.since, seen.now) // the clock can go back
	own, age := s.FailoverGrace.Milliseconds(), seen.now-r.longestAt
	if own > r.longest || own == r.longest && age > shrinkAfter/2 || age > r.longest+shrinkAfter {
		r.longest, r.longestAt = own, seen.now
	}
	wait := func(since int64) {
		if since > r.since {
			r.since, r.grace = since, r.longest
		}
	}

	replaced := m.known != nil && m.known.epoch != r.epoch
	if replaced {
		r.most = max(r.most, m.known.most)
	}
	// The replication ID also changes when a first replica arrives, with no predecessor.
	if seen.run != "" && (seen.run != r.run || seen.stream != r.stream && seen.predecessor != "") {
		wait(r.succeed(stored != nil, seen, m))
	}
	switch {
	case replaced && m.known.run != seen.run:
		wait(r.began)
	case replaced && m.live:
		wait(seen.now)
	}
	wait(m.forgot)

	if seen.run != "" {
		r.stream = seen.stream
	}
	if seen.caughtUp > 0 {
		r.alone, r.syncs = false, seen.syncs
	}
	switch {
	case seen.caughtUp == 0:
		r.fewer = 0
	case seen.caughtUp >= r.most || r.fewer != 0 && seen.now-r.fewer > shrinkAfter:
		r.most, r.fewer = seen.caughtUp, 0
	case r.fewer == 0:
		r.fewer = seen.now
	}
	return r
}

// succeed begins a new reign, and returns the time from which to wait, or 0.
// A promoted replica is always waited for. Whatever showed that it had confirmed
// every claim would be in the record, of which it may have an old copy.
func (r *reign) succeed(inherited bool, seen sighting, m memory) (since int64) {
	old := *r
	r.run, r.began = seen.run, seen.now
	r.syncs, r.formerRun, r.formerSyncs = 0, old.run, old.syncs
	if old.formerRun == seen.run {
		r.syncs = old.formerSyncs
	}
	// The old primary of a pair needed this very server for every write.
	r.alone = seen.promoted && old.most == 1
	if seen.promoted && old.most == 0 { // nobody knows how large its group is
		r.most = 2
	}
	sole := r.most == 0 && seen.predecessor == "" && m.seen <= seen.started
	if sole {
		r.began = seen.started
	}
	switch {
	case old.run == "" && seen.predecessor == "": // never used
		return 0
	case inherited && sole && seen.durable:
		return 0
	}
	return r.began
}

// needs returns how many replicas must confirm a write. Where failover is
// automatic, a primary whose replicas have left may have been deposed.
func (s Settings) needs(r reign, seen sighting, failover bool) int {
	enough := majority(max(r.most, seen.caughtUp))
	switch {
	case s.Replicas != AnyReplica:
		return s.Replicas
	case !failover:
		return min(enough, seen.caughtUp)
	case r.alone && seen.caughtUp == 0 && (seen.syncs == r.syncs || seen.attached > 0): // one that is attached still loads
		return 0
	}
	return enough
}

// majority returns how many of a group's replicas no two primaries can both have.
func majority(replicas int) int { return (replicas + 1) / 2 }

// rest returns how long nothing new may be granted.
func (s Settings) rest(r reign, now int64) time.Duration {
	if s.FailoverGrace == 0 || r.since == 0 {
		return 0
	}
	return max(0, time.Duration(r.since+max(r.grace, s.FailoverGrace.Milliseconds())-now)*time.Millisecond)
}
