package sqlstore

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/wake"
)

const (
	// defaultPoll is Config.Poll, unless the user sets one.
	defaultPoll = 100 * time.Millisecond
	// shortestPoll is the pause for a waiter whose turn is about to come.
	shortestPoll = 500 * time.Microsecond
	// shortestStep is about the least time that a commit and the next client's poll take.
	shortestStep = 3 * time.Millisecond
	// quietPoll is the pause while a Notifier works, in case it fails unnoticed.
	quietPoll = time.Second

	// farthest is where a poll stops counting the claims ahead of a waiter.
	farthest = 256
	// unknown stands for a count that was not made.
	unknown = -1
)

// A pace is where a line's first waiter stands, and how fast the queue moves.
type pace struct {
	first   *wake.Waiter
	head    int64         // the token at the front of the queue
	counted int64         // the head when the turns were last counted
	ahead   int           // turns before its own
	seen    time.Time     // when that was last read
	moved   time.Time     // when the queue was last seen to move
	step    time.Duration // how long each turn is likely to take
	lapse   time.Time     // when the soonest of the claims seen ahead lapses
	stirred bool          // a poll is due now
}

// rivals returns the mode of the claims that go before c one at a time.
func rivals(c *wake.Waiter) driver.Mode {
	if c.Mode == driver.Counted {
		return driver.Counted
	}
	return driver.Exclusive
}

// observe lets the step fall at once but rise slowly. A client that oversleeps
// stalls the queue, and others that took this for its pace would oversleep more.
func (p *pace) observe(first *wake.Waiter, v *view, count int, now time.Time) {
	seen, turns, joined := 0, 0, int64(0)
	p.lapse = now.Add(first.TTL)
	for _, r := range v.rows {
		if r.token >= first.Token {
			break
		}
		if at := now.Add(r.left()); at.Before(p.lapse) {
			p.lapse = at
		}
		if r.mode == rivals(first) {
			if seen++; r.since != joined || r.mode != driver.Exclusive {
				turns, joined = turns+1, r.since
			}
		}
	}
	exact := count != unknown || !v.cut(rivals(first)) || seen < v.depth(rivals(first))
	if !exact && rivals(first) != driver.Exclusive {
		turns = v.depth(rivals(first))
	}
	ahead := max(1, max(turns, count)-max(0, first.Limit-1))
	head := p.head
	if len(v.rows) > 0 {
		head = v.rows[0].token
	}
	switch {
	case first != p.first:
		if p.first != nil && p.first.Token == 0 { // all its turns have passed unseen
			p.step = min(p.step, now.Sub(p.seen)/time.Duration(p.ahead))
		}
		p.first, p.moved, p.counted = first, now, 0
	case !exact:
		ahead = max(ahead, p.ahead)
	case ahead < p.ahead:
		took := now.Sub(p.moved) / time.Duration(p.ahead-ahead)
		p.step, p.moved = min(took, p.step+p.step/8+shortestPoll), now
	case head != p.head: // the count is at its limit
		p.moved = now
	}
	if p.head, p.ahead, p.seen = head, ahead, now; count != unknown {
		p.counted = head
	}
}

// pause is half the time until the waiter is likely to be next in line, so a
// queue that moves is followed closely only by the client at its front. While
// the queue stands still, the pause grows with the time that it has. Far back it
// may be up to ten times the longest, so that a crowd's polls do not add up.
func (p *pace) pause(longest time.Duration) time.Duration {
	still, distance := p.seen.Sub(p.moved), time.Duration(1+p.ahead/8)
	before := time.Duration(p.ahead - 1)
	pause := max(max(shortestPoll, still/4)*distance, min(max(p.step, shortestStep), time.Second)*before/2)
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
	for _, l := range w.All {
		if at := l.State.due(longest, listening); !ok || at.Before(first) {
			first, ok = at, true
		}
	}
	return w.rested(first), ok
}

func (s *Store) keepPolling(ctx context.Context) {
	for ctx.Err() == nil {
		switch at, waits := s.waiters.due(s.config.Poll); {
		case !waits:
			storekit.Sleep(ctx, math.MaxInt64, s.waiters.sooner)
		case time.Now().Before(at):
			storekit.Sleep(ctx, time.Until(at), s.waiters.sooner)
		default:
			if err := s.poll(ctx); err != nil {
				storekit.Pause(ctx, storekit.AskedPause(err, min(s.config.Poll, quietPoll)))
			}
		}
	}
}

// poll reads all the short queues in one query, and the fronts that are due.
func (s *Store) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	w, r, firsts := &s.waiters, newResult(), map[string]wake.Waiter{}
	counted := map[string]int64{} // the head of each queue when its first waiter's turns were counted
	listening := w.listening.Load()
	for name, l := range w.All {
		if _, crowded := s.crowds.Load(name); !crowded || !r.began.Before(l.State.due(s.config.Poll, listening)) {
			r.views[name], firsts[name], l.State.stirred = &view{extent: whole}, *l.Waiters[0], false
			counted[name] = l.State.counted
		}
	}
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
			if first := firsts[name]; !listening && v.cut(rivals(&first)) && find(v.rows, first.ID) < 0 && v.rows[0].token != counted[name] {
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
	d := *s.dialect
	if checked := s.mark.Load(); checked != nil { // what another server shows is only a hint
		d.Replicated, r.grace = "CASE WHEN "+checked.stands+" THEN "+d.Replicated+" ELSE 1 END", checked.grace()
	}
	wholes, fronts := r.reads(&d, 0)
	_, err := s.read(ctx, r, func(ctx context.Context, db Database) error {
		if len(fronts) == 0 {
			return db.Query(ctx, wholes[0], r.scan)
		}
		return db.Transact(ctx, nil, slices.Concat(wholes, fronts), r.scan)
	})
	return err
}

func (s *Store) countAhead(ctx context.Context, c *wake.Waiter) int {
	count := int64(unknown)
	statement := s.dialect.countAhead(c.Name, rivals(c), c.Token)
	_, _ = s.attempt(ctx, func(ctx context.Context, db Database) error { // it only sets the pace
		return db.Transact(ctx, nil, []string{statement}, Into(&count))
	})
	return int(count)
}
