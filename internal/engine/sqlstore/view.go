package sqlstore

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
)

const (
	// shortQueue is how many rows a request reads for each name, on average,
	// before it gives up on reading the queues whole.
	shortQueue = 16
	// frontDepth is the least number of claims of each mode in a front.
	frontDepth = 8
)

// A row is a claim in the table. Times are in milliseconds.
type row struct {
	id, owner      string
	token          int64
	mode           driver.Mode
	limit          int
	released       bool
	since, expires int64
	now            int64 // the database's clock when the row was read
}

func (r row) live() bool { return r.expires >= r.now }

// left is the time after which the claim has lapsed, unless it is renewed.
func (r row) left() time.Duration { return time.Duration(max(0, r.expires-r.now)+1) * time.Millisecond }

func inOrder(a, b row) int { return cmp.Or(cmp.Compare(a.token, b.token), strings.Compare(a.id, b.id)) }

// An extent is how much of a queue is read.
type extent int

const (
	keysOnly extent = iota // the rows of the request's own claims
	whole
	// front is the first claims of each mode. The queue rule gives any claim the
	// same answer there as in the whole queue, if the front has as many counted
	// claims as its limit.
	front
)

// A view is what one request has read of one name's queue.
//
// A lapsed claim blocks others until it is removed. A poll takes no lock, so the
// claim may have a renewal about to commit, and the clock may yet go back.
type view struct {
	chore
	extent  extent
	counted int // the greatest limit that the front must decide
	tail    int // how many of the last claims come with the front

	rows    []row           // in queue order
	removed []row           // by this request
	fronts  [len(modes)]int // how many rows the front has of each mode
}

// roundUp keeps the different statements few, for a database that prepares them.
func roundUp(n int) int { return 1 << bits.Len(uint(n-1)) }

func (v *view) depth(mode driver.Mode) int {
	if mode == driver.Counted {
		return roundUp(max(frontDepth, min(v.counted, 1<<30-1)+1))
	}
	return frontDepth
}

// cut reports whether the queue may have claims of this mode that were not read.
func (v *view) cut(mode driver.Mode) bool {
	return v.extent == front && v.fronts[mode] >= v.depth(mode)
}

func (v *view) complete() bool { return !slices.ContainsFunc(modes[:], v.cut) }

// decides reports whether a claim with this limit holds if it seems to.
func (v *view) decides(limit int) bool {
	return limit <= v.depth(driver.Counted) || !v.cut(driver.Counted)
}

func (v *view) hasLapsed() bool {
	return slices.ContainsFunc(v.rows, func(r row) bool { return !r.live() })
}

func find(rows []row, id string) int {
	return slices.IndexFunc(rows, func(r row) bool { return r.id == id })
}

// A result is what one request has read.
type result struct {
	views  map[string]*view
	values map[string]value // that cargo has asked for
	began  time.Time

	wholeLimit, wholeRows int
	replicated            bool
	grace                 *driver.Grace
}

func newResult() *result { return &result{views: map[string]*view{}, began: time.Now()} }

func (r *result) view(name string) *view {
	v := r.views[name]
	if v == nil {
		v = &view{}
		r.views[name] = v
	}
	return v
}

// reads returns the statement for the queues that are read whole, if there are
// any, and one for each front. extra is how many claims the request may add.
func (r *result) reads(d *Dialect, extra int) (wholes, fronts []string) {
	var names []string
	for name, v := range r.views {
		switch v.extent {
		case whole:
			names = append(names, name)
		case front:
			fronts = append(fronts, d.selectFront(name, v))
		case keysOnly:
		}
	}
	if len(names) > 0 {
		r.wholeLimit = shortQueue*len(names) + roundUp(max(1, extra))
		wholes = []string{d.selectClaims(wholePart, d.in("name", names)) + " LIMIT " + d.number(int64(r.wholeLimit))}
	}
	return wholes, fronts
}

// overflowed reports whether v was to be read whole, and may not have been.
func (r *result) overflowed(v *view) bool { return v.extent == whole && r.wholeRows >= r.wholeLimit }

// reset forgets what a failed attempt has read.
func (r *result) reset() {
	r.wholeRows, r.values = 0, nil
	for _, v := range r.views {
		v.rows, v.removed, v.fronts = nil, nil, [len(modes)]int{}
	}
}

func (r *result) scan(scan func(...any) error) error {
	var c row
	var name, owner []byte
	var mode, limit, released, replicated, from int64
	if err := scan(&name, &c.id, &c.token, &mode, &limit, &released, &owner, &c.since, &c.expires, &c.now, &replicated, &from); err != nil {
		return err
	}
	if part(from) == valuePart {
		if r.values == nil {
			r.values = map[string]value{}
		}
		r.values[string(name)] = value{size: int(c.token), bytes: append([]byte{}, owner...), live: c.live()}
		return nil
	}
	c.mode, c.limit, c.released, c.owner = driver.Mode(mode), int(limit), released != 0, string(owner)
	r.replicated = r.replicated || replicated != 0
	v := r.view(string(name))
	switch part(from) {
	case removedPart:
		v.removed = append(v.removed, c)
		return nil
	case wholePart:
		r.wholeRows++
	case frontPart:
		v.fronts[c.mode]++
	case otherPart, valuePart:
	}
	v.rows = append(v.rows, c)
	return nil
}

// sort puts the rows in queue order, each once.
func (r *result) sort() {
	for _, v := range r.views {
		slices.SortStableFunc(v.rows, inOrder)
		v.rows = slices.CompactFunc(v.rows, func(a, b row) bool { return a.id == b.id })
	}
}

// wasLive reports whether a release found its claim. A short delay can be over
// before the request that set it reads the row.
func (v *view) wasLive(c *call, began time.Time) bool {
	if i := find(v.removed, c.ID); i >= 0 || c.TTL == 0 {
		return i >= 0 && v.removed[i].live()
	}
	i := find(v.rows, c.ID)
	return i >= 0 && v.rows[i].released && v.rows[i].now-v.rows[i].expires <= time.Since(began).Milliseconds()
}

// answer returns where a claim stands after a request that began then. For a
// release it says only whether the claim was gone.
func (v *view) answer(c *call, began time.Time) driver.Status {
	rows := v.rows
	i := find(rows, c.ID)
	switch {
	case c.verb == release && v.wasLive(c, began):
		return driver.Status{State: driver.Holding}
	case i < 0 && c.verb == enqueue && c.Try:
		st := driver.Status{State: driver.Busy}
		if len(rows) > 0 {
			st.Holder = rows[0].owner
		}
		return st
	case c.verb == release || i < 0 || !rows[i].live() || rows[i].released:
		return driver.Status{State: driver.Gone}
	}
	st := driver.Status{State: driver.Holding, Token: rows[i].token, Lease: c.TTL}
	if c.Held {
		return st
	}
	var walk queue.Walk
	soonest := c.TTL + time.Millisecond
	for _, ahead := range rows[:i] {
		walk.Next(ahead.mode, ahead.limit)
		soonest = min(soonest, ahead.left())
	}
	if st.State = walk.Next(rows[i].mode, rows[i].limit); st.State == driver.Waiting {
		st.Holder, st.Recheck = rows[0].owner, soonest
		adjacent := v.complete() || i > len(rows)-v.tail || rows[i-1].token == rows[i].token-1
		if adjacent && rows[i-1].live() {
			st.Ahead = rows[i-1].id
		}
	}
	return st
}

// wakes returns the news for the claims that the request has unblocked. With
// grant set, that is their tokens.
func (v *view) wakes(name string, grant bool) (wakes []Wake) {
	before := slices.Concat(v.rows, v.removed)
	slices.SortFunc(before, inOrder)
	var then, now queue.Walk
	next := 0 // in v.rows
	delayed := v.delayed
	for _, r := range before {
		waited := then.Next(r.mode, r.limit) == driver.Waiting || v.wakeAll
		if next == len(v.rows) || v.rows[next].id != r.id {
			continue
		}
		next++
		switch holds := now.Next(r.mode, r.limit) == driver.Holding; {
		case !r.live() || r.released:
		case holds && waited && grant && v.decides(r.limit):
			wakes = append(wakes, Wake{ID: r.id, Token: r.token})
		case holds && waited:
			wakes = append(wakes, Wake{ID: r.id})
		case !holds && delayed: // the first waiter learns the new time
			wakes, delayed = append(wakes, Wake{ID: r.id}), false
		}
	}
	if v.mayUnblockUnread() {
		wakes = append(wakes, Wake{ID: queueID(name)})
	}
	return wakes
}

// mayUnblockUnread reports whether the change can concern a claim past the front.
func (v *view) mayUnblockUnread() bool {
	if len(v.rows) == 0 || v.rows[0].mode == driver.Exclusive || !v.cut(v.rows[0].mode) {
		return false
	}
	return v.wakeAll || v.delayed || slices.ContainsFunc(v.removed, func(r row) bool { return r.mode != driver.Shared || v.rows[0].mode != driver.Shared })
}
