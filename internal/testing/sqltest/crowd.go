package sqltest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
	"github.com/baton/baton/internal/testing/testserver"
)

// crowd adds claims through a client that then leaves.
func crowd(t *testing.T, s *testserver.Store, name string, mode driver.Mode, n int) {
	d := ByURL(s.URL())(t)
	defer func() { _ = d.Close() }()
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			c := NewClaim(name, time.Hour)
			c.Mode = mode
			if _, err := d.Enqueue(t.Context(), c.Claim); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

// ReadsLittleOfACrowd makes the queues ten times as long. read returns how much
// the database itself has read for d so far, in rows or pages.
func ReadsLittleOfACrowd(t *testing.T, s *testserver.Store, d driver.Driver, read func() int) {
	holder := Enqueue(t, d, "sale", time.Hour, driver.Holding)
	holder.Held = true
	measure := func() map[string]int {
		costs := map[string]int{}
		// A poll or a sweep may fall into one try, so the least counts.
		step := func(what string, request func()) {
			before := read()
			request()
			if cost, known := read()-before, costs[what]; known == 0 || cost < known {
				costs[what] = max(1, cost)
			}
		}
		ask := func(what string, c *Claim, call func(*Claim) (driver.Status, error), want driver.State) {
			step(what, func() {
				if st, err := call(c); err != nil || st.State != want {
					t.Fatalf("%s: %v, %v; want %v", what, st.State, err, want)
				}
			})
		}
		enqueue := func(c *Claim) (driver.Status, error) { return d.Enqueue(t.Context(), c.Claim) }
		renew := func(c *Claim) (driver.Status, error) { return d.Renew(t.Context(), c.Claim) }
		for range 4 {
			waiter, reader, writer := NewClaim("sale", time.Hour), NewClaim("catalog", time.Hour), NewClaim("catalog", time.Hour)
			reader.Mode, reader.Try, writer.Try = driver.Shared, true, true
			ask("a holder's renewal", holder, renew, driver.Holding)
			ask("a reader's join", reader, enqueue, driver.Holding)
			reader.Held = true
			ask("a reader's renewal", reader, renew, driver.Holding)
			ask("a writer's try", writer, enqueue, driver.Busy)
			step("a reader's release", func() { reader.Release(t, d) })
			step("a look at the holders", func() { holders(t, d, "sale") })
			ask("a join", waiter, enqueue, driver.Waiting)
			ask("a waiter's renewal", waiter, renew, driver.Waiting)
			step("a release", func() { waiter.Release(t, d) })
		}
		waiter := Enqueue(t, d, "sale", time.Hour, driver.Waiting)
		defer waiter.Release(t, d)
		for range 2 {
			step("a poll", func() {
				before := read()
				for timeout := time.Now().Add(time.Minute); read() == before && time.Now().Before(timeout); {
					time.Sleep(time.Millisecond)
				}
			})
		}
		return costs
	}
	grow := func(n int) {
		crowd(t, s, "sale", driver.Exclusive, n)
		crowd(t, s, "catalog", driver.Shared, n)
	}
	grow(200)
	short := measure()
	grow(1800)
	long := measure()
	t.Logf("with 200: %v\nwith 2000: %v", short, long)
	for what, cost := range long {
		// A poll counts a few hundred claims at most, in a request that a try may miss.
		if cost > 2*short[what]+10 && (what != "a poll" || cost >= 1000) {
			t.Errorf("%s read %d in a queue of 200, and %d in one of 2000", what, short[what], cost)
		}
	}
}

func holders(t *testing.T, d driver.Driver, name string) (ids []string) {
	t.Helper()
	entries, err := d.List(t.Context(), driver.Query{Prefix: name, Exact: true, Holders: true})
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		if e.State == driver.Holding {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

// A longQueue is the model of one name's queue.
type longQueue struct {
	*testing.T
	claims []*Claim
	by     map[*Claim]driver.Driver
	woken  map[*Claim]bool
}

func (q *longQueue) states(more ...*Claim) (states []driver.State) {
	var walk queue.Walk
	for _, c := range slices.Concat(q.claims, more) {
		states = append(states, walk.Next(c.Mode, c.Limit))
	}
	return states
}

func (q *longQueue) join(c *Claim, d driver.Driver) {
	want := q.states(c)[len(q.claims)]
	if c.Try && want == driver.Waiting {
		want = driver.Busy
	}
	st, err := d.Enqueue(q.Context(), c.Claim)
	if err != nil || st.State != want {
		q.Fatalf("a %v claim behind %d: %v, %v; want %v", c.Mode, len(q.claims), st.State, err, want)
	}
	if want == driver.Waiting && (st.Ahead != q.claims[len(q.claims)-1].ID || st.Holder != q.claims[0].Owner) {
		q.Fatalf("a claim behind %d got the wrong neighbour or holder: %+v", len(q.claims), st)
	}
	if want != driver.Busy {
		c.Token, q.claims, q.by[c], q.woken[c] = st.Token, append(q.claims, c), d, want == driver.Holding
	}
}

// check awaits the claims that have come to hold, and finds no grant for any other.
func (q *longQueue) check(d driver.Driver, name string) {
	var want []string
	for i, state := range q.states() {
		c := q.claims[i]
		if state == driver.Holding {
			if want = append(want, c.ID); !q.woken[c] {
				c.AwaitTurn(q.T, q.by[c])
				q.woken[c] = true
			}
			continue
		}
		for len(c.notices) > 0 {
			if n := <-c.notices; n.Token != 0 {
				q.Fatalf("claim %d of %d was granted too early", i, len(q.claims))
			}
			q.renew(i) // as the core does after a hint
		}
	}
	if got := holders(q.T, d, name); !slices.Equal(got, want) {
		q.Fatalf("%d of %d claims are listed as holders, want %d", len(got), len(q.claims), len(want))
	}
}

func (q *longQueue) renew(i int) {
	c := q.claims[i]
	st, err := q.by[c].Renew(q.Context(), c.Claim)
	if want := q.states()[i]; err != nil || st.State != want || st.Ahead != "" && st.Ahead != q.claims[i-1].ID {
		q.Fatalf("claim %d of %d: %+v, %v; want %v", i, len(q.claims), st, err, want)
	}
}

// LongQueueFollowsTheRule grows and drains a queue that is too long to be read
// whole, with runs of each mode that are longer than its front.
func LongQueueFollowsTheRule(t *testing.T, s *testserver.Store) {
	clients := []driver.Driver{ByURL(s.URL())(t), ByURL(s.URL())(t)}
	random := rand.New(rand.NewPCG(1, 2))
	q := longQueue{T: t, by: map[*Claim]driver.Driver{}, woken: map[*Claim]bool{}}
	const name = "long"
	leave := func(i int) {
		q.claims[i].Release(t, q.by[q.claims[i]])
		q.claims = slices.Delete(q.claims, i, i+1)
		q.check(clients[random.IntN(2)], name)
	}
	for run, mode := range []driver.Mode{driver.Shared, driver.Exclusive, driver.Counted, driver.Shared, driver.Counted, driver.Exclusive} {
		for range 24 {
			c := NewClaim(name, time.Hour)
			c.Mode, c.Owner, c.Try = mode, c.ID, random.IntN(6) == 0
			if mode == driver.Counted {
				c.Limit = []int{1, 3, 8, 9, 17}[random.IntN(5)]
			}
			q.join(c, clients[random.IntN(2)])
			q.renew(random.IntN(len(q.claims)))
		}
		for run%2 == 1 && len(q.claims) > 20 {
			leave(random.IntN(1 + random.IntN(len(q.claims))))
		}
	}
	for len(q.claims) > 0 {
		leave(0)
	}
}

// lapsedCrowdIsPassedOver has more dead claims ahead of a waiter than a front shows.
func lapsedCrowdIsPassedOver(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	crowd(t, s, "sale", driver.Exclusive, 100)
	waiter := Enqueue(t, d, "sale", time.Hour, driver.Waiting)
	Exec(t, testserver.DB(t, s), fmt.Sprint("UPDATE baton_claims SET expires = 1 WHERE id <> '1' AND token < ", waiter.Token))
	waiter.AwaitTurn(t, d)
	if n := s.Size(t); n != 1 {
		t.Errorf("%d claims are left; those that were passed must not come back", n)
	}
}
