package sqlstore

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
	"github.com/baton/baton/internal/storekit/wake"
)

// waiters are the claims of this client that may be waiting.
type waiters struct {
	wake.Lines[pace]
	start     sync.Once
	listening atomic.Bool
	held      atomic.Bool               // a claim has held since the keeper last looked
	sooner    chan struct{}             // the next poll may be due earlier
	stirred   atomic.Pointer[time.Time] // when a wake for a whole queue last came
	resting   atomic.Pointer[time.Time] // if the connection was closed, no poll is made before then
	step      time.Duration             // the latest of any line, for a new one to begin with; guarded as the lines are
}

type line = wake.Line[pace]

// await records that the database has a claim waiting.
func (s *Store) await(id string, token int64, r *result) {
	w := &s.waiters
	w.Queue(id, token, func(l *line, _ *wake.Waiter) {
		if l.State.first == nil {
			l.State.step = w.step
		}
		if at := w.stirred.Load(); w.resting.Swap(nil) != nil || at != nil && at.After(r.began) {
			l.State.stirred = true
		}
	})
	w.start.Do(func() {
		s.workers.Go(s.keepPolling)
		if _, can := s.config.Hosts[0].(Notifier); can {
			s.workers.Go(s.keepListening)
		}
	})
}

func (w *waiters) greatestLimit(name string) (limit int) {
	w.Visit(name, func(l *line) {
		for _, c := range l.Waiters {
			limit = max(limit, c.Limit)
		}
	})
	return limit
}

// review wakes the waiters whose turn a view shows, and notes how far the others
// have to go. count is how many claims are ahead of the first, if a poll has counted.
func (w *waiters) review(name string, v *view, r *result, count int) {
	var first *wake.Waiter
	w.Review(name, func(l *line) (wakes []Wake) {
		if wakes, first = turns(l.Waiters, v, r); first != nil {
			l.State.observe(first, v, count, time.Now())
			w.step = l.State.step
		}
		if len(wakes) > 0 {
			w.held.Store(true)
		}
		return wakes
	})
	if first != nil {
		w.hurry()
	}
}

// turns also returns the first waiter that goes on waiting.
func turns(waiters []*wake.Waiter, v *view, r *result) (wakes []Wake, first *wake.Waiter) {
	var walk queue.Walk
	rows, untidy, complete := v.rows, !v.tidy && v.hasLapsed(), v.complete()
	for _, c := range waiters {
		for ; len(rows) > 0 && rows[0].token < c.Token; rows = rows[1:] {
			walk.Next(rows[0].mode, rows[0].limit)
		}
		seen := len(rows) > 0 && rows[0].id == c.ID && rows[0].live() && !rows[0].released
		step := walk
		switch holds := step.Next(c.Mode, c.Limit) == driver.Holding; {
		case holds && seen && !r.replicated && r.grace == nil && v.decides(c.Limit):
			wakes = append(wakes, Wake{ID: c.ID, Token: c.Token})
		case holds || untidy || complete && !seen && c.Queued.Before(r.began):
			// One request removes the lapsed claims for all.
			wakes, untidy = append(wakes, Wake{ID: c.ID}), false
		case first == nil:
			first = c
		}
	}
	return wakes, first
}

func (w *waiters) hurry() { storekit.Signal(w.sooner) }
