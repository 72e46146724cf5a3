package failover

import (
	"fmt"
	"time"
)

// This file, replicas.go and wait.go decide when a server may have forgotten claims,
// and how many replicas a write needs. They do no I/O, so that model_test.go can run
// them. Their times are milliseconds on the server's clock.

const (
	recordVersion = 1
	recordFormat  = "%d %q %q %q %d %d %d %d %d %d %d %t %d %q %d"

	// shrinkAfter is how long a replica must stay away before the group counts as
	// smaller, and a client before its failover_grace no longer counts.
	shrinkAfter = 3600_000
)

// A primaryRecord says which server is the primary. It is kept among the server's
// data, so replicas inherit it and a flush removes it.
type primaryRecord struct {
	epoch       string // random; it lasts as long as the data
	run, stream string // the server's run ID and replication ID
	began       int64  // no earlier primary can have confirmed anything after this

	wait     wait
	replicas replicaCount
}

func (r primaryRecord) String() string {
	w, c := r.wait, r.replicas
	return fmt.Sprintf(recordFormat, recordVersion, r.epoch, r.run, r.stream, r.began,
		w.since, w.length, w.longest, w.longestAt, c.most, c.fewer, c.alone, c.syncs, c.formerRun, c.formerSyncs)
}

func parseRecord(text string) (r primaryRecord, ok bool) {
	version, w, c := 0, &r.wait, &r.replicas
	_, err := fmt.Sscanf(text, recordFormat, &version, &r.epoch, &r.run, &r.stream, &r.began,
		&w.since, &w.length, &w.longest, &w.longestAt, &c.most, &c.fewer, &c.alone, &c.syncs, &c.formerRun, &c.formerSyncs)
	return r, err == nil && version == recordVersion
}

// A memory is what a client knows apart from the record.
type memory struct {
	known  *primaryRecord // from its last visit
	seen   int64          // the time of that visit
	live   bool           // it has a claim that should still be there
	forgot int64          // when such a claim was found missing with its key, or 0
	epoch  string         // for a new record
}

// advance returns the record as it should be now, for a client with this
// failover_grace. It may be stored only after a write has had the confirmations that
// the new record needs: from then on no earlier primary can get enough of them.
func advance(stored *primaryRecord, info serverInfo, m memory, grace time.Duration) primaryRecord {
	r := primaryRecord{epoch: m.epoch}
	if stored != nil {
		r = *stored
	} else if m.known != nil {
		r = *m.known
		r.epoch = m.epoch
	}
	r.began = min(r.began, info.now) // the clock can go back
	r.wait.visit(grace, info.now)

	replaced := m.known != nil && m.known.epoch != r.epoch
	if replaced {
		r.replicas.most = max(r.replicas.most, m.known.replicas.most)
	}
	// The replication ID also changes when a first replica arrives, with no predecessor.
	if info.run != "" && (info.run != r.run || info.stream != r.stream && info.predecessor != "") {
		r.wait.start(r.succeed(stored != nil, info, m))
	}
	switch {
	case replaced && m.known.run != info.run:
		r.wait.start(r.began)
	case replaced && m.live:
		r.wait.start(info.now)
	}
	r.wait.start(m.forgot)

	if info.run != "" {
		r.stream = info.stream
	}
	r.replicas.observe(info)
	return r
}

// succeed records a new primary, and returns the time from which to wait, or 0.
// A promoted replica is always waited for. Whatever showed that it had confirmed
// every claim would be in the record, of which it may have an old copy.
func (r *primaryRecord) succeed(inherited bool, info serverInfo, m memory) (since int64) {
	former := r.run
	r.run, r.began = info.run, info.now
	r.replicas.succeed(former, info)
	sole := r.replicas.most == 0 && info.predecessor == "" && m.seen <= info.started
	if sole {
		r.began = info.started
	}
	switch {
	case former == "" && info.predecessor == "": // never used
		return 0
	case inherited && sole && info.durable:
		return 0
	}
	return r.began
}
