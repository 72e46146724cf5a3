package chaos

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// now reads a clock that all processes on the machine share.
func now() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return time.Duration(ts.Nano())
}

// A span runs from one reading of now to another.
type span struct{ From, To time.Duration }

// A hold spans the moments at which its worker found Lock.Err to be nil. The
// clock is read before each look, so no pause can make it seem longer.
type hold struct {
	span
	ID    string
	Actor string
	Name  string
	Mode  string // "exclusive", "shared" or "counted"
	Token int64
	Lost  bool
}

// An increment is a read of a name's register and a later write of one more.
type increment struct {
	span
	ID      string
	Actor   string
	Name    string
	Token   int64
	Read    int
	Outcome outcome
}

type outcome string

const (
	unknown       outcome = "unknown" // the worker died, or is still at it
	accepted      outcome = "accepted"
	refused       outcome = "refused"
	refusedInHold outcome = "refused while holding"
)

// An injury is a fault that was carried out.
type injury struct {
	span
	Kind   string
	Target string
}

// A report is one line from a worker. A later report of a hold or an increment
// replaces the earlier.
type report struct {
	Hold      *hold      `json:",omitempty"`
	Increment *increment `json:",omitempty"`
	Usage     *usage     `json:",omitempty"`
	Surprise  string     `json:",omitempty"` // a result that the API rules out
	Ready     bool       `json:",omitempty"`
	Drained   bool       `json:",omitempty"`
}

type history struct {
	Holds      []hold
	Increments []increment
	Faults     []injury
	Surprises  []string
}

// A recorder gathers the history of a run.
type recorder struct {
	mu      sync.Mutex
	history history
	index   map[string]int // by ID, into Holds or Increments
}

func (r *recorder) add(line report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch h := &r.history; {
	case line.Hold != nil:
		h.Holds = put(h.Holds, r.index, line.Hold.ID, *line.Hold)
	case line.Increment != nil:
		h.Increments = put(h.Increments, r.index, line.Increment.ID, *line.Increment)
	case line.Surprise != "":
		h.Surprises = append(h.Surprises, line.Surprise)
	}
}

func put[T any](list []T, index map[string]int, id string, v T) []T {
	if i, ok := index[id]; ok {
		list[i] = v
		return list
	}
	index[id] = len(list)
	return append(list, v)
}

func (r *recorder) addFault(f injury) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Faults = append(r.history.Faults, f)
}

func (r *recorder) snapshot() history {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.history
	return history{slices.Clone(h.Holds), slices.Clone(h.Increments), slices.Clone(h.Faults), slices.Clone(h.Surprises)}
}
