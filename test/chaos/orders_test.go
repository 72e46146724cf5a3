package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/test/chaos/worker"
	"github.com/baton/baton/test/released"
)

// These set-ups keep results, and have faults that lose nothing that they confirmed.
var (
	ordersInEveryRun = []string{"redis", "redis-plain", "mysql", "postgres", "sqlite"}
	ordersInFullRuns = []string{"redis-sentinel", "redis-cluster", "redis-endpoint-replicas", "mysql-semisync", "postgres-sync", "kubernetes", "s3"}
)

func takesOrders(name string) bool {
	return slices.Contains(ordersInEveryRun, name) || slices.Contains(ordersInFullRuns, name)
}

// suitsOrders leaves out the faults that lose confirmed data, and in a short run
// those that take long.
func suitsOrders(f serverFault) bool {
	if !full() {
		return f.name == restartServer.name || f.name == pauseServer.name
	}
	return f.claims == kept && f.name != promoteLaggingReplica.name && f.name != deposeUnderSentinel.name
}

func TestOrders(t *testing.T) {
	if *storeFlag != "all" && !slices.ContainsFunc(namedStores(), takesOrders) {
		return // make chaos was asked for other stores
	}
	var building sync.WaitGroup
	defer building.Wait()
	building.Go(func() { _, _ = todaysCommand() }) // each run reports an error
	var mu sync.Mutex
	var rows []string
	suits := func(s setup) bool { return slices.Contains(ordersInEveryRun, s.name) || full() && takesOrders(s.name) }
	eachDeployment(t, len(ordersInEveryRun), suits, func(t *testing.T, d deployment) {
		if !takesOrders(d.name) {
			return
		}
		command, err := todaysCommand()
		check(t, err)
		s := openShop(t, d, command, false)
		defer func() { // also when a server does not come back
			found := s.violations()
			row := fmt.Sprintf("| `%s` | %d | %s | %d |\n", d.name, len(s.snapshot().Faults), s.book.summary(), len(found))
			t.Logf("seed %d:\n%s%s", *seedFlag, ordersHeading, row)
			mu.Lock()
			rows = append(rows, row)
			mu.Unlock()
			s.fail(found)
		}()
		s.trade(func() {
			end := now() + duration(6*time.Second)
			s.injectUntil(func() bool {
				return now() > end && (!full() || len(s.Nodes) == 0 || s.enough(s.faultsOver()))
			})
			if s.stuck.Load() {
				t.Fatal("the run was given up, since the store did not serve again")
			}
			if !within(hangLimit, func() bool { return len(s.book.untried()) == 0 }) {
				t.Errorf("no key shows that its process was stopped at these steps: %q", s.book.untried())
			}
		})
	})
	if full() {
		fmt.Print("\n", ordersHeading, strings.Join(slices.Sorted(slices.Values(rows)), ""), "\n")
	}
}

const ordersHeading = "| `STORE=` | Faults | Kills | Keys | Deliveries | Not processed | Interrupted keys | Violations |\n|---|---|---|---|---|---|---|---|\n"

// Neither once with a store that cannot forget, nor the released proxy, marks a key.
func TestCheckerCatchesOrdersWithNoMark(t *testing.T) {
	t.Parallel()
	_, err := releasedWorker() // which has extracted the commit when it returns
	check(t, err)
	command, err := released.Command(buildDir, released.Commit)
	check(t, err)
	d := deploy(redisserver.Start(t, redisserver.Durable...))
	d.name = "no mark"
	s := openShop(t, d, command, true)
	s.trade(func() {
		for _, f := range faces {
			if !within(hangLimit, func() bool {
				return slices.ContainsFunc(s.violations(), func(v violation) bool {
					return v.Rule == oneEffect && strings.HasPrefix(v.Detail, string(f))
				})
			}) {
				t.Errorf("%s: no key was seen to have two effects", f)
			}
		}
	})
}

func within(limit time.Duration, done func() bool) bool {
	for end := now() + limit; !done(); time.Sleep(200 * time.Millisecond) {
		if now() > end {
			return false
		}
	}
	return true
}

// A shop is a run with clerks, which take orders over the links of its hosts. The hosts'
// own workers only show when the store serves again.
type shop struct {
	*run
	book    *book
	clerks  map[face][]*clerk
	errands sync.Map // has each *errand by the ID of its delivery
}

func openShop(t *testing.T, d deployment, command string, noMark bool) *shop {
	d.leases, d.released = []time.Duration{lease, lease}, false
	d.hostFaults = slices.DeleteFunc(d.hostFaults, func(f hostFault) bool { return f.class != linkClass })
	d.serverFaults = slices.DeleteFunc(d.serverFaults, func(f serverFault) bool {
		return !suitsOrders(f) || !strings.Contains(f.name, *onlyFlag)
	})
	s := &shop{run: startRun(t, d, worker.Job{Names: 2, Rest: 10 * time.Second}), book: newBook(), clerks: map[face][]*clerk{}}
	upstream := httptest.NewServer(s)
	t.Cleanup(upstream.Close)
	for _, f := range faces {
		for i, h := range s.hosts {
			// Duplicates wait on one host, and are refused on the other.
			job := clerkJob{Upstream: upstream.URL, Wait: time.Duration(i) * lease / 2, NoMark: noMark}
			s.clerks[f] = append(s.clerks[f], hire(h, f, command, job))
		}
	}
	return s
}

func (s *shop) violations() []violation {
	return append(s.book.violations(), history{Surprises: s.snapshot().Surprises}.violations(promises{})...)
}

// trade has clients place orders while meanwhile runs. Then each key must get a final
// answer once more, which shows a mark or a result that a fault has lost.
func (s *shop) trade(meanwhile func()) {
	settling, giveUp := context.WithCancel(s.t.Context())
	open, shut := context.WithCancel(settling)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer giveUp()
	defer shut()
	for i, f := range faces {
		seeded := func(lane int) *rand.Rand { return rand.New(rand.NewPCG(s.job.Seed, uint64(100+2*i+lane))) }
		clients.Go(func() { s.crashOrders(open, settling, f, seeded(0)) })
		clients.Go(func() { s.plainOrders(open, settling, f, seeded(1)) })
	}
	meanwhile()
	shut()
	defer time.AfterFunc(hangLimit, giveUp).Stop()
	clients.Wait()

	var again errgroup.Group
	again.SetLimit(16)
	orders := s.book.snapshot()
	for _, key := range slices.Sorted(maps.Keys(orders)) {
		again.Go(func() error {
			ctx, cancel := context.WithTimeout(s.t.Context(), hangLimit)
			defer cancel()
			if !s.stuck.Load() && !s.settle(ctx, orders[key].face, key, s.job.Seed+uint64(len(key))) {
				s.stuck.Store(true)
				s.mishap(fmt.Sprintf("%s still has no final answer %v after the last fault", key, hangLimit))
			}
			return nil
		})
	}
	_ = again.Wait()
}

// crashOrders deals the steps like a deck of cards, and places an order for each.
func (s *shop) crashOrders(open, settling context.Context, f face, rng *rand.Rand) {
	var pending sync.WaitGroup
	defer pending.Wait()
	for n := 0; ; {
		deck := steps
		if !full() { // where there is no time for more kills than it takes
			deck = slices.DeleteFunc(slices.Clone(steps), func(at step) bool { return !slices.Contains(s.book.untried(), at.in(f)) })
		}
		for _, i := range rng.Perm(len(deck)) {
			n++
			key, seed := newKey(f, "crash", n, rng), rng.Uint64()
			if !sleep(open, time.Duration(rng.Int64N(int64(min(lease, duration(lease/4)))))) {
				return
			}
			s.crash(open, f, key, deck[i], seed)
			pending.Go(func() { s.settle(settling, f, key, seed) })
		}
		if pending.Wait(); !sleep(open, takeHold) {
			return
		}
	}
}

// plainOrders sends some keys several times at once, and some again much later.
func (s *shop) plainOrders(open, settling context.Context, f face, rng *rand.Rand) {
	var pending errgroup.Group
	defer func() { _ = pending.Wait() }()
	pending.SetLimit(6)
	var keys []string
	for sleep(open, time.Duration(rng.Int64N(int64(2*takeHold)))) {
		keys = append(keys, newKey(f, "plain", len(keys), rng))
		for _, key := range append(slices.Repeat(keys[len(keys)-1:], 1+rng.IntN(3)), keys[rng.IntN(len(keys))]) {
			seed := rng.Uint64()
			pending.Go(func() error {
				s.settle(settling, f, key, seed)
				return nil
			})
		}
	}
}

// newKey makes some keys as long as a UUID, which the proxy records for all callers,
// and asks for some results that are too large to travel with a lock.
func newKey(f face, kind string, n int, rng *rand.Rand) string {
	key := fmt.Sprintf("%s-%s-%0*d", f, kind, []int{1, 32}[rng.IntN(2)], n)
	if rng.IntN(6) == 0 {
		key += largeSuffix
	}
	return key
}
