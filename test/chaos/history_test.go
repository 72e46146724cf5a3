package chaos

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/test/chaos/worker"
)

var now = worker.Now

type (
	span      = worker.Span
	hold      = worker.Hold
	increment = worker.Increment
	moment    = worker.Moment
)

// theStore is the target of the faults that harm no one host.
const theStore = "store"

// An injury is a fault that was carried out. One of the store lasts until all
// its servers are back in their roles.
type injury struct {
	span
	Kind   string
	Class  class
	Target string // a host, or theStore
}

func (f injury) hits(host string) bool { return f.Target == host || f.Target == theStore }

type history struct {
	Holds      []hold
	Increments []increment
	Faults     []injury
	Served     []moment
	Surprises  []moment
	End        time.Duration

	// How many of the timed waiters gathered in their process, and how many of those for too long.
	Gathered, GatheredLate int
}

// A recorder gathers the history of a run.
type recorder struct {
	mu      sync.Mutex
	history history
	index   map[string]int // by ID, into Holds or Increments
	healed  map[string]int // how many faults of each kind are over
}

func (r *recorder) add(line worker.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch h := &r.history; {
	case line.Hold != nil:
		h.Holds = put(h.Holds, r.index, line.Hold.ID, *line.Hold)
	case line.Increment != nil:
		h.Increments = put(h.Increments, r.index, line.Increment.ID, *line.Increment)
	case line.Served != nil:
		h.Served = append(h.Served, *line.Served)
	case line.Surprise != nil:
		h.Surprises = append(h.Surprises, *line.Surprise)
	case line.Gathered != nil:
		if h.Gathered++; line.Gathered.Late {
			h.GatheredLate++
		}
	}
}

// mishap records a failure that no rule excuses.
func (r *recorder) mishap(text string) {
	r.add(worker.Report{Surprise: &moment{At: now(), Text: text}})
}

func put[T any](list []T, index map[string]int, id string, v T) []T {
	if i, ok := index[id]; ok {
		list[i] = v
		return list
	}
	index[id] = len(list)
	return append(list, v)
}

// beginFault records a fault that lasts until over is called.
func (r *recorder) beginFault(kind string, c class, target string) (over func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := len(r.history.Faults)
	r.history.Faults = append(r.history.Faults, injury{span{From: now()}, kind, c, target})
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.history.Faults[i].To = now()
		r.healed[kind]++
	}
}

// faultsOver counts the faults of each kind that are over.
func (r *recorder) faultsOver() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.healed)
}

func (r *recorder) servedSince(host string, since time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.history.nextServed(host, since) > 0
}

// nextServed returns zero if the host has not been served since then.
func (h history) nextServed(host string, since time.Duration) time.Duration {
	if i := slices.IndexFunc(h.Served, func(m moment) bool { return m.Host == host && m.At >= since }); i >= 0 {
		return h.Served[i].At
	}
	return 0
}

func (r *recorder) snapshot() history {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.history
	h = history{slices.Clone(h.Holds), slices.Clone(h.Increments), slices.Clone(h.Faults), slices.Clone(h.Served), slices.Clone(h.Surprises), now(), h.Gathered, h.GatheredLate}
	for i, f := range h.Faults {
		if f.To == 0 {
			h.Faults[i].To = h.End
		}
	}
	return h
}
