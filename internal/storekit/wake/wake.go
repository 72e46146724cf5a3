// Package wake keeps track of a client's waiting claims, and routes a store's
// wake-ups to them. It holds no lock while it notifies a claim.
package wake

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/driver"
)

// A Board knows how to reach the claims that may be waiting. The zero Board is
// ready for use.
type Board = Lines[struct{}]

// Lines is a Board on which a store that polls keeps an S for each name.
type Lines[S any] struct {
	mu    sync.Mutex
	byID  map[string]*Waiter
	lines map[string]*Line[S]
}

// A Line is the claims of this client that the store has waiting for one name.
// It is never empty, and may be used only in the function that it is passed to.
type Line[S any] struct {
	Waiters []*Waiter // in queue order
	State   S
	OnEmpty func() // if set, is called when the last waiter leaves
}

// A Waiter is a claim on a Board.
type Waiter struct {
	driver.Claim
	Token  int64     // zero unless it is in its line
	Queued time.Time // when it was last put there
	Lapse  int64     // by the store's clock, when it will ask again by itself
	woken  bool      // since the store last said that it waits
}

// A Wake is news for a waiting claim: a grant, or without a token a hint to ask again.
type Wake struct {
	ID    string
	Token int64
}

// Notice returns the wake as the claim's client is told it.
func (k Wake) Notice() driver.Notice {
	if k.Token == 0 {
		return driver.Notice{}
	}
	return driver.Notice{State: driver.Holding, Token: k.Token}
}

// Add must come before the claim is sent to the store, since a wake-up can
// overtake the reply. It reports whether the claim is asking after a wake-up.
func (b *Lines[S]) Add(c driver.Claim) (woken bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w := b.byID[c.ID]; w != nil {
		w.Notify = c.Notify
		return w.woken
	}
	if b.byID == nil {
		b.byID, b.lines = map[string]*Waiter{}, map[string]*Line[S]{}
	}
	b.byID[c.ID] = &Waiter{Claim: c}
	return false
}

// Queue puts a claim that the store has waiting in its line, and then calls
// queued. It does neither if the claim has been removed meanwhile.
func (b *Lines[S]) Queue(id string, token int64, queued func(*Line[S], *Waiter)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := b.byID[id]
	if w == nil {
		return
	}
	if w.woken = false; w.Token != token {
		b.leaveLineLocked(w)
		l := cmp.Or(b.lines[w.Name], &Line[S]{})
		w.Token, w.Queued, b.lines[w.Name] = token, time.Now(), l
		l.Waiters = slices.Insert(l.Waiters, l.search(token), w)
	}
	queued(b.lines[w.Name], w)
}

func (l *Line[S]) search(token int64) int {
	i, _ := slices.BinarySearchFunc(l.Waiters, token, func(w *Waiter, token int64) int { return cmp.Compare(w.Token, token) })
	return i
}

func (b *Lines[S]) leaveLineLocked(w *Waiter) {
	if w == nil || w.Token == 0 {
		return
	}
	l := b.lines[w.Name]
	i := l.search(w.Token)
	i += slices.Index(l.Waiters[i:], w)
	if l.Waiters, w.Token = slices.Delete(l.Waiters, i, i+1), 0; len(l.Waiters) == 0 {
		if delete(b.lines, w.Name); l.OnEmpty != nil {
			l.OnEmpty()
		}
	}
}

// Mute is for a claim that is about to be released. It leaves its line and is
// told nothing more, but Notify still reports it as this client's.
func (b *Lines[S]) Mute(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w := b.byID[id]; w != nil {
		b.leaveLineLocked(w)
		w.Notify = func(driver.Notice) {}
	}
}

// Remove forgets a claim that holds, is gone, or is being released.
func (b *Lines[S]) Remove(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.leaveLineLocked(b.byID[id])
	delete(b.byID, id)
}

// Notify passes a notice to the claim with this ID, if it is on the board. The
// claim leaves its line until it is queued again. Notify reports whether it has
// ever been queued, and so is sure to be this client's.
func (b *Lines[S]) Notify(id string, n driver.Notice) (ours bool) {
	b.mu.Lock()
	w := b.byID[id]
	if w == nil {
		b.mu.Unlock()
		return false
	}
	b.leaveLineLocked(w)
	w.woken, ours = true, !w.Queued.IsZero()
	notify := w.Notify
	b.mu.Unlock()
	notify(n)
	return ours
}

// HintAll makes every claim ask again, for when wake-ups may have been lost.
func (b *Lines[S]) HintAll() { b.NotifyAll(driver.Notice{}) }

// NotifyAll is Notify for every claim.
func (b *Lines[S]) NotifyAll(n driver.Notice) {
	b.mu.Lock()
	ids := slices.Collect(maps.Keys(b.byID))
	b.mu.Unlock()
	for _, id := range ids {
		b.Notify(id, n)
	}
}

// Visit calls visit with a name's line, if it has one.
func (b *Lines[S]) Visit(name string, visit func(*Line[S])) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l := b.lines[name]; l != nil {
		visit(l)
	}
}

// Waits reports whether a name has a line.
func (b *Lines[S]) Waits(name string) (waits bool) {
	b.Visit(name, func(*Line[S]) { waits = true })
	return waits
}

// Review is Visit, and then delivers the wakes that review has returned.
func (b *Lines[S]) Review(name string, review func(*Line[S]) []Wake) {
	var wakes []Wake
	b.Visit(name, func(l *Line[S]) { wakes = review(l) })
	for _, k := range wakes {
		b.Notify(k.ID, k.Notice())
	}
}

// All yields each name and its line. The loop must not call the board.
func (b *Lines[S]) All(yield func(string, *Line[S]) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.All(b.lines)(yield)
}
