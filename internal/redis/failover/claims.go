package failover

import (
	"maps"
	"sync"
	"time"
)

// liveClaims are the claims that a client knows to be live. They tell a flush
// that removed claims from one of an idle server.
type liveClaims struct {
	mu      sync.Mutex
	byID    map[string]liveClaim
	purgeAt int // the size at which lapsed ones are dropped
}

type liveClaim struct {
	on    *primary
	key   string
	until time.Time
}

// lost reports whether a request did not find a claim that should have been there, and
// whether such a claim went with its key.
func (l *liveClaims) lost(outcomes []Outcome, sent time.Time) (missing, wiped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range outcomes {
		if o.Fate >= Missing && l.byID[o.ID].until.After(sent) {
			missing, wiped = true, wiped || o.Fate == Wiped
		}
	}
	return missing, wiped
}

// update takes in the outcomes of a request. A claim that was not found counts as live
// until an inspection has shown whether the server was flushed.
func (l *liveClaims) update(on *primary, outcomes []Outcome, sent time.Time, inspected bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byID) >= l.purgeAt {
		maps.DeleteFunc(l.byID, func(_ string, c liveClaim) bool { return c.until.Before(sent) })
		l.purgeAt = 2*len(l.byID) + 64
	}
	for _, o := range outcomes {
		if o.Fate == Live {
			l.byID[o.ID] = liveClaim{on, o.Key, sent.Add(o.Lease)}
		} else if o.Fate == Ended || inspected {
			delete(l.byID, o.ID)
		}
	}
}

func (l *liveClaims) any() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for id, c := range l.byID {
		if c.until.After(now) {
			return true
		}
		delete(l.byID, id)
	}
	return false
}

func (l *liveClaims) clear(on *primary) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.byID, func(_ string, c liveClaim) bool { return c.on == on })
}
