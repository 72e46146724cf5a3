package cas

import (
	"context"
	"errors"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/baton/baton/driver"
)

const (
	// maxInFlight is how many requests a client has under way before others wait.
	// Holders' renewals count, but never wait.
	maxInFlight = 32
	// minOthers is how many other requests may be under way however many renewals are.
	minOthers = 4
	// staleAfter is when a request that waits loses its precedence. Under overload the
	// oldest is always about to time out, and serving those would get nothing done.
	staleAfter = time.Second
)

// A rank says which requests go first.
type rank uint8

const (
	holding    rank = iota // a holder's renewal
	finishing              // a release, or a write by work that has begun
	asking                 // any other that a caller waits for
	background             // looks and tidying
	ranks
)

// A gate admits all of a client's requests: few at a time, by rank, and none but
// holders' renewals while the store has asked for a pause.
type gate struct {
	mu               sync.Mutex
	renewals, others int // in flight
	waiting          [ranks][]*entrant
	pauseEnd         time.Time
	pauseCause       error
}

type entrant struct {
	since    time.Time
	admitted chan struct{}
}

// enter waits for a place, which the caller gives back with leave. During a pause
// it fails at once, since the caller knows best how long it can wait.
func (g *gate) enter(ctx context.Context, r rank) error {
	if r == holding {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.renewals++
		return nil
	}
	if err := g.paused(); err != nil {
		return err
	}
	e := &entrant{time.Now(), make(chan struct{})}
	g.mu.Lock()
	g.waiting[r] = append(g.waiting[r], e)
	g.admitLocked()
	g.mu.Unlock()
	select {
	case <-e.admitted:
	case <-ctx.Done():
		if g.withdraw(r, e) {
			return ctx.Err()
		}
	}
	err := g.paused()
	if err != nil {
		g.leave(r)
	}
	return err
}

// withdraw reports false if e has been admitted.
func (g *gate) withdraw(r rank, e *entrant) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.Index(g.waiting[r], e)
	if i >= 0 {
		g.waiting[r] = slices.Delete(g.waiting[r], i, i+1)
	}
	return i >= 0
}

func (g *gate) leave(r rank) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if r == holding {
		g.renewals--
	} else {
		g.others--
	}
	g.admitLocked()
}

// admitLocked takes the oldest of a rank that is not stale, or else the newest.
func (g *gate) admitLocked() {
	for r, queue := range g.waiting {
		for len(queue) > 0 && g.others < max(minOthers, maxInFlight-g.renewals) {
			i := sort.Search(len(queue)-1, func(i int) bool { return time.Since(queue[i].since) < staleAfter })
			close(queue[i].admitted)
			queue = slices.Delete(queue, i, i+1)
			g.others++
		}
		g.waiting[r] = queue
	}
}

// heed begins a pause if a request's error asks for one.
func (g *gate) heed(err error) {
	if notNow, ok := errors.AsType[*driver.NotNow](err); ok {
		g.mu.Lock()
		defer g.mu.Unlock()
		if end := time.Now().Add(notNow.After); end.After(g.pauseEnd) {
			g.pauseEnd, g.pauseCause = end, notNow.Err
		}
	}
}

// paused returns a [driver.NotNow] for the rest of a pause, or nil.
func (g *gate) paused() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if left := time.Until(g.pauseEnd); left > 0 {
		return &driver.NotNow{After: left, Err: g.pauseCause}
	}
	return nil
}
