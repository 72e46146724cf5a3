package sqlstore

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/baton/baton/internal/storekit"
)

const (
	// linger is how long a connection that is not kept waits for another request.
	linger = 25 * time.Millisecond
	// A client that has closed its last connection this often within usageAge is busy,
	// and keeps one for busyFor. A waiter's polls alone are fewer.
	busyCloses = 25
	busyFor    = time.Minute

	// near is how many turns a waiter may have before its own. It is less than frontDepth.
	near = 4
	// A waiter that has to connect for each poll lets restPerTurn pass for each turn before its own.
	restPerTurn  = 100 * time.Millisecond
	shortestRest = 250 * time.Millisecond
)

// A keeper decides, after a client's requests, whether it keeps its connections.
type keeper struct {
	*access
	store *Store

	heldUntil time.Time // until then the client counts as a holder; a hold is renewed well before
	forHolds  bool      // it keeps one for as long as it holds, however full the server gets
	tooMany   *usage    // under which the latest count found too many holders, if it did
	busyUntil time.Time

	seen    *usage // the next two start over with each usage
	trimmed bool   // all idle connections but one have been closed
	closes  int    // of the last connection
}

func (k *keeper) run(ctx context.Context) {
	for storekit.Sleep(ctx, math.MaxInt64, k.used) && storekit.Pause(ctx, linger) {
		if k.store.closeOwn != nil {
			k.review(ctx)
		} else if k.listener.Load() != nil { // a borrowed pool is its owner's business, but that connection is not
			k.store.readUsage(ctx, k.access)
		}
	}
}

func (k *keeper) review(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	w, idle := &k.store.waiters, len(k.used) == 0 && k.running.Load() == 0
	u := k.store.readUsage(ctx, k.access)
	if u != k.seen {
		k.seen, k.trimmed, k.closes = u, false, 0
	}
	if !idle { // another review follows
		return
	}
	primary := Primary(k.store) == k.db
	holder := k.keepsForHolds(ctx, u, primary && w.held.Swap(false))
	if u.crowding() <= fair {
		return
	}
	turns, still, waits := w.nearest()
	if holder || time.Now().Before(k.busyUntil) || primary && waits && turns <= near && u.crowding() == crowded {
		if !k.trimmed {
			k.trimmed = true
			k.db.(Limited).CloseIdle(ctx, 1)
		}
		return
	}
	select {
	case <-k.used: // the keeper's own requests call for no further review
	default:
	}
	if primary {
		rest := max(shortestRest, time.Duration(turns)*restPerTurn, min(still/4, quietPoll))
		w.resting.Store(new(time.Now().Add(min(rest, usageAge))))
	}
	k.db.(Limited).CloseIdle(ctx, 0)
	if k.closes++; k.closes >= busyCloses {
		k.busyUntil = time.Now().Add(busyFor)
	}
}

// keepsForHolds is true for a holder, unless a count has shown that the holders would take
// more than half of the connections. Those that come late then connect for each renewal.
// held says that the server has just confirmed a hold, so there is a connection to count on.
func (k *keeper) keepsForHolds(ctx context.Context, u *usage, held bool) bool {
	if held {
		k.heldUntil = time.Now().Add(storekit.DefaultGrace)
	}
	switch {
	case !time.Now().Before(k.heldUntil):
		k.forHolds, k.tooMany = false, nil
		return false
	case k.forHolds || u.crowding() <= fair:
		k.forHolds = true
	case held && k.tooMany != u && u.scarcest > 0:
		var holders int64
		d := k.store.dialect
		statement := fmt.Sprintf("SELECT count(DISTINCT CASE WHEN mode = 0 THEN name END) + count(CASE WHEN mode <> 0 THEN 1 END) "+
			"FROM (SELECT name, mode FROM %s WHERE name <> %s LIMIT %d) AS claims", d.claims(), d.bytes(markName), 4*u.scarcest)
		if k.store.query(ctx, statement, Into(&holders)) != nil {
			break // the next renewal counts again
		}
		if k.forHolds = holders <= max(1, u.scarcest/2); !k.forHolds {
			k.tooMany = u
		}
	}
	return k.forHolds || k.tooMany == nil
}

// nearest returns the fewest turns that any waiter has before its own, and the least
// time for which any of their queues has stood still.
func (w *waiters) nearest() (turns int, still time.Duration, waits bool) {
	turns, still = farthest, math.MaxInt64
	for _, l := range w.All {
		turns, still, waits = min(turns, l.State.ahead), min(still, l.State.seen.Sub(l.State.moved)), true
	}
	return turns, still, waits
}

// rested returns when a poll that is due may be made. A renewal ends the rest, so
// that its connection serves a poll too.
func (w *waiters) rested(due time.Time) time.Time {
	if until := w.resting.Load(); until != nil && until.After(due) {
		return *until
	}
	return due
}
