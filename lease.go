package baton

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// A lease is what the store last confirmed about a claim's life.
//
// The store started its clock at some moment after the request was sent, so the
// claim lives until sent+length at least, however slow the reply was. The holder
// stops believing in it a margin earlier. That is its time to stop, and it also
// absorbs steps and drift of the store's clock.
type lease struct {
	sent           time.Time
	length, margin time.Duration
}

// newLease fails if the store gave so much less than the TTL that the caller's
// own margin leaves no time to renew.
func newLease(sent time.Time, given time.Duration, s *settings) (lease, error) {
	l := lease{sent: sent, length: min(given, s.ttl), margin: s.margin}
	if l.margin == 0 {
		l.margin = l.length / 5
	} else if l.margin*2 > l.length {
		return lease{}, fmt.Errorf("%w option Margin(%v): the store gave a lease of only %v for the TTL of %v",
			ErrInvalid, l.margin, l.length.Round(time.Millisecond), s.ttl)
	}
	return l, nil
}

// until is when the holder must be told.
func (l lease) until() time.Time { return l.sent.Add(l.length - l.margin) }

// due is when to renew.
func (l lease) due() time.Time { return l.sent.Add(l.length / 3) }

// fresh reports whether a grant that comes without a new lease leaves enough
// time for the next renewal.
func (l lease) fresh(now time.Time) bool { return storekit.Left(l.sent.Add(l.length/2), now) > 0 }

// backoff is the pause after the nth failure in a row, counted from zero.
func backoff(n int, ttl time.Duration) time.Duration {
	d := min(5*time.Millisecond<<min(n, 6), ttl/16)
	return d/2 + rand.N(d/2)
}
