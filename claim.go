package baton

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"sync"
	"time"

	"github.com/baton/baton/driver"
)

// A claim is one place in a queue. A waiter's goroutine drives it until the
// grant, and its timer from then on.
type claim struct {
	*request
	id     string
	notify func(driver.Notice)

	token   int64     // fixed by the first confirmed reply
	absent  bool      // the store is sure not to have it
	granted time.Time // fixed before held is set

	mu       sync.Mutex
	lease    lease              // the waiter's own until the grant
	notices  chan driver.Notice // read while it waits
	held     bool
	err      error // why the claim ended; never reset
	timer    *time.Timer
	failure  error              // of the latest renewal
	failures int                // renewals that failed in a row
	locks    int                // Locks on this claim that are not unlocked yet
	keep     time.Duration      // the longest MinHold of those that are
	first    *Lock              // the Lock of the grant
	others   map[*Lock]struct{} // Locks taken with a context that carries this hold
}

// A request is what a caller asked for. It takes several claims if one lapses
// while it waits.
type request struct {
	*settings
	locker *Locker
	ctx    context.Context // the caller's, for logs and observers
	name   string
	try    bool
}

func newClaim(r *request) *claim {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	c := &claim{request: r, id: hex.EncodeToString(id[:])}
	c.notify = c.onNotice
	return c
}

func (c *claim) onNotice(n driver.Notice) {
	if n.State == driver.Gone {
		_ = c.end(errGone)
	}
	select {
	case c.inbox() <- n:
	default: // the one that is there makes the waiter ask, which tells it more
	}
}

// inbox is made on demand, since most claims hold at once.
func (c *claim) inbox() chan driver.Notice {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.notices == nil {
		c.notices = make(chan driver.Notice, 1)
	}
	return c.notices
}

// ask makes one Enqueue or Renew request. The caller's context does not cut it
// short: that would leave the outcome unknown, and cost a connection.
func (c *claim) ask(call func(driver.Driver, context.Context, driver.Claim) (driver.Status, error)) (driver.Status, error) {
	return call(c.locker.driver, c.locker.deadlines.forCall(c.ttl), driver.Claim{
		Name: c.name, ID: c.id, Mode: c.mode(), Limit: c.limit, Owner: c.owner,
		Try: c.try, TTL: c.ttl, Notify: c.notify,
	})
}

func (r *request) emit(e Event) {
	if len(r.observers) > 0 {
		e.Name, e.Mode = r.name, r.mode().String()
		r.report(r.ctx, e)
	}
}

func (r *request) warn(what string, err error) {
	r.log.WarnContext(r.ctx, "baton: "+what, "lock", r.name, "error", err)
}
