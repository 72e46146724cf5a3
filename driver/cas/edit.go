package cas

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
)

// A call is one request about a claim.
type call struct {
	ctx     context.Context // the caller's; its swap may go on for others
	kind    callKind
	claim   driver.Claim
	release driver.Release
}

type callKind uint8

const (
	enqueue callKind = iota
	renew
	release
)

// An edit applies calls to a copy of a record. What it answers counts only once
// the copy is stored, or if the record was just read and nothing has changed.
type edit struct {
	record
	now     span
	room    int // bytes left for claims
	changed bool
}

// newEdit leaves out the claims that have lapsed for certain.
func newEdit(from *record, name string, now span, maxSize int) *edit {
	e := &edit{record: *from, now: now, room: maxSize - headerSize}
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
	case renew:
		return e.renew(c.claim), nil
	}
	return driver.Status{State: driver.Gone}, e.release(c.release)
}

func (e *edit) find(id string) int {
	return slices.IndexFunc(e.Claims, func(c claim) bool { return c.ID == id })
}

func (e *edit) enqueue(c driver.Claim) (driver.Status, error) {
	if i := e.find(c.ID); i >= 0 {
		if old := e.Claims[i]; !old.Unproven || old.Released || tokenIsRecent(old.Token, e.now) {
			return e.renew(c), nil
		}
		e.Claims, e.changed = slices.Delete(e.Claims, i, i+1), true
	}
	if c.Try {
		var walk queue.Walk
		for _, ahead := range e.Claims {
			walk.Next(ahead.Mode, ahead.Limit)
		}
		if walk.Next(c.Mode, c.Limit) != driver.Holding {
			return driver.Status{State: driver.Busy, Holder: e.Claims[0].Owner}, nil
		}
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

// tokenIsRecent reports whether no record with a greater token can have been removed yet.
func tokenIsRecent(token int64, now span) bool { return now.latest < token+retention.Microseconds() }

func (e *edit) renew(c driver.Claim) driver.Status {
	i := e.find(c.ID)
	if i < 0 || e.Claims[i].Released {
		return driver.Status{State: driver.Gone}
	}
	// Another client that has the hold may rely on the later end.
	e.Claims[i].Expires = max(e.Claims[i].Expires, e.now.add(c.TTL).latest)
	e.Claims[i].Unproven, e.changed = false, true
	return driver.Status{State: driver.Waiting}
}

func (e *edit) release(r driver.Release) error {
	i := e.find(r.ID)
	switch {
	case i < 0 && r.Strict:
		return driver.ErrGone
	case i < 0:
		// Its Enqueue may still be on its way, and a new version voids that.
		e.Token = max(e.Token, e.now.latest)
	case r.After > 0:
		e.Claims[i].Released, e.Claims[i].Expires = true, e.now.add(r.After).latest
	default:
		e.Claims = slices.Delete(e.Claims, i, i+1)
	}
	e.changed = true
	return nil
}

// result returns the record to store.
func (e *edit) result() *record {
	r := e.record
	if r.Writes++; len(r.Claims) == 0 {
		r.Name = ""
	}
	return &r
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
