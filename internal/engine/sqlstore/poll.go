package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

const (
	// defaultPoll is Config.Poll, unless the user sets one.
	defaultPoll = 100 * time.Millisecond
	// shortestPoll is the pause for a waiter whose turn is about to come.
	shortestPoll = 500 * time.Microsecond
	// quietPoll is the pause while a Notifier works, in case it fails unnoticed.
	quietPoll = time.Second

	// farthest is where a poll stops counting the claims ahead of a waiter.
	farthest = 256
	// unknown stands for a count that was not made.
	unknown = -1
)

// A pace is where a line's first waiter stands, and how fast the queue moves.
type pace struct {
	first   *waiter
	head    int64         // the token at the front of the queue
	ahead   int           // turns before its own
	seen    time.Time     // when that was last read
	moved   time.Time     // when the queue was last seen to move
	step    time.Duration // how long each turn is likely to take
	lapse   time.Time     // when the soonest of the claims seen ahead lapses
	stirred bool          // a poll is due now
}

// rivals returns the mode of the claims that go before c one at a time.
func (c *waiter) rivals() driver.Mode {
	if c.Mode == driver.Counted {
		return driver.Counted
	}
	return driver.Exclusive
}

// observe lets the step fall at once but rise slowly. A client that oversleeps
// stalls the queue, and others that took this for its pace would oversleep more.
func (p *pace) observe(first *waiter, v *view, count int, now time.Time) {
	seen := 0
	p.lapse = now.Add(first.TTL)
	for _, r := range v.rows {
		if r.token >= first.token {
			break
		}
		if at := now.Add(r.left()); at.Before(p.lapse) {
			p.lapse = at
		}
		if r.mode == first.rivals() {
			seen++
		}
	}
	exact := count != unknown || !v.cut(first.rivals()) || seen < v.depth(first.rivals())
	if !exact {
		seen = v.depth(first.rivals())
	}
	ahead := max(1, max(seen, count)-max(0, first.Limit-1))
	head := p.head
	if len(v.rows) > 0 {
		head = v.rows[0].token
	}
	switch {
	case first != p.first:
		if p.first != nil && p.first.token == 0 { // all its turns have passed unseen
			p.step = min(p.step, now.Sub(p.seen)/time.Duration(p.ahead))
		}
		p.first, p.moved = first, now
	case !exact:
		ahead = max(ahead, p.ahead)
	case ahead < p.ahead:
		took := now.Sub(p.moved) / time.Duration(p.ahead-ahead)
		p.step, p.moved = min(took, p.step+p.step/8+shortestPoll), now
	case head != p.head: // the count is at its limit
		p.moved = now
	}
	p.head, p.ahead, p.seen = head, ahead, now
}

// pause is half the time until the waiter is likely to be next in line, so a
// queue that moves is followed closely only by the client at its front. While
// the queue stands still, the pause grows with the time that it has. Far back it
// may be up to ten times the longest, so that a crowd's polls do not add up.
func (p *pace) pause(longest time.Duration) time.Duration {
	still, distance := p.seen.Sub(p.moved), time.Duration(1+p.ahead/8)
	pause := max(max(shortestPoll, still/4)*distance, min(p.step, time.Second)*time.Duration(p.ahead-1)/2)
	return min(pause, max(longest, min(longest*min(distance, 10), quietPoll)))
}

func (p *pace) due(longest time.Duration, listening bool) time.Time {
	if p.stirred {
		return time.Time{}
	}
	pause := max(longest, quietPoll)
	if !listening {
		pause = p.pause(longest)
	}
	return p.seen.Add(min(pause, p.lapse.Sub(p.seen)))
}

// due returns when to poll next, or false if nothing waits.
func (w *waiters) due(longest time.Duration) (first time.Time, ok bool) {
	listening := w.listening.Load()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.lines {
		if at := l.due(longest, listening); !ok || at.Before(first) {
			first, ok = at, true
		}
	}
	return first, ok
}

func (s *Store) keepPolling(ctx context.Context) {
	for ctx.Err() == nil {
		var timer <-chan time.Time
		if at, ok := s.waiters.due(s.config.Poll); ok {
			if !time.Now().Before(at) {
				if s.poll(ctx) != nil {
					storekit.Pause(ctx, min(s.config.Poll, quietPoll))
				}
				continue
			}
			timer = time.After(time.Until(at))
		}
		select {
		case <-timer:
		case <-s.waiters.sooner:
		case <-ctx.Done():
		}
	}
}

// poll reads all the short queues in one query, and the fronts that are due.
func (s *Store) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	w, r, firsts := &s.waiters, newResult(), map[string]waiter{}
	listening := w.listening.Load()
	w.mu.Lock()
	for name, l := range w.lines {
		if _, crowded := s.crowds.Load(name); !crowded || !r.began.Before(l.due(s.config.Poll, listening)) {
			r.views[name], firsts[name], l.stirred = &view{extent: whole}, *l.waiters[0], false
		}
	}
	w.mu.Unlock()
	for len(r.views) > 0 {
		if err := s.look(ctx, r); err != nil {
			return err
		}
		again := newResult()
		for name, v := range r.views {
			if r.overflowed(v) {
				again.views[name] = &view{extent: whole, chore: chore{crowded: true}}
				continue
			}
			s.remember(name, v)
			count := unknown
			if first := firsts[name]; !listening && v.cut(first.rivals()) && find(v.rows, first.ID) < 0 {
				count = s.countAhead(ctx, &first)
			}
			w.review(name, v, r, count)
		}
		r = again
	}
	return nil
}

// look reads queues without taking their buckets.
func (s *Store) look(ctx context.Context, r *result) error {
	for name, v := range r.views {
		s.narrow(name, v)
	}
	wholes, fronts := r.reads(s.dialect, 0)
	_, err := s.read(ctx, r, func(ctx context.Context, db Database) error {
		if len(fronts) == 0 {
			return db.Query(ctx, wholes[0], r.scan)
		}
		return db.Transact(ctx, nil, slices.Concat(wholes, fronts), r.scan)
	})
	return err
}

func (s *Store) countAhead(ctx context.Context, c *waiter) int {
	count := int64(unknown)
	statement := s.dialect.countAhead(c.Name, c.rivals(), c.token)
	_, _ = s.attempt(ctx, func(ctx context.Context, db Database) error { // it only sets the pace
		return db.Transact(ctx, nil, []string{statement}, Into(&count))
	})
	return int(count)
}
