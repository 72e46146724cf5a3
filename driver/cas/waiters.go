package cas

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/wake"
)

const (
	// minPoll is the pause after the queue has moved. It doubles from there.
	minPoll = 20 * time.Millisecond
	// perTurn is how long a client ignores its watch on a queue that stands still,
	// for each turn before its own. Every renewal is a change, and all would read after each.
	perTurn = 100 * time.Millisecond
	// watchedPoll is the pause while a watch is open, in case it fails unnoticed.
	watchedPoll = 5 * time.Second
	// backgroundTimeout bounds a request that no call waits for.
	backgroundTimeout = 5 * time.Second
)

type waiting = wake.Line[struct{}]

// track notes where a claim stands. The record is looked at while it has waiters.
func (l *line) track(id string, p position) {
	s := l.store
	if p.state != driver.Waiting {
		s.waiters.Remove(id)
		return
	}
	s.waiters.Queue(id, p.Token, func(all *waiting, w *wake.Waiter) {
		if w.Lapse = p.lapse; all.OnEmpty == nil {
			ctx, stop := context.WithCancel(s.workers.Life())
			all.OnEmpty = stop
			s.workers.Go(func(context.Context) { l.look(ctx) })
		}
	})
}

// learn takes in a record that was read or written, and tells the waiters what
// it means for them. Such records can arrive in any order, but none is older than
// the one that was known when its request began, whatever their counters say.
func (l *line) learn(r, known *record) {
	l.mu.Lock()
	if old := l.latest; old == known || r.version == "" || !old.after(r) {
		if old != nil && (len(old.Claims) == 0 || len(r.Claims) == 0 || old.Claims[0].ID != r.Claims[0].ID) {
			storekit.Signal(l.moved)
		}
		l.latest, l.seenAt = r, time.Now()
	}
	l.mu.Unlock()
	l.store.waiters.Review(l.name, l.review)
}

// review grants a waiter only what the stored record does. If a claim ahead
// has merely lapsed, the waiter asks, and so stores that.
func (l *line) review(all *waiting) (wakes []wake.Wake) {
	r := l.known()
	now, _ := l.store.clock.now()
	positions := r.positions()
	for _, w := range all.Waiters {
		p, queued := positions[w.ID]
		switch live := queued && p.Token == w.Token && p.renewable() && p.Expires > now.earliest; {
		case r.version != "" && r.Token < w.Token: // from before it joined
		case live && p.state == driver.Holding:
			wakes = append(wakes, wake.Wake{ID: w.ID, Token: w.Token})
		case !live || p.lapse < w.Lapse:
			wakes = append(wakes, wake.Wake{ID: w.ID})
		}
	}
	return wakes
}

// look reads the record after each sign of a change, or now and then. A
// move that the client has just seen stands in for a look.
func (l *line) look(ctx context.Context) {
	s, changed := l.store, make(chan struct{}, 1)
	var watching atomic.Bool
	if watcher, ok := s.backend.(Watcher); ok {
		s.workers.Go(func(context.Context) {
			for again := true; again; again = storekit.Pause(ctx, s.poll) {
				if s.gate.paused() != nil {
					continue
				}
				s.gate.heed(watcher.Watch(ctx, l.key, func() { // polling makes up for a failure
					watching.Store(true)
					storekit.Signal(changed)
				}))
				if watching.Swap(false) {
					storekit.Signal(changed)
				}
			}
		})
	}
	for gap, movedAt, failed := minPoll, time.Now(), false; ; {
		wait := min(gap, s.poll)
		if watching.Load() && !failed {
			wait = watchedPoll
		}
		select {
		case <-changed:
		case <-time.After(wait):
			gap = min(2*gap, s.poll)
		case <-l.moved:
			gap, movedAt = minPoll, time.Now()
			continue
		case <-ctx.Done():
			return
		}
		failed = s.admit(ctx, background, func() error { // the waiters' own requests report an outage
			// Not under ctx: the end of a wait must not cost a connection.
			bounded, cancel := context.WithTimeout(s.workers.Life(), backgroundTimeout)
			defer cancel()
			_, err := l.load(bounded)
			return err
		}) != nil
		if watching.Load() && storekit.Sleep(ctx, min(time.Duration(l.turnsAhead()-1)*perTurn, s.poll, time.Since(movedAt)), l.moved) {
			movedAt = time.Now()
		}
	}
}

// turnsAhead counts the exclusive claims before the client's first waiter.
func (l *line) turnsAhead() (turns int) {
	l.store.waiters.Visit(l.name, func(all *waiting) {
		for _, c := range l.known().Claims {
			if c.Mode == driver.Exclusive && c.Token < all.Waiters[0].Token {
				turns++
			}
		}
	})
	return turns
}
