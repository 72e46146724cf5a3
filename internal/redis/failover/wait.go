package failover

import "time"

// A wait is the part of the record that says when claims may last have been forgotten.
type wait struct {
	since, length int64 // of the latest wait; since is 0 if there has been none

	longest   int64 // the longest failover_grace among the clients
	longestAt int64 // when a client with that one was seen
}

// visit notes a client with this failover_grace.
func (w *wait) visit(grace time.Duration, now int64) {
	w.since = min(w.since, now) // the clock can go back
	own, age := grace.Milliseconds(), now-w.longestAt
	if own > w.longest || own == w.longest && age > shrinkAfter/2 || age > w.longest+shrinkAfter {
		w.longest, w.longestAt = own, now
	}
}

// start begins a wait, unless a later one has begun.
func (w *wait) start(since int64) {
	if since > w.since {
		w.since, w.length = since, w.longest
	}
}

// left returns what remains of the wait for a client with this failover_grace.
func (w wait) left(grace time.Duration, now int64) time.Duration {
	if grace == 0 || w.since == 0 {
		return 0
	}
	return max(0, time.Duration(w.since+max(w.length, grace.Milliseconds())-now)*time.Millisecond)
}
