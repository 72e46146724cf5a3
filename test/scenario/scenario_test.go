package scenario

import (
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
	_ "github.com/baton/baton/store/all"
	"github.com/baton/baton/store/memstore"
	"github.com/baton/baton/test/kinds"
)

type scenario struct {
	name    string
	run     func(*testing.T, *site)
	touches func(*site) bool // nil for every store
}

func processes(s *site) bool { return s.memory == nil }
func network(s *site) bool   { return len(s.store.Addrs) > 0 }
func queues(s *site) bool    { return s.features.Fair }
func readers(s *site) bool   { return s.features.Shared }

// together mostly sleep, so they share a store at one time, each on its own name.
var together = []scenario{
	{"BrokenHolderStopsFirst", brokenHolderStopsFirst, nil},
	{"DeadHolderIsBroken", deadHolderIsBroken, nil},
	{"MinHoldOutlivesItsHolder", minHoldOutlivesItsHolder, func(s *site) bool { return s.features.MinHold }},
	{"LongWaitNamesTheHolder", longWaitNamesTheHolder, queues},
	{"PausedHolder", pausedHolder, processes},
	{"HolderCutOff", holderCutOff((*client).cut), nil},
	{"HolderCannotSend", holderCutOff(func(c *client) { c.link.DropRequests() }), network},
	{"HolderCannotReceive", holderCutOff(func(c *client) { c.link.DropReplies() }), network},
	{"AcquireReplyLostOnce", acquireReplyLostOnce, nil},
	{"AcquireReplyLostOnTheWire", acquireReplyLostOnTheWire, network},
	{"AcquireRepliesAllLost", acquireRepliesAllLost, nil},
	{"ReleaseSentAgain", releaseSentAgain, nil},
	{"UnlockWithCancelledContext", unlockWithCancelledContext, nil},
	{"UnlockDuringOutage", unlockDuringOutage, nil},
	{"WaiterLapses", waiterLapses, nil},
	{"LateRenewal", lateRenewal, nil},
	{"OneRenewalFails", oneBadRenewal(failing), nil},
	{"OneRenewalHangs", oneBadRenewal(hanging), nil},
	{"ConnectionsReset", connectionsReset, network},
	{"HolderAndWaitersKilled", holderAndWaitersKilled, processes},
	{"WakeUpLost", wakeUpLost, nil},
	{"ReleaseBeforeListening", releaseBeforeListening, nil},
	{"WriterAmongReaders", writerAmongReaders, readers},
	{"LossFoundAtRelease", lossFoundAtRelease, nil},
	{"HandOffInsideAProcess", handOffInsideAProcess, queues},
}

// alone load the store or look at all of it.
var alone = []scenario{
	{"AwkwardNames", awkwardNames, nil},
	{"TinyDeadlines", tinyDeadlines, nil},
	{"MoreLocksThanConnections", moreLocksThanConnections, nil},
	{"WeightedCallersShareAQuota", weightedCallersShareAQuota, queues},
	{"NamesUsedOnce", namesUsedOnce, nil},
	{"CallsKeepTheirDeadlines", callsKeepTheirDeadlines, processes}, // last, since it leaves claims to lapse
}

// TestScenarios starts its subtests from goroutines, since t.Parallel cannot
// bound the stores that are at work apart from the tests that sleep on them.
func TestScenarios(t *testing.T) {
	var stores sync.WaitGroup
	atWork := make(chan struct{}, 4)
	run := func(name string, start func(*testing.T) *site) {
		atWork <- struct{}{}
		stores.Go(func() {
			defer func() { <-atWork }()
			t.Run(name, func(t *testing.T) { start(t).runAll(t, atWork) })
		})
	}
	run("memory", func(*testing.T) *site { return memorySite() })
	for _, kind := range kinds.All {
		run(kind.Name, func(t *testing.T) *site { return &site{kind: kind, store: kind.Start(t)} })
	}
	stores.Wait()
}

// A site is one running store.
type site struct {
	kind     kinds.Kind
	store    *testserver.Store
	memory   *memstore.Store // set for the store that only this process can reach
	features driver.Features
}

func memorySite() *site {
	memory := memstore.New()
	return &site{memory: memory, store: &testserver.Store{Size: func(t testing.TB) int {
		entries, err := memory.List(t.Context(), driver.Query{})
		check(t, err)
		return len(entries)
	}}}
}

// runAll has a place in atWork, and gives it up while only the long wait is left.
func (s *site) runAll(t *testing.T, atWork chan struct{}) {
	s.run(t, scenario{"ColdStart", coldStart, processes})
	s.features = s.client(t).Driver().Features()
	var long, wg sync.WaitGroup
	long.Go(func() { s.run(t, scenario{"LongWait", longWait, nil}) })
	for _, sc := range together {
		time.Sleep(250 * time.Millisecond) // logins are costly, and all at once would starve renewals
		wg.Go(func() { s.run(t, sc) })
	}
	wg.Wait()
	<-atWork
	long.Wait()
	atWork <- struct{}{}
	for _, sc := range alone {
		if !t.Failed() { // or its claims may be left
			s.run(t, sc)
		}
	}
}

func (s *site) run(t *testing.T, sc scenario) {
	if sc.touches != nil && !sc.touches(s) {
		return
	}
	t.Run(sc.name, func(t *testing.T) {
		own := *s
		if processes(s) && !network(s) {
			// A file is cheap, and a process that is paused in it can stop all others.
			own.store = s.kind.Start(t)
		}
		sc.run(t, &own)
	})
}
