package cas

import (
	"errors"
	"sync"
	"time"
)

const (
	// maxDrift is the share of elapsed time by which two clocks may come to differ.
	maxDrift = 2000
	// checkLife is how long a stamp vouches for the store's time. Drift blurs it by 0.3 s.
	checkLife = 10 * time.Minute
)

var errNoClock = errors.New("the answer does not say what time it is")

// A span holds the store's time for certain, in Unix microseconds.
type span struct{ earliest, latest int64 }

func (s span) add(d time.Duration) span {
	return span{s.earliest + d.Microseconds(), s.latest + d.Microseconds()}
}

// gap is the time between two spans, and above zero only if they do not overlap.
func (s span) gap(other span) time.Duration {
	return time.Duration(max(s.earliest-other.latest, other.earliest-s.latest)) * time.Microsecond
}

// A follower follows one clock between readings. Each reading narrows the span,
// so a clock that shows only seconds is soon known far better.
type follower struct {
	known span
	at    time.Time // the local time of known, or zero before the first reading
}

// read takes in what the clock showed at some moment since sent.
func (f *follower) read(shown time.Time, precision time.Duration, sent time.Time) {
	now := time.Now()
	seen := span{shown.UnixMicro(), shown.Add(precision+longest(sent, now)).UnixMicro() + 1}
	if old := f.spanAt(now); !f.at.IsZero() && old.gap(seen) <= 0 {
		seen = span{max(old.earliest, seen.earliest), min(old.latest, seen.latest)}
	} // otherwise a clock was stepped, and only the new reading counts
	f.known, f.at = seen, now
}

func (f *follower) spanAt(t time.Time) span {
	if f.at.IsZero() {
		return span{}
	}
	passed := t.Sub(f.at)
	return span{
		f.known.earliest + (passed - passed/maxDrift).Microseconds(),
		f.known.latest + (longest(f.at, t) + passed/maxDrift).Microseconds() + 1,
	}
}

// A storeClock knows the store's time from its answers, and checks that against
// the stamps of this client's writes. The stamp of another's write would not do:
// an answer that is ahead looks like a record that is old.
type storeClock struct {
	needsCheck bool

	mu              sync.Mutex
	answers, stamps follower
	checkedAt       time.Time
	precision       time.Duration
}

// read takes in a reading from a call that began at sent and has just returned.
func (c *storeClock) read(reading Clock, sent time.Time) error {
	if reading.Time.IsZero() {
		return errNoClock
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers.read(reading.Time, reading.Precision, sent)
	c.precision = reading.Precision
	return nil
}

// check takes in the stamp of a record that was written since sent. If the store
// gives none, there is only the clock of its answers to go by.
func (c *storeClock) check(reading Clock, sent time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.checkedAt = time.Now(); reading.Written.IsZero() {
		c.stamps = follower{}
	} else {
		c.stamps.read(reading.Written, reading.Precision, sent)
	}
}

// now needs a reading. While the two clocks disagree, it takes in both: other
// clients may have reckoned their leases by either.
func (c *storeClock) now() (_ span, checked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	answers, stamps, checked := c.bothLocked()
	if stamps != (span{}) && answers.gap(stamps) > 0 {
		return span{min(answers.earliest, stamps.earliest), max(answers.latest, stamps.latest)}, checked
	}
	return answers, checked
}

func (c *storeClock) checked() bool {
	_, checked := c.now()
	return checked
}

// bothLocked leaves stamps zero if there is no recent one.
func (c *storeClock) bothLocked() (answers, stamps span, checked bool) {
	now := time.Now()
	if checked = !c.checkedAt.IsZero() && longest(c.checkedAt, now) < checkLife; checked {
		stamps = c.stamps.spanAt(now)
	}
	return c.answers.spanAt(now), stamps, checked || !c.needsCheck
}

// skew returns how far the answers are ahead of the stamps, or zero if rounding
// can explain the difference.
func (c *storeClock) skew() (ahead time.Duration, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	answers, stamps, _ := c.bothLocked()
	if known = stamps != (span{}); known && answers.gap(stamps) > c.precision {
		ahead = time.Duration(answers.earliest-stamps.earliest) * time.Microsecond
	}
	return ahead, known
}

// wantsStamp reports whether the next write should be read back. A skew may be a
// step of the store's clock, which a new stamp would show too.
func (c *storeClock) wantsStamp() bool {
	ahead, _ := c.skew()
	return ahead != 0 || !c.checked()
}

// aging reports whether the latest check has had half of its life.
func (c *storeClock) aging() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.needsCheck && longest(c.checkedAt, time.Now()) > checkLife/2
}

// steady reports false after this machine has slept or its clock was stepped
// forward, which leaves the store's time far from certain.
func (c *storeClock) steady() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	return longest(c.answers.at, now)-now.Sub(c.answers.at) < 100*time.Millisecond
}

// everywhere returns a time that has passed for every client, however little it
// knows of the store's clock.
func (c *storeClock) everywhere() int64 {
	now, _ := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	return now.earliest - (c.precision * 5 / 4).Microseconds()
}

// longest is the time between two moments by the monotonic or the wall clock,
// whichever says more: the first stands still while a machine sleeps.
func longest(from, to time.Time) time.Duration {
	return max(to.Sub(from), to.Round(0).Sub(from.Round(0)))
}
