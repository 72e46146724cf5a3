package drivertest

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/baton/baton/driver"
)

// model is the queue rule, written as plainly as possible.
type model []*claim

func (m model) state(c *claim) driver.State {
	i := slices.Index(m, c)
	if i < 0 {
		return driver.Gone
	}
	holds := c.Mode != driver.Counted || i < c.Limit
	for _, ahead := range m[:i] {
		holds = holds && c.Mode != driver.Exclusive && ahead.Mode == c.Mode
	}
	if holds {
		return driver.Holding
	}
	return driver.Waiting
}

func followsModel(s *suite) {
	clients := []*client{s.client(), s.client()}
	modes := []driver.Mode{driver.Exclusive}
	if s.has.Shared {
		modes = append(modes, driver.Shared)
	}
	if s.has.Counted {
		modes = append(modes, driver.Counted)
	}
	for seed := range uint64(6) {
		w := walker{
			suite: s, rand: rand.New(rand.NewPCG(seed, 0)), clients: clients,
			modes: modes, lock: fmt.Sprintf("%s seed %d", s.name, seed),
		}
		for range 60 {
			w.step()
		}
		for len(w.queue) > 0 {
			w.release(w.queue[0])
		}
		clients[0].expect(w.lock)
	}
}

// A walker does random operations on one name, to the store and to the model.
type walker struct {
	*suite
	rand    *rand.Rand
	clients []*client
	modes   []driver.Mode
	lock    string
	mode    driver.Mode // of the latest claim; runs of one mode reach more states

	queue model
	made  []*claim
	token int64
}

func pick[T *claim | *client | driver.Mode](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func (w *walker) step() {
	switch n := w.rand.IntN(10); {
	case n < 4 || len(w.queue) == 0:
		w.enqueue()
	case n < 7:
		w.release(pick(w.rand, w.queue))
	case n < 8:
		w.release(pick(w.rand, w.made))
	default:
		c := pick(w.rand, w.made)
		c.renew(w.queue.state(c))
	}
	for i, e := range pick(w.rand, w.clients).expect(w.lock, w.queue...) {
		c := w.queue[i]
		want := w.queue.state(c)
		if e.State != want {
			w.Fatalf("%s: claim %d of %d is listed as %v, want %v", w.lock, i, len(w.queue), e.State, want)
		}
		if token := c.granted.Load(); token != 0 && (want != driver.Holding || token != e.Token) {
			w.Fatalf("%s: a notice granted token %d to claim %d, which is %v with token %d", w.lock, token, i, want, e.Token)
		}
	}
}

func (w *walker) enqueue() {
	if w.rand.IntN(3) == 0 {
		w.mode = pick(w.rand, w.modes)
	}
	c := pick(w.rand, w.clients).claim(long)
	c.Name, c.Mode, c.Try = w.lock, w.mode, w.rand.IntN(4) == 0
	if c.Mode == driver.Counted {
		c.Limit = 1 + w.rand.IntN(4)
	}
	w.made = append(w.made, c)
	joined := append(slices.Clone(w.queue), c)
	want := joined.state(c)
	if want == driver.Waiting && (c.Try || !w.has.Fair) {
		c.enqueue(driver.Busy)
		return
	}
	if c.enqueue(want); c.status.Token <= w.token {
		w.Fatalf("%s: token %d came after %d", w.lock, c.status.Token, w.token)
	}
	w.queue, w.token = joined, c.status.Token
}

// release also checks that every claim that it unblocks is woken.
func (w *walker) release(c *claim) {
	c.release(0)
	w.queue = slices.DeleteFunc(w.queue, func(other *claim) bool { return other == c })
	for _, other := range w.queue {
		if w.queue.state(other) == driver.Holding {
			other.await()
		}
	}
}
