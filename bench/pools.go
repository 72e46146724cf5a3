//go:build linux

package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/pool"
)

const poolMembers = 10

var poolHeader = []string{"Store", "Shards", "Time to settle", "Shards moved", "Requests/s at rest", "Renewals/s at rest"}

// A joining is what it cost that the last member joined a group, and what the group costs afterwards.
type joining struct{ settle, moved, requests, renewals float64 }

// pools measures a group with few shards, and one with ten times as many.
func (s *suite) pools(t testing.TB, st store) {
	at, where := endpointOf(st.start(t)), st.name+", pools"
	few := max(s.size(100), poolMembers)
	var costs []joining
	var rows [][]string
	for _, shards := range []int{few, 10 * few} {
		c := s.joinGroup(t, at, shards)
		costs = append(costs, c)
		rows = append(rows, []string{st.name, strconv.Itoa(shards), duration(c.settle), whole(c.moved), whole(c.requests), whole(c.renewals)})
		s.verdicts = append(s.verdicts, verdict{where, fmt.Sprintf("shards moved of %d", shards), c.moved, float64(shards / poolMembers), whole, false})
	}
	writeTable(s.out, fmt.Sprintf("%s: a member joins %d others", where, poolMembers-1), poolHeader, rows)
	s.poolRows = append(s.poolRows, rows...)
	s.verdicts = append(s.verdicts,
		verdict{where, "time to settle, for ten times the shards", costs[1].settle / costs[0].settle, 10, times, false},
		verdict{where, "requests at rest, for ten times the shards", costs[1].requests / costs[0].requests, 10, times, false})
}

// joinGroup lets the last member join, and leave again, once for each repeat.
func (s *suite) joinGroup(t testing.TB, at endpoint, shards int) (cost joining) {
	g := &group{name: rand.Text()[:8], workers: map[string]int{}}
	for i := range shards {
		g.shards = append(g.shards, strconv.Itoa(i))
	}
	var lockers [poolMembers]*baton.Locker
	for member := range lockers {
		lockers[member] = g.open(t, at)
		defer func() { must(t, lockers[member].Close()) }()
	}
	for member := range poolMembers - 1 {
		defer g.join(t, member, lockers[member])()
	}
	leave := func() {}
	defer func() { leave() }()
	var settles []float64
	for range s.repeats {
		leave()
		_, before := g.settle(t, poolMembers-1)
		began := time.Now()
		leave = g.join(t, poolMembers-1, lockers[poolMembers-1])
		settled, after := g.settle(t, poolMembers)
		settles, cost.moved = append(settles, float64(settled.Sub(began))), max(cost.moved, float64(after-before))
	}
	cost.settle = quantile(settles, 0.5)

	before, renewed, began := readMeters(at), g.renewals.Load(), time.Now()
	time.Sleep(s.hold / 6)
	rested := time.Since(began).Seconds()
	cost.renewals = float64(g.renewals.Load()-renewed) / rested
	cost.requests = float64(readMeters(at).since(before).requests) / rested
	return cost
}

// A group records which member works on which shard.
type group struct {
	name     string
	shards   []string
	renewals atomic.Int64

	mu      sync.Mutex
	workers map[string]int // the member, by shard
	starts  int
	changed time.Time
}

func (g *group) open(t testing.TB, at endpoint) *baton.Locker {
	return locktest.Open(t, at.url, baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind == baton.EventRenewed {
			g.renewals.Add(1)
		}
	}))
}

func (g *group) join(t testing.TB, member int, locker *baton.Locker) (leave func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := pool.Spread(ctx, locker, g.name, g.shards, func(ctx context.Context, shard string) error {
			g.mu.Lock()
			if _, taken := g.workers[shard]; taken {
				t.Errorf("shard %s has two workers", shard)
			}
			g.workers[shard], g.starts, g.changed = member, g.starts+1, time.Now()
			g.mu.Unlock()
			<-ctx.Done()
			g.mu.Lock()
			defer g.mu.Unlock()
			delete(g.workers, shard)
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// settle waits until so many members have even shares of all shards. It returns
// when the latest worker started, and how many have.
func (g *group) settle(t testing.TB, members int) (at time.Time, starts int) {
	if !within(time.Minute, func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		shares := make([]int, poolMembers)
		for _, member := range g.workers {
			shares[member]++
		}
		at, starts, shares = g.changed, g.starts, shares[:members]
		return len(g.workers) == len(g.shards) && slices.Max(shares)-slices.Min(shares) <= 1 && slices.Min(shares) > 0
	}) {
		t.Fatalf("%d members have not shared out %d shards after a minute", members, len(g.shards))
	}
	return at, starts
}
