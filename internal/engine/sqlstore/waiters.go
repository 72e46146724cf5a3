package sqlstore

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
)

// waiters are the claims of this client that may be waiting.
type waiters struct {
	start     sync.Once
	listening atomic.Bool
	sooner    chan struct{} // the next poll may be due earlier

	mu      sync.Mutex
	byID    map[string]*waiter // from before they are sent
	lines   map[string]*line   // by name, for those that the database has waiting
	step    time.Duration      // the latest of any line, for a new one to begin with
	stirred time.Time          // when a wake for a whole queue last came
}

type waiter struct {
	driver.Claim
	token      int64     // zero unless it is in its line
	queued     time.Time // when it was put there
	ours       bool      // it has been in its line
	replicated bool      // at its latest reply
	hinted     bool      // its next request may be the one that grants
}

// A line is this client's waiters on one name, in queue order.
type line struct {
	waiters []*waiter
	pace
}

func (l *line) search(token int64) int {
	i, _ := slices.BinarySearchFunc(l.waiters, token, func(c *waiter, token int64) int { return cmp.Compare(c.token, token) })
	return i
}

func (w *waiters) init() {
	w.sooner, w.byID, w.lines = make(chan struct{}, 1), map[string]*waiter{}, map[string]*line{}
}

// add reports whether the claim was told to ask.
func (w *waiters) add(c driver.Claim) (hinted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if known := w.byID[c.ID]; known != nil {
		known.Notify = c.Notify
		return known.hinted
	}
	w.byID[c.ID] = &waiter{Claim: c}
	return false
}

// leave is for a claim that is about to be released. It stays known, so that a
// wake for it is not published.
func (w *waiters) leave(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.byID[id]; c != nil {
		w.leaveLineLocked(c)
		c.Notify = func(driver.Notice) {}
	}
}

func (w *waiters) remove(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.byID[id]; c != nil {
		w.leaveLineLocked(c)
		delete(w.byID, id)
	}
}

func (w *waiters) leaveLineLocked(c *waiter) {
	if c.token == 0 {
		return
	}
	l := w.lines[c.Name]
	i := l.search(c.token)
	i += slices.Index(l.waiters[i:], c)
	if l.waiters, c.token = slices.Delete(l.waiters, i, i+1), 0; len(l.waiters) == 0 {
		delete(w.lines, c.Name)
	}
}

// await records that the database has a claim waiting.
func (s *Store) await(id string, token int64, r *result) {
	w := &s.waiters
	w.mu.Lock()
	if c := w.byID[id]; c != nil { // or it has been released meanwhile
		if c.token != token {
			w.leaveLineLocked(c)
			l := w.lines[c.Name]
			if l == nil {
				l = &line{pace: pace{step: w.step}}
				w.lines[c.Name] = l
			}
			c.token, c.queued, c.ours = token, time.Now(), true
			l.waiters = slices.Insert(l.waiters, l.search(token), c)
			l.stirred = l.stirred || w.stirred.After(r.began)
		}
		c.replicated, c.hinted = r.replicated, false
	}
	w.mu.Unlock()
	w.start.Do(func() {
		s.workers.Go(s.keepPolling)
		if _, can := s.config.Hosts[0].(Notifier); can {
			s.workers.Go(s.keepListening)
		}
	})
}

func (w *waiters) waitsFor(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lines[name] != nil
}

func (w *waiters) greatestLimit(name string) (limit int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l := w.lines[name]; l != nil {
		for _, c := range l.waiters {
			limit = max(limit, c.Limit)
		}
	}
	return limit
}

// deliver reports whether the claim is sure to be this client's. The claim
// leaves its line, until a reply says that it still waits.
func (w *waiters) deliver(k Wake) bool {
	w.mu.Lock()
	c := w.byID[k.ID]
	if c == nil {
		w.mu.Unlock()
		return false
	}
	ours, notify := c.ours, c.Notify
	w.leaveLineLocked(c)
	c.hinted = true
	w.mu.Unlock()
	if k.Token != 0 {
		notify(driver.Notice{State: driver.Holding, Token: k.Token})
	} else {
		notify(driver.Notice{})
	}
	return ours
}

// review wakes the waiters whose turn a view shows, and notes how far the others
// have to go. count is how many claims are ahead of the first, if a poll has counted.
func (w *waiters) review(name string, v *view, r *result, count int) {
	w.mu.Lock()
	l := w.lines[name]
	if l == nil {
		w.mu.Unlock()
		return
	}
	wakes, first := l.turns(v, r)
	if first != nil {
		l.observe(first, v, count, time.Now())
		w.step = l.step
	}
	w.mu.Unlock()
	for _, k := range wakes {
		w.deliver(k)
	}
	w.hurry()
}

// turns also returns the first waiter that goes on waiting.
func (l *line) turns(v *view, r *result) (wakes []Wake, first *waiter) {
	var walk queue.Walk
	rows, untidy, complete := v.rows, !v.tidy && v.hasLapsed(), v.complete()
	for _, c := range l.waiters {
		for ; len(rows) > 0 && rows[0].token < c.token; rows = rows[1:] {
			walk.Next(rows[0].mode, rows[0].limit)
		}
		seen := len(rows) > 0 && rows[0].id == c.ID && rows[0].live() && !rows[0].released
		step := walk
		switch holds := step.Next(c.Mode, c.Limit) == driver.Holding; {
		case holds && seen && !r.replicated && v.decides(c.Limit):
			wakes = append(wakes, Wake{ID: c.ID, Token: c.token})
		case holds || untidy || complete && !seen && c.queued.Before(r.began):
			// One request removes the lapsed claims for all.
			wakes, untidy = append(wakes, Wake{ID: c.ID}), false
		case first == nil:
			first = c
		}
	}
	return wakes, first
}

func (w *waiters) hurry() { storekit.Signal(w.sooner) }
