package cas

import (
	"slices"
	"time"
)

const (
	// slowRequest is the time of a request from which waiters mind the holder's lease.
	slowRequest = time.Second
	// slowFor is how long writes are taken to stay slow after the holder has changed.
	slowFor = time.Minute
)

// A pace is how long the latest requests about a name took.
type pace struct {
	read, write time.Duration
	slowWrites  int       // in a row
	wroteAt     time.Time // when the latest write ended
	behind      string    // the first claim then
}

func (p *pace) wrote(took time.Duration, latest *record) {
	if p.slowWrites++; took < slowRequest {
		p.slowWrites = 0
	}
	if p.write, p.wroteAt = took, time.Now(); len(latest.Claims) > 0 {
		p.behind = latest.Claims[0].ID
	}
}

// expected is how long the next write may take. One slow write may be a hiccup, so
// it counts too briefly to cost a waiter its place.
func (p *pace) expected(holder string) time.Duration {
	switch age := time.Since(p.wroteAt); {
	case p.slowWrites > 1 && (holder == p.behind || age < slowFor), age < checkIn:
		return max(p.read, p.write)
	}
	return p.read
}

// yields reports whether the store is so slow that a waiter's write could cost the holder
// its lease. A holder has under half of that to renew in, and a conflict makes three requests of one.
func (l *line) yields(e *edit, calls []*call) bool {
	if len(e.Claims) == 0 || slices.ContainsFunc(calls, func(c *call) bool {
		return c.claim.Held || c.claim.ID == e.Claims[0].ID || c.release.Strict || c.kind == checkClock
	}) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	holder := &e.Claims[0]
	takes := l.pace.expected(holder.ID)
	return takes >= slowRequest && holder.renewable() && e.left(holder) < 6*takes
}
