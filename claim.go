package baton

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
)

// A claim is one place in a queue. A waiter drives it until the
// grant, and its timer from then on.
type claim struct {
	*request
	id     string
	notify func(driver.Notice)

	token   int64     // fixed by the first confirmed reply
	absent  bool      // the store is sure not to have it
	granted time.Time // fixed before held is set

	attached bool         // it came from a handle, so other processes may hold it too
	promised atomic.Int64 // the longest MinHold among its Locks, in nanoseconds

	// inherited says that it may hold by a hand-off. The store then has it
	// waiting until the release of the claim ahead has landed.
	inherited atomic.Bool
	passedOn  bool // its last Unlock has handed a brief hold on

	mu        sync.Mutex
	lease     lease // the waiter's own until the grant
	inbox     inbox
	ahead     string // its key in the Locker's successors
	waited    bool   // its waiter has left the queue, or holds
	detaching bool
	doubted   bool // a renewal is due now
	held      bool
	err       error // why the claim ended; never reset
	timer     *time.Timer
	renewals  renewals
	failure   error              // of the latest renewal
	failures  int                // renewals that failed in a row
	locks     int                // Locks on this claim that are not unlocked yet
	keep      time.Duration      // the longest MinHold among the Locks already unlocked
	first     *Lock              // the Lock of the grant
	others    map[*Lock]struct{} // Locks taken with a context that carries this hold
	top       *level             // nil until it is re-entered
}

// A request is what a caller asked for. It takes several claims if one lapses
// while it waits.
type request struct {
	*settings
	locker *Locker
	ctx    context.Context // the caller's, for logs and observers
	name   string
	try    bool
	stop   <-chan struct{} // closed when the Locker ends the wait
	queued time.Duration   // as in Event; only the waiter changes it
}

const idBytes = 16

func newClaim(r *request) *claim {
	var id [idBytes]byte
	_, _ = rand.Read(id[:]) // never fails
	if r.forHandle {
		copy(id[idBytes-len(holds.HandleTag):], holds.HandleTag)
	}
	c := &claim{request: r, id: hex.EncodeToString(id[:])}
	c.notify, c.inbox.wake = c.onNotice, make(chan struct{}, 1)
	return c
}

func (c *claim) forDriver(held bool) driver.Claim {
	dc := driver.Claim{
		Name: c.name, ID: c.id, Mode: c.mode(), Limit: c.limit, Owner: c.owner,
		Try: c.try, Held: held, TTL: c.ttl, Notify: c.notify,
	}
	if minHold := time.Duration(c.promised.Load()); minHold > 0 {
		dc.Keep = timeTo(c.granted.Add(minHold))
	}
	return dc
}

// stillHolds judges the answer to a renewal of a hold.
func (c *claim) stillHolds(st driver.Status) bool {
	return st.Token == c.token && (st.State == driver.Holding || st.State == driver.Waiting && c.inherited.Load())
}

func (r *request) emit(e Event) {
	if len(r.observers) > 0 {
		e.Name, e.Mode, e.Queued = r.name, r.mode().String(), r.queued
		r.report(r.ctx, e)
	}
}
