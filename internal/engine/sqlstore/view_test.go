package sqlstore

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
)

const (
	job   = "job"     // the name of every queue here
	clock = 1_000_000 // the database's, in milliseconds
)

// rowsOf makes a queue from one letter for each claim: x is exclusive, s shared, and
// a digit counted with that limit. The first has the ID "1" and the token 1.
func rowsOf(claims string) (rows []row) {
	for _, letter := range claims {
		switch letter {
		case 'x':
			rows = joined(rows, driver.Exclusive, 0)
		case 's':
			rows = joined(rows, driver.Shared, 0)
		default:
			rows = joined(rows, driver.Counted, int(letter-'0'))
		}
	}
	return rows
}

func joined(rows []row, mode driver.Mode, limit int) []row {
	id := fmt.Sprint(len(rows) + 1)
	return append(rows, row{id: id, owner: "owner " + id, token: int64(len(rows) + 1), mode: mode, limit: limit, expires: clock + 5000, now: clock})
}

func changed(rows []row, i int, change func(*row)) []row {
	change(&rows[i])
	return rows
}

func lapse(r *row) { r.expires = clock - 1 }

func delay(r *row) { r.released = true }

func (r row) claim() driver.Claim {
	return driver.Claim{Name: job, ID: r.id, Mode: r.mode, Limit: r.limit, TTL: time.Minute}
}

// feed gives rows to a result as a database does.
func feed(t *testing.T, r *result, from part, rows ...row) {
	t.Helper()
	for _, c := range rows {
		var released int64
		if c.released {
			released = 1
		}
		columns := []any{
			[]byte(job), c.id, c.token, int64(c.mode), int64(c.limit), released, []byte(c.owner), c.since, c.expires, c.now, int64(0), int64(from),
		}
		if err := r.scan(func(dest ...any) error {
			for i, column := range columns {
				reflect.ValueOf(dest[i]).Elem().Set(reflect.ValueOf(column))
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
}

// readFront fills v with what selectFront reads of a queue, and the rows in own.
func readFront(t *testing.T, v *view, rows []row, own ...row) *view {
	t.Helper()
	r := newResult()
	v.extent, r.views[job] = front, v
	for _, mode := range modes {
		same := slices.DeleteFunc(slices.Clone(rows), func(c row) bool { return c.mode != mode })
		feed(t, r, frontPart, same[:min(len(same), v.depth(mode))]...)
		feed(t, r, otherPart, same[max(0, len(same)-v.tail):]...)
	}
	feed(t, r, otherPart, own...)
	r.sort()
	return v
}

// holding applies the queue rule to a whole queue.
func holding(rows []row) map[string]bool {
	holds := map[string]bool{}
	var walk queue.Walk
	for _, r := range rows {
		holds[r.id] = walk.Next(r.mode, r.limit) == driver.Holding
	}
	return holds
}

// forRandomQueues makes queues whose runs of one mode, and whose limits, fall on
// both sides of a front's depth.
func forRandomQueues(t *testing.T, check func(random *rand.Rand, rows []row) error) {
	t.Helper()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var rows []row
		for range 1 + random.IntN(4) {
			mode := modes[random.IntN(len(modes))]
			for range 1 + random.IntN(1+random.IntN(5*frontDepth)) {
				limit := 0
				if mode == driver.Counted {
					limit = []int{1, 2, 7, 8, 9, 16, 17, 33}[random.IntN(8)]
				}
				rows = joined(rows, mode, limit)
			}
		}
		if err := check(random, rows); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestAnswer(t *testing.T) {
	const ttl = time.Minute
	ask := func(v verb, id string) call { return call{verb: v, Claim: driver.Claim{ID: id, TTL: ttl}} }
	try, held := ask(enqueue, "new"), ask(renew, "2")
	try.Try, held.Held = true, true
	remove := call{verb: release, Claim: driver.Claim{ID: "1"}}
	gone, found := driver.Status{State: driver.Gone}, driver.Status{State: driver.Holding}
	holds := func(token int64) driver.Status { return driver.Status{State: driver.Holding, Token: token, Lease: ttl} }
	waits := func(token int64, ahead string, recheck time.Duration) driver.Status {
		return driver.Status{State: driver.Waiting, Token: token, Lease: ttl, Holder: "owner 1", Ahead: ahead, Recheck: recheck}
	}
	ends := func(at int64) func(*row) { return func(r *row) { r.expires = at } }

	for name, c := range map[string]struct {
		rows, removed []row
		call          call
		want          driver.Status
	}{
		"the first claim holds":                   {rowsOf("xx"), nil, ask(enqueue, "1"), holds(1)},
		"a claim lives in its last millisecond":   {changed(rowsOf("x"), 0, ends(clock)), nil, ask(renew, "1"), holds(1)},
		"a waiter asks at the soonest lapse":      {changed(rowsOf("xxx"), 1, ends(clock+9)), nil, ask(renew, "3"), waits(3, "2", 10*time.Millisecond)},
		"a waiter asks within its own lease":      {changed(rowsOf("xx"), 0, ends(2*clock)), nil, ask(renew, "2"), waits(2, "1", ttl+time.Millisecond)},
		"a lapsed claim blocks until removed":     {changed(rowsOf("xx"), 0, lapse), nil, ask(renew, "2"), waits(2, "", time.Millisecond)},
		"a holder is not judged by the queue":     {rowsOf("xx"), nil, held, holds(2)},
		"a try that added no row is busy":         {rowsOf("xx"), nil, try, driver.Status{State: driver.Busy, Holder: "owner 1"}},
		"a missing claim is gone":                 {rowsOf("x"), nil, ask(renew, "2"), gone},
		"a lapsed claim is gone":                  {changed(rowsOf("x"), 0, lapse), nil, ask(renew, "1"), gone},
		"a released claim is gone":                {changed(rowsOf("x"), 0, delay), nil, ask(renew, "1"), gone},
		"a release finds a live claim":            {nil, rowsOf("x"), remove, found},
		"a release of a lapsed claim is a loss":   {nil, changed(rowsOf("x"), 0, lapse), remove, gone},
		"a release of a missing claim is a loss":  {nil, nil, remove, gone},
		"a delay finds its claim":                 {changed(rowsOf("x"), 0, delay), nil, ask(release, "1"), found},
		"a delay that marked no row is a loss":    {changed(rowsOf("x"), 0, lapse), nil, ask(release, "1"), gone},
		"a delay may end within its request":      {changed(changed(rowsOf("x"), 0, delay), 0, lapse), nil, ask(release, "1"), found},
		"a delay that ended before it, is a loss": {changed(changed(rowsOf("x"), 0, delay), 0, ends(0)), nil, ask(release, "1"), gone},
	} {
		v := view{extent: whole, rows: c.rows, removed: c.removed}
		if got := v.answer(&c.call, time.Now().Add(-time.Second)); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestWakes(t *testing.T) {
	for name, c := range map[string]struct {
		rows    []row
		removed int // from the head
		chore   chore
		grant   bool
		want    []Wake
	}{
		"a release grants the next claim":      {rowsOf("xxx"), 1, chore{}, true, []Wake{{ID: "2", Token: 2}}},
		"without a grant it is a hint":         {rowsOf("xxx"), 1, chore{}, false, []Wake{{ID: "2"}}},
		"readers are woken up to a writer":     {rowsOf("xssxs"), 1, chore{}, true, []Wake{{ID: "2", Token: 2}, {ID: "3", Token: 3}}},
		"those that held are not woken":        {rowsOf("2222"), 1, chore{}, true, []Wake{{ID: "3", Token: 3}}},
		"a request that frees nothing":         {rowsOf("ssx"), 1, chore{}, true, nil},
		"a lapsed claim is not granted":        {changed(rowsOf("xxx"), 1, lapse), 1, chore{}, true, nil},
		"a released claim is not granted":      {changed(rowsOf("xxx"), 1, delay), 1, chore{}, true, nil},
		"a delay is told to the first waiter":  {changed(rowsOf("xxx"), 0, delay), 0, chore{delayed: true}, true, []Wake{{ID: "2"}}},
		"unknown removals wake all that holds": {rowsOf("ssx"), 0, chore{wakeAll: true}, true, []Wake{{ID: "1", Token: 1}, {ID: "2", Token: 2}}},
	} {
		v := view{chore: c.chore, extent: whole, rows: c.rows[c.removed:], removed: c.rows[:c.removed]}
		if got := v.wakes(job, c.grant); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAFrontAnswersAsTheWholeQueueDoes(t *testing.T) {
	forRandomQueues(t, func(random *rand.Rand, rows []row) error {
		holds, tail := holding(rows), 2*random.IntN(3)
		for i, r := range rows {
			st := readFront(t, &view{counted: r.limit, tail: tail}, rows, r).answer(&call{verb: renew, Claim: r.claim()}, time.Now())
			switch {
			case (st.State == driver.Holding) != holds[r.id] || st.Token != r.token:
				return fmt.Errorf("claim %s is told %+v", r.id, st)
			case st.Ahead != "" && st.Ahead != rows[i-1].id:
				return fmt.Errorf("claim %s is told that it follows %s", r.id, st.Ahead)
			case st.Ahead == "" && !holds[r.id] && tail > 0 && i == len(rows)-1:
				return fmt.Errorf("the last claim, %s, is not told whom it follows", r.id)
			}
		}
		return nil
	})
}

func TestAFrontWakesAllThatAreUnblockedAndGrantsNoOther(t *testing.T) {
	forRandomQueues(t, func(random *rand.Rand, rows []row) error {
		held, v := holding(rows), &view{tail: 2 * random.IntN(3)}
		for range min(len(rows), 1+random.IntN(3)) {
			i := random.IntN(1 + random.IntN(1+random.IntN(len(rows))))
			v.removed = append(v.removed, rows[i])
			rows = slices.Delete(rows, i, i+1)
		}
		holds, woken := holding(rows), map[string]bool{}
		for _, k := range readFront(t, v, rows).wakes(job, true) {
			if woken[k.ID] = true; k.Token != 0 && !holds[k.ID] {
				return fmt.Errorf("claim %s is granted too early", k.ID)
			}
		}
		for _, r := range rows {
			if holds[r.id] && !held[r.id] && !woken[r.id] && !woken[queueID(job)] {
				return fmt.Errorf("claim %s is not woken", r.id)
			}
		}
		return nil
	})
}
