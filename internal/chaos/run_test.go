package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
)

const (
	lease = 2 * time.Second
	// patience tells a hang from a slow machine.
	patience = 90 * time.Second
)

// A run is four workers on one deployment.
type run struct {
	deployment
	recorder
	t     *testing.T
	job   job
	fair  bool
	hosts []*host
	log   *os.File // the workers' standard error

	hostFaults   []hostFault
	serverFaults []serverFault
	rest         time.Duration // the mean time between the faults of one target
}

func startRun(t *testing.T, d deployment, j job) *run {
	resource := httptest.NewServer(&registers{cells: map[string]cell{}})
	t.Cleanup(resource.Close)
	j.Registers, j.Seed = resource.URL, *seedFlag
	r := &run{deployment: d, t: t, job: j, rest: 3 * time.Second, recorder: recorder{index: map[string]int{}}}
	r.hostFaults, r.serverFaults = d.faults()

	var store driver.Driver
	var err error
	testserver.Eventually(t, "the store opens", func() bool {
		if store, err = driver.Open(t.Context(), d.URL()); err != nil {
			t.Log(err)
		}
		return err == nil
	})
	r.fair = store.Features().Fair
	check(t, store.Close())

	r.log, err = os.Create(filepath.Join(t.TempDir(), "workers.log"))
	check(t, err)
	t.Cleanup(func() { _ = r.log.Close() })
	var starting errgroup.Group
	for _, name := range []string{"A", "B", "C", "D"} {
		h := &host{run: r, name: name}
		if len(d.Nodes) > 0 {
			h.link = testserver.NewLink(t, d.Store)
		}
		r.hosts = append(r.hosts, h)
		t.Cleanup(h.kill)
		starting.Go(h.start)
	}
	check(t, starting.Wait())
	return r
}

// injectUntil gives each host, and the store, a schedule of its own, so faults
// overlap. When it returns, all of them are over.
func (r *run) injectUntil(enough func() bool) {
	ctx, stop := context.WithCancel(r.t.Context())
	lanes, ctx := errgroup.WithContext(ctx)
	defer func() {
		stop()
		if err := lanes.Wait(); err != nil {
			r.add(report{Surprise: err.Error()})
		}
	}()
	lanes.Go(func() error {
		for sleep(ctx, 500*time.Millisecond) && !enough() {
		}
		stop()
		return nil
	})
	for i, h := range r.hosts {
		lanes.Go(func() error { return r.harmHost(ctx, h, rand.New(rand.NewPCG(r.job.Seed, uint64(i+1)))) })
	}
	r.harmServers(ctx, rand.New(rand.NewPCG(r.job.Seed, 0)))
	<-ctx.Done()
}

func (r *run) harmHost(ctx context.Context, h *host, rng *rand.Rand) error {
	for len(r.hostFaults) > 0 {
		d := r.draw(rng, len(r.hostFaults))
		if !sleep(ctx, d.rest) {
			break
		}
		if d.linger {
			h.send(order{Linger: now() + d.length + r.job.Lease})
			time.Sleep(200 * time.Millisecond) // to come by a hold
		}
		fault, began := r.hostFaults[d.kind], now()
		if err := fault.inject(h, d); err != nil {
			return err
		}
		r.addFault(injury{span{began, now()}, fault.name, h.name})
	}
	return nil
}

// harmServers runs on the test's goroutine, as starting a server must.
func (r *run) harmServers(ctx context.Context, rng *rand.Rand) {
	for len(r.serverFaults) > 0 {
		d := r.draw(rng, len(r.serverFaults))
		if !sleep(ctx, r.rest+d.rest/2) {
			break
		}
		if d.linger {
			r.hosts[d.node%len(r.hosts)].send(order{Linger: now() + d.length + r.job.Lease})
			time.Sleep(200 * time.Millisecond)
		}
		fault, began := r.serverFaults[d.kind], now()
		fault.inject(r, d)
		r.awaitWhole(r.t)
		r.addFault(injury{span{began, now()}, fault.name, "store"})
	}
}

// drain lets every call finish, and looks at the store while the workers are
// still connected, so that no closing session can hide an orphan.
func (r *run) drain() (found []violation) {
	for _, h := range r.hosts {
		h.send(order{Drain: true})
	}
	for _, h := range r.hosts {
		if line, _ := h.await(); !line.Drained {
			return []violation{{Rule: drain, Detail: fmt.Sprintf("worker %s still waits %v after the last fault", h.name, patience)}}
		}
	}
	for limit := now() + patience; r.Size(r.t) > 0; time.Sleep(100 * time.Millisecond) {
		if now() > limit {
			return []violation{{Rule: drain, Detail: fmt.Sprintf("the store still has %d entries", r.Size(r.t))}}
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
