package cas

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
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

// A waiter is a claim of this client that was last seen waiting.
type waiter struct {
	notify func(driver.Notice)
	token  int64
	lapse  int64 // when it will ask again by itself
}

// track notes where a claim stands. The line is looked at while it has waiters.
func (l *line) track(c driver.Claim, p position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.state != driver.Waiting || c.Held {
		l.forgetLocked(c.ID)
		return
	}
	l.waiters[c.ID] = &waiter{notify: c.Notify, token: p.Token, lapse: p.lapse}
	if l.stopLook == nil {
		ctx, stop := context.WithCancel(l.store.workers.Life())
		moved := make(chan struct{}, 1)
		l.stopLook, l.moved = stop, moved
		l.store.workers.Go(func(context.Context) { l.look(ctx, moved) })
	}
}

func (l *line) forgetLocked(id string) {
	if delete(l.waiters, id); len(l.waiters) == 0 && l.stopLook != nil {
		l.stopLook()
		l.stopLook, l.moved = nil, nil
	}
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
	notices := l.reviewLocked()
	l.mu.Unlock()
	for _, send := range notices {
		send()
	}
}

// reviewLocked grants a waiter only what the stored record does. If a claim ahead
// has merely lapsed, the waiter asks, and so stores that.
func (l *line) reviewLocked() (notices []func()) {
	if len(l.waiters) == 0 {
		return nil
	}
	r, now := l.latest, l.store.clock.now()
	positions := r.positions()
	for id, w := range l.waiters {
		var n driver.Notice
		switch p, queued := positions[id]; {
		case r.version != "" && r.Token < w.token: // from before it joined
			continue
		case !queued || p.Token != w.token || p.Expires <= now.earliest:
			l.forgetLocked(id)
		case p.state == driver.Holding:
			n = driver.Notice{State: driver.Holding, Token: w.token}
			l.forgetLocked(id)
		case p.lapse < w.lapse:
			w.lapse = p.lapse
		default:
			continue
		}
		notices = append(notices, func() { w.notify(n) })
	}
	return notices
}

// look reads the record after each sign of a change, or now and then. A
// move that the client has just seen stands in for a look.
func (l *line) look(ctx context.Context, moved chan struct{}) {
	s, changed := l.store, make(chan struct{}, 1)
	var watching atomic.Bool
	if watcher, ok := s.backend.(Watcher); ok {
		s.workers.Go(func(context.Context) {
			for again := true; again; again = storekit.Pause(ctx, s.poll) {
				_ = watcher.Watch(ctx, l.key, func() { // polling makes up for a failure
					watching.Store(true)
					storekit.Signal(changed)
				})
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
		case <-moved:
			gap, movedAt = minPoll, time.Now()
			continue
		case <-ctx.Done():
			return
		}
		// Not under ctx: the end of a wait must not cost a connection.
		bounded, cancel := context.WithTimeout(s.workers.Life(), backgroundTimeout)
		_, err := l.load(bounded) // the waiters' own requests report an outage
		cancel()
		if failed = err != nil; watching.Load() {
			select {
			case <-time.After(min(time.Duration(l.turnsAhead()-1)*perTurn, s.poll, time.Since(movedAt))):
			case <-moved:
				movedAt = time.Now()
			case <-ctx.Done():
			}
		}
	}
}

// turnsAhead counts the exclusive claims before the client's first waiter.
func (l *line) turnsAhead() (turns int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.latest.Claims {
		if l.waiters[c.ID] != nil {
			return turns
		}
		if c.Mode == driver.Exclusive {
			turns++
		}
	}
	return 0
}
