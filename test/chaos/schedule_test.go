package chaos

import (
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/testing/testserver"
)

// A draw is the random part of one fault. Every fault takes the same numbers from
// its schedule, so a seed gives the same faults however the run goes.
type draw struct {
	rest   time.Duration // before the fault
	length time.Duration // up to one and a half leases
	node   int
	linger bool // holders stay for the fault, and a lease more
}

func (d draw) pick(nodes []*testserver.Process) *testserver.Process { return nodes[d.node%len(nodes)] }

// schedule deals the faults like a deck of cards, so that none is left out.
func schedule[F any](r *run, lane int, faults []F) iter.Seq2[F, draw] {
	rng := rand.New(rand.NewPCG(r.job.Seed, uint64(lane)))
	upTo := func(d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
	return func(yield func(F, draw) bool) {
		for len(faults) > 0 {
			for _, i := range rng.Perm(len(faults)) {
				d := draw{rest: upTo(2 * lease), length: upTo(lease * 3 / 2), node: rng.IntN(60), linger: rng.IntN(6) == 0}
				if r.eager {
					d.rest, d.linger = d.rest/3, true
				}
				if !yield(faults[i], d) {
					return
				}
			}
		}
	}
}

// injectUntil gives each host, and the store, a schedule of its own, so faults
// overlap. When it returns, all of them are over.
func (r *run) injectUntil(enough func() bool) {
	ctx, stop := context.WithCancel(r.t.Context())
	lanes, ctx := errgroup.WithContext(ctx)
	defer func() {
		stop()
		if err := lanes.Wait(); err != nil {
			r.mishap(err.Error())
		}
	}()
	lanes.Go(func() error {
		for sleep(ctx, 500*time.Millisecond) && !enough() {
		}
		stop()
		return nil
	})
	for i, h := range r.hosts[r.spared:] {
		lanes.Go(func() error {
			for fault, d := range schedule(r, i+1, r.hostFaults) {
				if !sleep(ctx, d.rest) {
					break
				}
				if err := r.harmHost(ctx, h, fault, d); err != nil {
					return err
				}
			}
			return nil
		})
	}
	// This lane is on the test's goroutine, as starting a server must be.
	for fault, d := range schedule(r, 0, r.serverFaults) {
		if !sleep(ctx, lease+d.rest) {
			break
		}
		r.harmStore(ctx, fault, d)
	}
	<-ctx.Done()
}

// takeHold is the time that a worker gets to come by a hold before a fault.
const takeHold = 200 * time.Millisecond

func (r *run) harmHost(ctx context.Context, h *host, fault hostFault, d draw) error {
	if fault.name == killWorker.name {
		r.newcomers.RLock()
		defer r.newcomers.RUnlock()
	}
	if ctx.Err() != nil {
		return nil
	}
	if d.linger {
		h.linger(d.length + lease)
		time.Sleep(takeHold)
	}
	over := r.beginFault(fault.name, fault.class, h.name)
	err := fault.inject(h, d)
	over()
	r.awaitService(ctx, h)
	return err
}

func (r *run) harmStore(ctx context.Context, fault serverFault, d draw) {
	if fault.noNewcomers {
		r.newcomers.Lock()
		defer r.newcomers.Unlock()
	}
	if ctx.Err() != nil {
		return
	}
	if d.linger && fault.class != leaderClass { // those choose their own holders
		r.hosts[d.node%len(r.hosts)].linger(d.length + lease)
		time.Sleep(takeHold)
	}
	began, over := now(), r.beginFault(fault.name, fault.class, theStore)
	fault.inject(r, d)
	r.awaitWhole(r.t)
	over()
	whole := now()
	r.awaitService(ctx, r.hosts...)
	r.t.Logf("%s: %s; whole after %.1f s, and all served after %.1f s", r.name, fault.name, (whole - began).Seconds(), (now() - began).Seconds())
}
