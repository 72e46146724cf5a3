// Package worker is the program that the fault runs harm. It reads an [Order]
// from each line of its input, and writes a [Report] on each line of its output.
//
// It is also built against the released commit, so it names only what that has.
package worker

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// JobEnv is the environment variable that has the [Job] as JSON.
const JobEnv = "BATON_CHAOS_WORKER"

// Limit is that of every counted claim.
const Limit = 2

// Wait is how long a store grants nothing after it may have forgotten claims, and how
// long a revoked claim stays. A lease above it is a long one.
const Wait = 10 * time.Second

// Settling is how long a worker that was told to be quiet waits for names.
const Settling = time.Second

// namePrefix begins the names that the workers compete for.
const namePrefix = "n"

// A Job tells a worker process what to do.
type Job struct {
	Host      string // one letter, shared with the processes before and after
	Worker    string // unique to the process
	Seed      uint64
	Store     string
	Registers string // their URL
	Lease     time.Duration
	Names     int           // how many the workers compete for
	Probes    int           // how many names of the host's own a probe takes
	Rest      time.Duration // the longest pause between two calls of an actor
	Bug       string        // which to plant, if any
	Steady    bool          // only short holds, and many names that are used once
	Turns     bool          // goroutines that re-enter a hold must take turns
}

// LockName returns one of the names that the workers compete for.
func LockName(i int) string { return fmt.Sprintf("%s%02d", namePrefix, i) }

// ProbeNames returns the names that only this host uses.
func (j Job) ProbeNames(host string) (names []string) {
	for i := range j.Probes {
		names = append(names, fmt.Sprint("probe-", host, i))
	}
	return names
}

// An Order is one line to a worker.
type Order struct {
	Begin   bool          // open the store; it is the first order
	Linger  time.Duration // take locks now, and end no hold before this reading of Now
	Quiet   bool          // with Linger: take the names that come free within Settling, and then only renew
	Attach  *Detached     // go on with this hold
	Probe   bool          // take the host's own names, and report when that succeeds
	Measure bool          // report usage
	Drain   []string      // finish, take each of these names once more, and stay connected
}

// A Report is one line from a worker. A later report of a hold or an increment
// replaces the earlier.
type Report struct {
	Hold      *Hold      `json:",omitempty"`
	Increment *Increment `json:",omitempty"`
	Detached  *Detached  `json:",omitempty"`
	Served    *Moment    `json:",omitempty"` // a probe was granted
	Surprise  *Moment    `json:",omitempty"` // a result that the API rules out
	Gathered  *Gathered  `json:",omitempty"`
	Usage     *Usage     `json:",omitempty"`
	Ready     bool       `json:",omitempty"` // for Begin, and then for other orders
	Drained   bool       `json:",omitempty"`
}

// Now reads a clock that all processes on the machine share.
func Now() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return time.Duration(ts.Nano())
}

// A Span runs from one reading of Now to another.
type Span struct{ From, To time.Duration }

// A Moment is something that happened on a host.
type Moment struct {
	Host string
	At   time.Duration
	Text string `json:",omitempty"`
}

// A Hold spans the moments at which its worker found Lock.Err to be nil. The
// clock is read before each look, so no pause can make it seem longer. A hold
// that was passed on stays one Hold, which includes the time in between.
type Hold struct {
	Span
	ID     string
	Host   string
	Actor  string
	Name   string
	Mode   string // "exclusive", "shared" or "counted"
	Token  int64
	Passes int `json:",omitempty"`

	// Lost says that Lock.Err or the unlock reported a loss.
	Lost bool `json:",omitempty"`
	// Succeeded is when the work ended, if the unlock then reported no loss.
	Succeeded time.Duration `json:",omitempty"`
}

// Detached is a hold on its way to another worker.
type Detached struct {
	Hold   Hold
	Handle string
}

// An Increment is a read of a name's register and a later write of one more.
type Increment struct {
	Span
	ID      string
	Actor   string
	Name    string
	Token   int64
	Read    int
	Outcome Outcome
}

// An Outcome is the register's answer to an Increment.
type Outcome string

// The outcomes.
const (
	Unknown       Outcome = "unknown" // the worker died, or is still at it
	Accepted      Outcome = "accepted"
	Refused       Outcome = "refused"
	RefusedInHold Outcome = "refused while holding"
)

// Gathered reports a waiter that its Locker did not send to the store at once.
type Gathered struct {
	Late bool // nor within GatherLimit
}

// Usage is what a process takes up. Heap is in bytes.
type Usage struct{ Goroutines, Heap int }
