package sqlstore

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/internal/storekit/wake"
)

func waitersOf(rows ...row) (all []*wake.Waiter) {
	for _, r := range rows {
		all = append(all, &wake.Waiter{Claim: r.claim(), Token: r.token})
	}
	return all
}

func TestTurns(t *testing.T) {
	began := time.Now()
	for name, c := range map[string]struct {
		rows               []row // the waiters are the second and third of "xxx"
		replicated, joined bool  // joined: they were queued after the read began
		want               []Wake
		first              string
	}{
		"nothing has moved":                   {rows: rowsOf("xxx"), first: "2"},
		"the first waiter is granted":         {rows: rowsOf("xxx")[1:], want: []Wake{{ID: "2", Token: 2}}, first: "3"},
		"a replicated server only hints":      {rows: rowsOf("xxx")[1:], replicated: true, want: []Wake{{ID: "2"}}, first: "3"},
		"a released waiter is not granted":    {rows: changed(rowsOf("xxx"), 1, delay)[1:], want: []Wake{{ID: "2"}}, first: "3"},
		"a lapsed waiter is not granted":      {rows: changed(rowsOf("xxx"), 1, lapse)[1:], want: []Wake{{ID: "2"}}, first: "3"},
		"one waiter removes the lapsed claim": {rows: changed(rowsOf("xxx"), 0, lapse), want: []Wake{{ID: "2"}}, first: "3"},
		"missing waiters ask":                 {rows: rowsOf("x"), want: []Wake{{ID: "2"}, {ID: "3"}}},
		"an older read cannot miss them":      {rows: rowsOf("x"), joined: true, first: "2"},
	} {
		waiters := waitersOf(rowsOf("xxx")[1:]...)
		if c.joined {
			for _, w := range waiters {
				w.Queued = began.Add(time.Millisecond)
			}
		}
		got, first := turns(waiters, &view{extent: whole, rows: c.rows}, &result{began: began, replicated: c.replicated})
		var firstID string
		if first != nil {
			firstID = first.ID
		}
		if !slices.Equal(got, c.want) || firstID != c.first {
			t.Errorf("%s: got %v and %q, want %v and %q", name, got, firstID, c.want, c.first)
		}
	}
}

// A waiter with a greater limit than the front was read for may join during the poll.
func TestAPollOfAFrontWakesAllThatHoldAndGrantsNoOther(t *testing.T) {
	forRandomQueues(t, func(random *rand.Rand, rows []row) error {
		ours := slices.DeleteFunc(slices.Clone(rows), func(row) bool { return random.IntN(3) == 0 })
		v := readFront(t, &view{counted: random.IntN(34), tail: 2 * random.IntN(3)}, rows)
		wakes, _ := turns(waitersOf(ours...), v, newResult())
		holds := holding(rows)
		for _, r := range ours {
			switch i := slices.IndexFunc(wakes, func(k Wake) bool { return k.ID == r.id }); {
			case i < 0 && holds[r.id]:
				return fmt.Errorf("claim %s is not woken", r.id)
			case i >= 0 && !holds[r.id] && (wakes[i].Token != 0 || r.limit <= v.counted):
				return fmt.Errorf("claim %s gets %v too early", r.id, wakes[i])
			}
		}
		return nil
	})
}
