package sqlstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/queue"
	"github.com/baton/baton/internal/wake"
)

const (
	// defaultPoll is the longest pause between polls, unless the user sets one.
	defaultPoll = 100 * time.Millisecond
	// shortestPoll is the pause for a waiter whose turn is about to come.
	shortestPoll = 500 * time.Microsecond
	// quietPoll is the pause while a Bell works, in case it fails unnoticed.
	quietPoll = time.Second
)

// A Wake is news for a waiting claim. With a token it grants the lock, which is
// sound because it is sent only after its transaction has committed: it rests
// on just what a reply to the waiter itself would. Without one it is a hint.
type Wake struct {
	ID    string
	Token int64
}

// A Bell carries wakes between clients. It may lose them.
type Bell interface {
	// Ring sends the wakes to every client that listens.
	Ring(ctx context.Context, wakes []Wake) error
	// Listen calls ready once it is sure to hear later rings, and heard for
	// each wake, until it fails. It returns nil if it can never work.
	Listen(ctx context.Context, ready func(), heard func(Wake)) error
}

// waiters are the claims of this client that may be waiting.
type waiters struct {
	board     wake.Board // from before they are sent
	start     sync.Once
	listening atomic.Bool
	sooner    chan struct{} // the next poll may be due earlier

	mu     sync.Mutex
	queued map[string]*place // by ID, once the database has them waiting
	step   time.Duration     // the latest of any place, for a new one to begin with
}

// A place is where a claim stands in its queue, and how fast that moves.
type place struct {
	name  string
	ahead int           // claims before it
	seen  time.Time     // when ahead was last read
	moved time.Time     // when ahead last fell
	step  time.Duration // how long each claim ahead is likely to take
}

func (w *waiters) init() {
	w.sooner, w.queued = make(chan struct{}, 1), map[string]*place{}
}

func (w *waiters) remove(id string) {
	w.board.Remove(id)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.queued, id)
}

// deliver reports whether the claim is sure to be this client's.
func (w *waiters) deliver(k Wake) bool {
	var n driver.Notice
	w.mu.Lock()
	ours := w.queued[k.ID] != nil
	if k.Token != 0 {
		n = driver.Notice{State: driver.Holding, Token: k.Token}
		delete(w.queued, k.ID)
	}
	w.mu.Unlock()
	w.board.Notify(k.ID, n)
	return ours
}

func (w *waiters) hurry() {
	select {
	case w.sooner <- struct{}{}:
	default:
	}
}

// await records that the database has a claim waiting.
func (s *Store) await(c driver.Claim, ahead int) {
	w := &s.waiters
	w.board.Add(c)
	now := time.Now()
	w.mu.Lock()
	if p := w.queued[c.ID]; p != nil {
		p.observe(ahead, now)
	} else {
		w.queued[c.ID] = &place{name: c.Name, ahead: ahead, seen: now, moved: now, step: w.step}
	}
	w.mu.Unlock()
	w.start.Do(func() {
		s.spawn(s.keepPolling)
		if s.config.Bell != nil {
			s.spawn(s.keepListening)
		}
	})
	w.hurry()
}

// wake uses the Bell only for the claims of other clients.
func (s *Store) wake(ctx context.Context, wakes []Wake) {
	if wakes = slices.DeleteFunc(wakes, s.waiters.deliver); len(wakes) > 0 && s.config.Bell != nil {
		_ = s.config.Bell.Ring(ctx, wakes) // polling makes up for a lost ring
	}
}

func (s *Store) keepListening(ctx context.Context) {
	w := &s.waiters
	for {
		err := s.config.Bell.Listen(ctx, func() {
			w.listening.Store(true)
			s.poll(ctx) // for what was rung before
		}, func(k Wake) { w.deliver(k) })
		w.listening.Store(false)
		w.hurry()
		if err == nil || !sleep(ctx, quietPoll) {
			return
		}
	}
}

// observe lets the step fall at once but rise slowly. A client that oversleeps
// stalls the queue, and others that took this for its pace would oversleep more.
func (p *place) observe(ahead int, now time.Time) {
	if ahead < p.ahead {
		took := now.Sub(p.moved) / time.Duration(p.ahead-ahead)
		p.step, p.moved = min(took, p.step+p.step/8+shortestPoll), now
	}
	p.ahead, p.seen = ahead, now
}

// pause is half the time until the claim is likely to be next in line, so a
// queue that moves is followed closely only by the client at its front. While
// the queue stands still, the pause grows with the time that it has.
func (p *place) pause() time.Duration {
	still := p.seen.Sub(p.moved)
	return max(shortestPoll, still/4, min(p.step, time.Second)*time.Duration(p.ahead-1)/2)
}

// due returns when to poll next, or false if nothing waits.
func (w *waiters) due(longest time.Duration) (first time.Time, ok bool) {
	listening := w.listening.Load()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.queued {
		pause := max(longest, quietPoll)
		if !listening {
			pause = min(longest, p.pause())
		}
		if at := p.seen.Add(pause); !ok || at.Before(first) {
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
				if !s.poll(ctx) {
					sleep(ctx, s.config.Poll)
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

// poll reads the queues of all waiters in one query, and reports success.
func (s *Store) poll(ctx context.Context) bool {
	w := &s.waiters
	w.mu.Lock()
	polled := maps.Clone(w.queued)
	w.mu.Unlock()
	if len(polled) == 0 {
		return true
	}
	names := map[string]bool{}
	for _, p := range polled {
		names[p.name] = true
	}
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	q, err := s.read(ctx, s.config.Dialect.in("name", slices.Collect(maps.Keys(names))))
	if err != nil {
		return false
	}
	for _, k := range w.review(polled, q) {
		w.deliver(k)
	}
	return true
}

// review records where the polled claims stand and returns what to tell them.
//
// A poll takes no lock, so a claim that looks lapsed may have a renewal about
// to commit. It still blocks a grant; whoever it blocks gets a hint instead,
// and so starts the transaction that settles the matter.
func (w *waiters) review(polled map[string]*place, q queues) (wakes []Wake) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, rows := range q {
		var all, live queue.Walk
		for ahead, r := range rows {
			holds := all.Next(r.mode, r.limit) == driver.Holding
			if !r.live() {
				continue
			}
			mayHold := live.Next(r.mode, r.limit) == driver.Holding
			p := polled[r.id]
			if p == nil {
				continue
			}
			delete(polled, r.id)
			p.observe(ahead, now)
			w.step = p.step
			if holds {
				wakes = append(wakes, Wake{ID: r.id, Token: r.token})
			} else if mayHold {
				wakes = append(wakes, Wake{ID: r.id})
			}
		}
	}
	for id := range polled { // lapsed or released
		delete(w.queued, id)
		wakes = append(wakes, Wake{ID: id})
	}
	return wakes
}
