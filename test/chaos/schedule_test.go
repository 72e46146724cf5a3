package chaos

import (
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/chaos/worker"
)

// A draw is the random part of one fault. Every fault takes the same numbers from
// its schedule, so a seed gives the same faults however the run goes.
type draw struct {
	rest   time.Duration // before the fault
	length time.Duration // up to one and a half leases
	node   int
	linger bool // holders stay for the fault, and a lease more
	// lone has the worker with the longest lease hold all names through a fault of the
	// store. Otherwise each worker holds what it gets. The two alternate.
	lone bool
}

func (d draw) pick(nodes []*testserver.Process) *testserver.Process { return nodes[d.node%len(nodes)] }

// schedule deals the faults like a deck of cards, so that none is left out.
func schedule[F any](r *run, lane int, faults []F) iter.Seq2[F, draw] {
	rng := rand.New(rand.NewPCG(r.job.Seed, uint64(lane)))
	upTo := func(d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
	return func(yield func(F, draw) bool) {
		for round := 0; len(faults) > 0; round++ {
			for _, i := range rng.Perm(len(faults)) {
				d := draw{rest: upTo(lease), length: upTo(lease * 3 / 2), node: rng.IntN(60), linger: rng.IntN(6) == 0, lone: round%2 == 0}
				if len(r.Nodes) == 0 { // every other fault is then a kill, and dead claims would block all work
					d.rest *= 4
				}
				if r.eager {
					d.rest, d.linger, d.lone = d.rest*2/3, true, true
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
		for sleep(ctx, 500*time.Millisecond) && !enough() && !r.stuck.Load() {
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
	// A fault that takes long is followed by a longer calm, for work and the hosts' faults.
	var took time.Duration
	for fault, d := range schedule(r, 0, r.serverFaults) {
		if !sleep(ctx, max(lease, took/2)+d.rest) {
			break
		}
		began := now()
		r.harmStore(ctx, fault, d)
		took = now() - began
	}
	<-ctx.Done()
}

// takeHold is the time that a worker gets to come by a hold before a fault.
const takeHold = 200 * time.Millisecond

func (r *run) harmHost(ctx context.Context, h *host, fault hostFault, d draw) error {
	if fault.cutsOff {
		h.connected.Lock()
		defer h.connected.Unlock()
	} else if fault.name == killWorker.name {
		h.alive.Lock()
		defer h.alive.Unlock()
	}
	h.turn.Lock()
	if ctx.Err() != nil {
		h.turn.Unlock()
		return nil
	}
	if d.linger && !h.reserved.Load() {
		h.linger(d.length + lease)
		time.Sleep(takeHold)
	}
	over := r.beginFault(fault.name, fault.class, h.name)
	err := fault.inject(h, d)
	over()
	h.turn.Unlock()
	r.awaitService(ctx, h)
	return err
}

func (r *run) harmStore(ctx context.Context, fault serverFault, d draw) {
	defer r.shield(fault)()
	if ctx.Err() != nil {
		return
	}
	if d.linger && fault.class != leaderClass { // those choose their own holders
		r.hosts[d.node%len(r.hosts)].linger(d.length + lease)
		time.Sleep(takeHold)
	}
	// A released worker that knew the server would be the first to tell it of a loss.
	isAway := func(h *host) bool {
		return h.released && (fault.released == absent || fault.claims == forgotten && d.lone && !fault.noNewcomers)
	}
	began, over := now(), r.beginFault(fault.name, fault.class, theStore)
	readmit := r.dismiss(r.hostsWhere(isAway)...)
	defer readmit()
	r.inject(fault, d)
	over()
	whole := now()
	inTime := r.awaitService(r.t.Context(), r.hostsWhere(func(h *host) bool { return !isAway(h) })...)
	r.t.Logf("%s: %s; whole after %.1f s, and all served after %.1f s", r.name, fault.name, (whole - began).Seconds(), (now() - began).Seconds())
	if !r.eager {
		time.Sleep(r.forgot + worker.Wait - now()) // if some names were served sooner, others may not have been
	}
	r.letGo()
	readmit()
	r.stuck.Store(!r.awaitService(r.t.Context(), r.hostsWhere(isAway)...) || !inTime)
}

// inject carries out a fault of the store, during which a new process starts.
func (r *run) inject(fault serverFault, d draw) {
	if fault.claims != forgotten && !r.eager {
		replace := r.dismiss(r.newcomer(d))
		defer replace()
		defer time.AfterFunc(d.length, replace).Stop()
	}
	fault.inject(r, d)
	r.awaitWhole(r.t)
}
