package pool_test

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/pool"
)

// soon is the "few seconds" in which a group settles.
const soon = 4 * time.Second

// A group records who works on which shard, and fails the test if two do.
type group struct {
	*world
	shards  []string
	members []*member

	mu      sync.Mutex
	workers map[string]*member
	tokens  map[string]int64
	starts  int
}

type member struct {
	*client
	*call
}

func (w *world) group(shards int) *group {
	return &group{world: w, shards: numbered(shards), workers: map[string]*member{}, tokens: map[string]int64{}}
}

// join adds a member whose workers need a while to stop.
func (g *group) join(shards []string, stopping time.Duration) *member {
	m := &member{client: g.client()}
	m.call = g.start(func(ctx context.Context, _ func(context.Context) error) error {
		return pool.Spread(ctx, m.Locker, "g", shards, func(ctx context.Context, shard string) error {
			token := baton.Held(ctx, "g/"+shard).Token()
			g.mu.Lock()
			if g.workers[shard] != nil || token <= g.tokens[shard] {
				g.Errorf("shard %s has two workers, or token %d after %d", shard, token, g.tokens[shard])
			}
			g.workers[shard], g.tokens[shard], g.starts = m, token, g.starts+1
			g.mu.Unlock()
			<-ctx.Done()
			time.Sleep(stopping)
			g.mu.Lock()
			defer g.mu.Unlock()
			delete(g.workers, shard)
			return ctx.Err()
		})
	})
	g.members = append(g.members, m)
	return m
}

func (g *group) remove(i int) *member {
	m := g.members[i]
	g.members = slices.Delete(g.members, i, i+1)
	return m
}

// shares waits for d, and checks that every shard has a worker among the members. It
// returns how many each has, and how many workers have started since the last call.
func (g *group) shares(d time.Duration) (shares []int, moved int) {
	g.Helper()
	time.Sleep(d)
	g.mu.Lock()
	defer g.mu.Unlock()
	shares = make([]int, len(g.members))
	for _, shard := range g.shards {
		i := slices.Index(g.members, g.workers[shard])
		if i < 0 {
			g.Fatalf("shard %s is idle after %v", shard, d)
		}
		shares[i]++
	}
	moved, g.starts = g.starts, 0
	return shares, moved
}

// settle is shares, which must be even.
func (g *group) settle(d time.Duration) (shares []int, moved int) {
	g.Helper()
	if shares, moved = g.shares(d); slices.Max(shares)-slices.Min(shares) > 1 {
		g.Fatalf("the shares are %v after %v", shares, d)
	}
	return shares, moved
}

func TestSpreadMovesOnlyTheShardsThatItMust(t *testing.T) {
	seeded(t, 10, func(w *world, r *rand.Rand) {
		g := w.group(1 + r.IntN(40))
		g.join(g.shards, time.Second)
		shares, _ := g.settle(soon)
		for range 12 {
			i, within := r.IntN(len(g.members)), soon
			want := shares[i]
			switch step := r.IntN(5); {
			case step < 3 || len(g.members) == 1:
				list := append(slices.Clone(g.shards), g.shards[0]) // neither a repeat nor the order matters
				r.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
				g.join(list, upTo(r, time.Second))
				want = len(g.shards) / len(g.members)
			case step == 3:
				w.wantError(g.remove(i).stop(), context.Canceled)
			default:
				g.remove(i).cut.Store(true) // to the others it is dead
				within += lease
			}
			var moved int
			if shares, moved = g.settle(within); moved != want {
				w.Fatalf("%d shards moved, want %d; the shares are %v", moved, want, shares)
			}
		}
	})
}

func TestSpreadSettlesAfterAnyMixOfFaults(t *testing.T) {
	seeded(t, 15, func(w *world, r *rand.Rand) {
		g := w.group(1 + r.IntN(24))
		for range 25 {
			if len(g.members) < 2 {
				g.join(g.shards, upTo(r, time.Second))
			}
			switch i := r.IntN(len(g.members)); r.IntN(7) {
			case 0, 1:
				g.join(g.shards, upTo(r, time.Second))
			case 2:
				g.remove(i).cancel()
			case 3:
				g.members[i].cut.Store(!g.members[i].cut.Load())
			case 4:
				w.store.SetOutage(true)
				time.Sleep(upTo(r, 2*lease))
				w.store.SetOutage(false)
			default: // a shard or a membership is broken
				c := w.client()
				if claims, _ := c.List(w.Context(), ""); len(claims) > 0 {
					claim := claims[r.IntN(len(claims))]
					_, _ = c.BreakToken(w.Context(), claim.Name, claim.Token)
				}
			}
			time.Sleep(upTo(r, 3*time.Second).Truncate(time.Second))
		}
		g.join(g.shards, 0)
		for _, m := range g.members {
			m.cut.Store(false)
		}
		g.settle(lease + soon)
		if _, moved := g.settle(3 * lease); moved > 0 {
			w.Errorf("%d shards moved at rest", moved)
		}
		for _, m := range g.members {
			w.wantError(m.stop(), context.Canceled)
		}
		w.wantClaims(0)
	})
}

func TestAShardStaysUntilItsFunctionHasReturned(t *testing.T) {
	inWorld(t, func(w *world) {
		g := w.group(4)
		g.join(g.shards, time.Minute)
		g.settle(soon)
		g.join(g.shards, 0)
		if shares, _ := g.shares(time.Minute - time.Second); shares[1] > 0 {
			w.Errorf("the shares are %v", shares)
		}
		g.settle(soon)
	})
}

func TestSpreadCarriesOnAfterALongOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		g := w.group(9)
		for range 3 {
			g.join(g.shards, 0)
		}
		g.settle(soon)
		w.store.SetOutage(true)
		time.Sleep(10 * time.Minute)
		w.store.SetOutage(false)
		if _, moved := g.settle(2 * soon); moved < 9 {
			w.Errorf("only %d workers started again", moved)
		}
	})
}

func TestMembersWithDifferentListsLeaveNoShardIdle(t *testing.T) {
	seeded(t, 10, func(w *world, r *rand.Rand) {
		g := w.group(12)
		for range 3 {
			g.join(g.shards[:8], 0)
		}
		time.Sleep(soon)
		for range 3 { // a rolling upgrade that adds shards
			g.join(g.shards, upTo(r, time.Second))
			g.shares(soon)
			w.wantError(g.remove(0).stop(), context.Canceled)
			g.shares(soon)
		}
		g.settle(soon)
	})
}

func TestAGroupAtRestOnlyRenewsAndWatches(t *testing.T) {
	inWorld(t, func(w *world) {
		g := w.group(100)
		for range 4 {
			g.join(g.shards, 0)
		}
		g.settle(soon)
		before := w.requests.Load()
		time.Sleep(lease)
		const renewals, looks = (100 + 4) * 3, 4 * 26
		if n := w.requests.Load() - before; n > renewals+looks {
			w.Errorf("%d requests in one lease", n)
		}
	})
}

func TestAFunctionThatFailsIsLoggedAndRunLessOften(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	inWorld(t, func(w *world) {
		runs := map[string]*atomic.Int64{"fails": {}, "panics": {}, "returns": {}, "stops": {}}
		ctx, cancel := context.WithTimeout(w.Context(), 5*time.Minute)
		defer cancel()
		w.wantError(pool.Spread(ctx, w.client().Locker, "g", []string{"fails", "panics", "returns", "stops"}, func(ctx context.Context, shard string) error {
			switch runs[shard].Add(1); shard {
			case "fails":
				return errors.New("no such table")
			case "panics":
				panic("no such row")
			case "stops":
				<-ctx.Done()
			}
			return ctx.Err()
		}), context.DeadlineExceeded)
		for shard, want := range map[string]struct {
			least, most int64
			logged      bool
		}{"fails": {9, 17, true}, "panics": {9, 17, true}, "returns": {300, 600, false}, "stops": {1, 1, false}} {
			n, lines := runs[shard].Load(), strings.Count(logged.String(), "lock=g/"+shard)
			if n < want.least || n > want.most || want.logged && lines != int(n) || !want.logged && lines > 0 {
				w.Errorf("%s ran %d times, and was logged %d times; want %+v", shard, n, lines, want)
			}
		}
	})
	if text := logged.String(); !strings.Contains(text, "no such table") || !strings.Contains(text, "panic: no such row") {
		t.Errorf("the log lacks a cause:\n%s", text)
	}
}

func TestSpreadEndsWhenItCannotGoOn(t *testing.T) {
	inWorld(t, func(w *world) {
		g := w.group(4)
		closed, refused := g.join(g.shards, time.Second), g.join(g.shards, time.Second)
		g.settle(soon)
		_ = closed.Close()
		refused.refused.Store(true)
		w.wantError(closed.wait(), baton.ErrClosed)
		w.wantError(refused.wait(), baton.ErrRefused)
		if len(g.workers) > 0 {
			w.Errorf("%d functions outlived their Spread", len(g.workers))
		}
	})
}
