package redisconn

import (
	"maps"
	"sync"
	"time"
)

// briefly is how long a claim that was seen a moment ago is taken to be there.
const briefly = 500 * time.Millisecond

// A Ledger lists the claims that a client knows to be live. It tells a flush
// that removed claims from one of an idle server. The zero Ledger is empty.
type Ledger struct {
	mu      sync.Mutex
	claims  map[string]entry
	purgeAt int // the size at which lapsed entries are dropped
}

type entry struct {
	on    *primary
	until time.Time
}

// Keep notes a claim that lives until then, on the server that gave the reply.
func (l *Ledger) Keep(shown Reply, id string, until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.claims == nil {
		l.claims = map[string]entry{}
	}
	if len(l.claims) >= l.purgeAt {
		l.purgeLocked()
	}
	l.claims[id] = entry{shown.from, until}
}

// KeepBriefly notes a claim whose lease is not known, or that has just been
// found missing.
func (l *Ledger) KeepBriefly(shown Reply, id string) { l.Keep(shown, id, time.Now().Add(briefly)) }

// Drop forgets a claim, and returns the end of its lease, or the zero time.
func (l *Ledger) Drop(id string) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	until := l.claims[id].until
	delete(l.claims, id)
	return until
}

// Any reports whether a claim is live.
func (l *Ledger) Any() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for id, e := range l.claims {
		if e.until.After(now) {
			return true
		}
		delete(l.claims, id)
	}
	return false
}

func (l *Ledger) purgeLocked() {
	now := time.Now()
	maps.DeleteFunc(l.claims, func(_ string, e entry) bool { return e.until.Before(now) })
	l.purgeAt = 2*len(l.claims) + 64
}

func (l *Ledger) clear(on *primary) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.claims, func(_ string, e entry) bool { return e.on == on })
}
