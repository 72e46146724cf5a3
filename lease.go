package baton

import (
	"fmt"
	"time"

	"github.com/baton/baton/driver"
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
	heard          time.Time // when the latest confirmed request was sent, even if it added no time
}

// newLease fails if the store gave so much less than the TTL that the caller's
// own margin leaves no time to renew, unless that is only for now.
func newLease(sent time.Time, st driver.Status, s *settings) (lease, error) {
	l := lease{sent: sent, heard: sent, length: min(st.Lease, s.ttl), margin: s.margin}
	switch {
	case l.margin == 0:
		l.margin = l.length / 5
	case st.Provisional:
		l.margin = min(l.margin, l.length/3)
	case l.margin*2 > l.length:
		return lease{}, fmt.Errorf("%w option Margin(%v): the store gave a lease of only %v for the TTL of %v",
			ErrInvalid, l.margin, l.length.Round(time.Millisecond), s.ttl)
	}
	return l, nil
}

// merge keeps the lease that reaches further. Replies can come out of order, and a
// provisional lease can end before the one that it follows.
func (l lease) merge(next lease) lease {
	if l.heard.After(next.heard) {
		next.heard = l.heard
	}
	if l.heard = next.heard; next.until().After(l.until()) {
		return next
	}
	return l
}

// until is when the holder must be told.
func (l lease) until() time.Time { return l.sent.Add(l.length - l.margin) }

// pace is the time in which a claim is renewed three times. However long the lease
// is, a holder must hear of a break or a loss of data before the store's wait is over.
func (l lease) pace() time.Duration { return min(l.length, storekit.DefaultGrace) }

// due is when to renew.
func (l lease) due() time.Time { return l.heard.Add(l.pace() / 3) }

// fresh reports whether a grant that comes without a new lease leaves enough
// time for the next renewal, whose answer may take a third of the lease.
func (l lease) fresh(now time.Time) bool {
	return storekit.Left(l.sent.Add(l.pace()/2), now) > 0 && storekit.Left(l.until(), now) > l.length*3/8
}

// renewals is what a holder knows of its own requests.
type renewals struct {
	latest     time.Time     // when the one in flight was sent, or zero once that has returned
	unanswered int           // how many were sent since the last answer
	took       time.Duration // by the last answer
}

// repeatAt is when to renew again beside the request in flight, whose connection may
// be dead. A store that is merely slow must not get more to do, so that is later than
// its last answer took, unless the lease needs it sooner.
func (r *renewals) repeatAt(l lease) time.Time {
	patience := min(r.took+r.took/4, l.length/3)
	if r.unanswered > 2 {
		patience = max(patience, l.pace()/2)
	}
	at := r.latest.Add(max(patience, l.pace()/5))
	if lastChance := l.until().Add(-l.pace() / 10); lastChance.Before(at) && lastChance.Sub(r.latest) >= l.pace()/10 {
		return lastChance
	}
	return at
}

// retryPause is a holder's pause after the nth failure in a row. It is as long as the
// store asks, if that leaves an eighth of the lease for the answer. Then come a few
// last tries. However long the lease is, the holder must still hear of a break in time.
func (l lease) retryPause(failure error, n int, now time.Time) time.Duration {
	left := storekit.Left(l.until(), now)
	return max(backoff(n, l.length), min(storekit.AskedPause(failure, 0), max(left-l.length/8, left/2), l.pace()*2/5))
}

// backoff is the pause after the nth failure in a row, counted from zero.
func backoff(n int, ttl time.Duration) time.Duration {
	return storekit.Backoff(n, 5*time.Millisecond, min(320*time.Millisecond, ttl/16))
}
