package chaos

import (
	"context"
	"fmt"
	"hash/crc32"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/chaos/worker"
	"github.com/baton/baton/test/link"
)

const (
	// lease is the shortest of the workers' leases, and sets the length of most faults.
	lease = 2 * time.Second
	// resumeLimit is how soon after a fault a worker must be granted a free lock,
	// not counting the deployment's grace. A claim left behind can take a probe's lease.
	resumeLimit = 2 * worker.Wait
	// hangLimit tells a hang from a slow machine.
	hangLimit = 90 * time.Second
)

// A run is several workers on one deployment.
type run struct {
	deployment
	recorder
	t        *testing.T
	job      worker.Job
	promises promises
	features driver.Features
	hosts    []*host
	log      *os.File // the workers' standard error

	// forgot is when a fault last made the store forget.
	forgot time.Duration
	// stuck says that the store has not come back, so more faults would show nothing.
	stuck atomic.Bool
	// eager makes holders stay for every fault, always with a lone one, and shortens the rests.
	eager bool
	// spared is how many hosts get no faults of their own.
	spared int
}

func startRun(t *testing.T, d deployment, j worker.Job) *run {
	resource := httptest.NewServer(&registers{cells: map[string]cell{}})
	t.Cleanup(resource.Close)
	j.Registers, j.Probes = resource.URL, max(1, d.probes)
	j.Seed = *seedFlag + uint64(crc32.ChecksumIEEE([]byte(d.name)))
	r := &run{deployment: d, t: t, job: j, recorder: recorder{index: map[string]int{}, healed: map[string]int{}}}

	store := d.open(t)
	r.features = store.Features()
	check(t, store.Close())
	r.promises = promises{fair: r.features.Fair, resumes: resumeLimit + d.grace}

	var err error
	r.log, err = os.Create(filepath.Join(t.TempDir(), "workers.log"))
	check(t, err)
	t.Cleanup(func() { _ = r.log.Close() })
	for i, length := range d.leases {
		r.hosts = append(r.hosts, &host{name: string(rune('A' + i)), lease: length})
	}
	if d.released {
		r.hosts = append(r.hosts, &host{name: releasedHost, lease: lease, released: true})
	}
	for _, h := range r.hosts {
		r.promises.hosts = append(r.promises.hosts, h.name)
		if h.run = r; len(d.Nodes) > 0 {
			h.link = d.newLink(t, h)
		}
	}
	t.Cleanup(r.stop)
	if d.released {
		_, err = releasedWorker()
		check(t, err)
	}
	r.onEach(r.hosts, (*host).start)
	r.awaitService(t.Context(), r.hosts...)
	return r
}

func (d deployment) open(t testing.TB) (store driver.Driver) {
	testserver.Eventually(t, "the store opens", func() bool {
		var err error
		if store, err = driver.Open(t.Context(), d.withQuery(d.URL())); err != nil {
			t.Log(err)
		}
		return err == nil
	})
	return store
}

func (d deployment) withQuery(url string) string {
	switch {
	case d.query == "":
		return url
	case strings.Contains(url, "?"):
		return url + "&" + d.query
	}
	return url + "?" + d.query
}

// operator returns a Locker that no fault of a link touches.
func (r *run) operator() *baton.Locker {
	store := r.open(r.t)
	if bug := bugs[r.job.Bug]; bug != nil {
		store, _ = bug(store, worker.Wait)
	}
	locker, err := baton.New(store)
	check(r.t, err)
	return locker
}

func (d deployment) newLink(t testing.TB, h *host) *link.Link {
	if d.connect != nil {
		return d.connect(t, h)
	}
	return link.New(t, d.Store)
}

func (r *run) stop() {
	for _, h := range r.hosts {
		h.kill()
	}
}

// judge checks the history so far.
func (r *run) judge() (history, []violation) {
	h := r.snapshot()
	return h, h.violations(r.promises)
}

// awaitService has the hosts try the store, and waits until each has been served
// or is overdue, which the history will show.
func (r *run) awaitService(ctx context.Context, hosts ...*host) (inTime bool) {
	since := now()
	for _, h := range hosts {
		h.send(worker.Order{Probe: true})
	}
	for _, h := range hosts {
		for !r.servedSince(h.name, since) && now() < since+2*r.promises.resumes && sleep(ctx, 200*time.Millisecond) {
		}
	}
	return now() < since+2*r.promises.resumes
}

// drain lets every call finish, and looks at the store while the workers are
// still connected, so that no closing session can hide an orphan.
func (r *run) drain() (found []violation) {
	patience := hangLimit
	if !r.features.Fair { // nobody can see, and so break, a claim on a minority of Redlock's servers
		patience += r.longest().lease
	}
	var names []string
	for i := range r.job.Names {
		names = append(names, worker.LockName(i))
	}
	for _, h := range r.hosts {
		h.linger(0)
		names = append(names, r.job.ProbeNames(h.name)...)
		h.send(worker.Order{Drain: names})
		if line, _ := h.await(patience); !line.Drained {
			return []violation{{Rule: drain, Detail: fmt.Sprintf("worker %s still waits %v after the last fault", h.name, patience)}}
		}
	}
	for limit := now() + patience; r.Size(r.t) > 0; time.Sleep(200 * time.Millisecond) {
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
