package cas

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
)

const (
	// checkIn is the longest time between two renewals, whatever the TTL.
	checkIn = storekit.DefaultGrace / 3
	// overshoot is above what a client adds to a lease because it is unsure of the
	// store's time: a clock that shows seconds, read by a request that took five.
	overshoot = 6 * time.Second
)

var (
	// errHalfRevoked answers the first of the two writes of a revocation.
	errHalfRevoked = errors.New("the claim is revoked, but not yet cut short")
	errYields      = errors.New("the store is so slow that waiters leave the writing to the holder")
)

// A call is one request about a claim.
type call struct {
	ctx     context.Context // the caller's; its swap may go on for others
	kind    callKind
	claim   driver.Claim
	release driver.Release

	allowed    time.Duration      // for one request
	taken      context.CancelFunc // tells the caller that a flight has it
	done       chan struct{}      // closed once the result below stands
	conflicted atomic.Bool        // one of its writes has lost to another client's
	status     driver.Status
	err        error
}

// patience is how long the call lets a request be under way: a store may take a third of a lease.
func (c *call) patience() time.Duration {
	if c.claim.Held {
		return min(checkIn, c.claim.TTL/3)
	}
	return checkIn
}

// repeats reports whether c is a holder's renewal that asks for no more than an earlier one has got.
func (c *call) repeats(first *call) bool {
	a, b := c.claim, first.claim
	return c.kind == renew && a.Held && b.Held && a.ID == b.ID && a.TTL == b.TTL && a.Keep <= b.Keep &&
		first.err == nil && first.status.State == driver.Holding
}

func (c *call) rank() rank {
	switch {
	case c.claim.Held:
		return holding
	case c.kind == release:
		return finishing
	}
	return asking
}

type callKind uint8

const (
	enqueue callKind = iota
	renew            // writes only if that is due
	move             // a renewal that always writes
	release
	checkClock // about no claim
)

// readsClock reports whether a call's effect rests on the store's time, in a way
// that a check of the clock after its write would come too late for.
func (c *call) readsClock() bool {
	return c.kind == renew || c.kind == move || c.release.After > 0
}

// An edit applies calls to a copy of a record. What it answers counts only once
// the copy is stored, or if the record was just read and nothing has changed.
type edit struct {
	record
	stored  []claim // as they were before the edit
	now     span
	room    int // bytes left for claims
	changed bool

	// yields says that claims which would only wait are not written; see line.yields.
	// A new one is told to ask again after poll.
	yields bool
	poll   time.Duration
}

// newEdit leaves out the claims that have lapsed for certain.
func newEdit(from *record, name string, now span, maxSize int) *edit {
	e := &edit{record: *from, stored: from.Claims, now: now, room: maxSize - headerSize}
	e.Name, e.Claims = name, make([]claim, 0, len(from.Claims)+1)
	for _, c := range from.Claims {
		if c.Expires > now.earliest {
			e.Claims = append(e.Claims, c)
			e.room -= sizeOf(c.Owner)
		}
	}
	// A lapse must be stored before anyone relies on it, or a renewal that is
	// on its way could undo it.
	e.changed = len(e.Claims) < len(from.Claims)
	return e
}

// apply returns Waiting for any claim that is in the queue; see positions.
func (e *edit) apply(c *call) (driver.Status, error) {
	switch c.kind {
	case enqueue:
		return e.enqueue(c.claim)
	case renew, move:
		return e.renew(c.claim, c.kind == move)
	case release:
		return driver.Status{State: driver.Gone}, e.release(c.release)
	}
	return driver.Status{State: driver.Gone}, nil
}

func (e *edit) find(id string) int {
	return slices.IndexFunc(e.Claims, func(c claim) bool { return c.ID == id })
}

func (e *edit) enqueue(c driver.Claim) (driver.Status, error) {
	if i := e.find(c.ID); i >= 0 {
		if old := e.Claims[i]; !old.Unproven || !old.renewable() || tokenIsRecent(old.Token, e.now) {
			return e.renew(c, true)
		}
		e.Claims, e.changed = slices.Delete(e.Claims, i, i+1), true
	}
	if (c.Try || e.yields) && !holdsBehind(e.Claims, c) {
		st := driver.Status{State: driver.Busy, Holder: e.Claims[0].Owner}
		if !c.Try {
			st.Recheck = e.poll
		}
		return st, nil
	}
	size := sizeOf(c.Owner)
	if size > e.room {
		return driver.Status{}, fmt.Errorf("%w: the queue is full: it has %d claims, and its record can carry no more", driver.ErrRefused, len(e.Claims))
	}
	e.Token, e.room, e.changed = max(e.Token+1, e.now.latest), e.room-size, true
	e.Claims = append(e.Claims, claim{
		ID: c.ID, Token: e.Token, Since: e.now.earliest, Expires: e.now.add(c.TTL).latest,
		Owner: c.Owner, Mode: c.Mode, Limit: c.Limit, Unproven: e.version == "",
	})
	return driver.Status{State: driver.Waiting}, nil
}

func holdsBehind(claims []claim, c driver.Claim) bool {
	var walk queue.Walk
	for _, ahead := range claims {
		walk.Next(ahead.Mode, ahead.Limit)
	}
	return walk.Next(c.Mode, c.Limit) == driver.Holding
}

// tokenIsRecent reports whether no record with a greater token can have been removed yet.
func tokenIsRecent(token int64, now span) bool { return now.latest < token+retention.Microseconds() }

func (e *edit) renew(c driver.Claim, always bool) (driver.Status, error) {
	i := e.find(c.ID)
	if i < 0 || !e.Claims[i].renewable() {
		return driver.Status{State: driver.Gone}, nil
	}
	if e.yields && !holdsBehind(e.Claims[:i], c) {
		return driver.Status{}, &driver.NotNow{After: e.poll, Err: errYields}
	}
	// The renewal that comes nearest to a third of the TTL writes. The others only read.
	old := &e.Claims[i]
	if always || old.Unproven || e.left(old) < max(c.TTL-c.TTL/3+checkIn/2, c.Keep) {
		// Another client that has the hold may rely on the later end.
		old.Expires = max(old.Expires, e.now.add(max(c.TTL, c.Keep)).latest)
		old.Unproven, e.changed = false, true
	}
	return driver.Status{State: driver.Waiting}, nil
}

// left is how long a claim is sure to live.
func (e *edit) left(c *claim) time.Duration {
	return time.Duration(c.Expires-e.now.latest) * time.Microsecond
}

func (e *edit) release(r driver.Release) error {
	i := e.find(r.ID)
	switch {
	case i < 0 && r.Strict:
		return driver.ErrGone
	case i < 0 && (r.Revoke || e.yields): // the holder is about to make a new version
		return nil
	case i < 0:
		// Its Enqueue may still be on its way, and a new version voids that.
		e.Token = max(e.Token, e.now.latest)
	case r.After <= 0:
		e.Claims = slices.Delete(e.Claims, i, i+1)
	case r.Revoke:
		return e.revoke(i, r.After)
	default:
		// A revoked holder asks for time in this way, and never for more than the wait.
		c := &e.Claims[i]
		c.Released, c.Stopping, c.Expires = true, r.After <= storekit.DefaultGrace, e.now.add(r.After).latest
	}
	e.changed = true
	return nil
}

// revoke cuts a lease short only once the record shows that it cannot be renewed.
// A write carries the time at which it was made, so one that did both and was
// delayed could end the lease before its holder has had the news.
func (e *edit) revoke(i int, after time.Duration) error {
	c := &e.Claims[i]
	switch left := e.left(c); {
	case c.Released && (c.Stopping || left <= after+overshoot):
		return nil
	case c.Released:
		e.Claims = slices.Delete(e.Claims, i, i+1)
	case left > after && !slices.ContainsFunc(e.stored, func(old claim) bool { return old.ID == c.ID && old.Stopping }):
		c.Stopping, e.changed = true, true
		return errHalfRevoked
	default:
		c.Released, c.Stopping, c.Expires = true, true, min(c.Expires, e.now.add(after).latest)
	}
	e.changed = true
	return nil
}

// A position is where a claim stands in a record.
type position struct {
	*claim
	state driver.State
	ahead string
	lapse int64 // the first end of a lease ahead of it
}

// positions applies the queue rule to every claim in the record, lapsed or not.
func (r *record) positions() map[string]position {
	all := make(map[string]position, len(r.Claims))
	var walk queue.Walk
	ahead, lapse := "", int64(math.MaxInt64)
	for i := range r.Claims {
		c := &r.Claims[i]
		all[c.ID] = position{c, walk.Next(c.Mode, c.Limit), ahead, lapse}
		ahead, lapse = c.ID, min(lapse, c.Expires)
	}
	return all
}

func (r *record) status(p position, lease time.Duration, now span) driver.Status {
	st := driver.Status{State: p.state, Token: p.Token, Lease: lease}
	if p.state == driver.Waiting {
		st.Holder, st.Ahead = r.Claims[0].Owner, p.ahead
		st.Recheck = max(time.Duration(p.lapse-now.earliest)*time.Microsecond, 0) + time.Millisecond
	}
	return st
}
