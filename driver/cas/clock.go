package cas

import (
	"errors"
	"sync"
	"time"
)

// maxDrift is the share of elapsed time by which two clocks may come to differ.
const maxDrift = 2000

var errNoClock = errors.New("the answer does not say what time it is")

// A span holds the store's time for certain, in Unix microseconds.
type span struct{ earliest, latest int64 }

func (s span) add(d time.Duration) span {
	return span{s.earliest + d.Microseconds(), s.latest + d.Microseconds()}
}

// A storeClock follows the store's clock between readings. Each reading narrows
// the span, so a clock that shows only seconds is soon known far better.
type storeClock struct {
	mu        sync.Mutex
	known     span
	at        time.Time // the local time of known
	precision time.Duration
}

// read takes in a reading from a call that began at sent and has just returned.
func (c *storeClock) read(reading Clock, sent time.Time) error {
	if reading.Time.IsZero() {
		return errNoClock
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	seen := span{reading.Time.UnixMicro(), reading.Time.Add(reading.Precision+longest(sent, now)).UnixMicro() + 1}
	if old := c.atLocked(now); !c.at.IsZero() && old.earliest <= seen.latest && seen.earliest <= old.latest {
		seen = span{max(old.earliest, seen.earliest), min(old.latest, seen.latest)}
	} // otherwise a clock was stepped, and only the new reading counts
	c.known, c.at, c.precision = seen, now, reading.Precision
	return nil
}

// now needs a reading.
func (c *storeClock) now() span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.atLocked(time.Now())
}

// steady reports false after this machine has slept or its clock was stepped
// forward, which leaves the store's time far from certain.
func (c *storeClock) steady() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	return longest(c.at, now)-now.Sub(c.at) < 100*time.Millisecond
}

// everywhere returns a time that has passed for every client, however little it
// knows of the store's clock.
func (c *storeClock) everywhere() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.atLocked(time.Now()).earliest - (c.precision * 5 / 4).Microseconds()
}

func (c *storeClock) atLocked(t time.Time) span {
	if c.at.IsZero() {
		return span{}
	}
	passed := t.Sub(c.at)
	return span{
		c.known.earliest + (passed - passed/maxDrift).Microseconds(),
		c.known.latest + (longest(c.at, t) + passed/maxDrift).Microseconds() + 1,
	}
}

// longest is the time between two moments by the monotonic or the wall clock,
// whichever says more: the first stands still while a machine sleeps.
func longest(from, to time.Time) time.Duration {
	return max(to.Sub(from), to.Round(0).Sub(from.Round(0)))
}
