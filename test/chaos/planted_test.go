package chaos

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/test/chaos/worker"
)

// bugs wrap a worker's real driver.
var bugs = map[string]worker.Bug{
	"release": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) { return blindRelease{d}, nil },
	"revive": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) {
		return &reviver{Driver: d}, nil
	},
	"restart": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) {
		return &restarter{Driver: d}, nil
	},
	"lenient": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) { return lenientRelease{d}, nil },
	"stuck": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) {
		return &quitter{Driver: d}, nil
	},
	"ahead": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) {
		return &queueJumper{Driver: d}, nil
	},
	"attach": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) { return blindAttach{d}, nil },
	"tardy":  func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) { return tardyJoin{d}, nil },
	"evict":  func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) { return evictingBreak{d}, nil },
	// Package baton believes in no more than its own TTL, so that must be longer.
	"reply": func(d driver.Driver, ttl time.Duration) (driver.Driver, []baton.Option) {
		return lateClock{d, ttl}, []baton.Option{baton.TTL(2 * ttl), baton.Margin(ttl / 5)}
	},
}

// blindRelease removes the head of the queue too, whoever owns it.
type blindRelease struct{ driver.Driver }

func (d blindRelease) Release(ctx context.Context, r driver.Release) error {
	if queue, _ := d.List(ctx, driver.Query{Prefix: r.Name, Exact: true}); len(queue) > 0 {
		_ = d.Driver.Release(ctx, driver.Release{Name: r.Name, ID: queue[0].ID})
	}
	return d.Driver.Release(ctx, r)
}

// firstTokens keeps, by claim ID, the token that a claim was first shown.
type firstTokens struct{ tokens sync.Map }

func (f *firstTokens) keep(c driver.Claim, st driver.Status) driver.Status {
	if st.Token != 0 {
		token, _ := f.tokens.LoadOrStore(c.ID, st.Token)
		st.Token = token.(int64)
	}
	return st
}

// A reviver's renewal brings a lapsed claim back, with its old token.
type reviver struct {
	driver.Driver
	firstTokens
}

func (d *reviver) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := d.Driver.Enqueue(ctx, c)
	return d.keep(c, st), err
}

func (d *reviver) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return d.Enqueue(ctx, c)
}

// A restarter's tokens begin again when a name was idle.
type restarter struct {
	driver.Driver
	firstTokens
}

func (d *restarter) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := d.Driver.Enqueue(ctx, c)
	if st.State == driver.Holding {
		st.Token = 1
	}
	return d.keep(c, st), err
}

func (d *restarter) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := d.Driver.Renew(ctx, c)
	return d.keep(c, st), err
}

// lateClock counts a lease from the reply.
type lateClock struct {
	driver.Driver
	ttl time.Duration
}

func (d lateClock) ask(ctx context.Context, c driver.Claim, call func(context.Context, driver.Claim) (driver.Status, error)) (driver.Status, error) {
	c.TTL = d.ttl
	sent := time.Now()
	st, err := call(ctx, c)
	st.Lease += time.Since(sent)
	return st, err
}

func (d lateClock) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return d.ask(ctx, c, d.Driver.Enqueue)
}

func (d lateClock) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return d.ask(ctx, c, d.Driver.Renew)
}

// lenientRelease never says that a claim was gone.
type lenientRelease struct{ driver.Driver }

func (d lenientRelease) Release(ctx context.Context, r driver.Release) error {
	r.Strict = false
	return d.Driver.Release(ctx, r)
}

// A quitter does not connect again after a failure.
type quitter struct {
	driver.Driver
	failed atomic.Bool
}

func (d *quitter) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	if d.failed.Load() {
		return driver.Status{}, net.ErrClosed
	}
	st, err := d.Driver.Enqueue(ctx, c)
	if err != nil {
		d.failed.Store(true)
	}
	return st, err
}

// A queueJumper says that its own latest claim on a name is directly ahead. That
// does harm only through a hand-off inside the process.
type queueJumper struct {
	driver.Driver
	latest sync.Map
}

func (d *queueJumper) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := d.Driver.Enqueue(ctx, c)
	if id, ok := d.latest.Swap(c.Name, c.ID); ok && st.State == driver.Waiting {
		st.Ahead = id.(string)
	}
	return st, err
}

// tardyJoin keeps waiters in the process for too long.
type tardyJoin struct{ driver.Driver }

func (d tardyJoin) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	time.Sleep(3 * worker.GatherLimit)
	return d.Driver.Enqueue(ctx, c)
}

// blindAttach lets go of a hold that is detached, and attaches without asking.
type blindAttach struct{ driver.Driver }

func (d blindAttach) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := d.Renew(ctx, c)
	return st, errors.Join(err, d.Release(ctx, driver.Release{Name: c.Name, ID: c.ID}))
}

func (blindAttach) Attach(_ context.Context, c driver.Claim, token int64) (driver.Status, error) {
	return driver.Status{State: driver.Holding, Token: token, Lease: c.TTL}, nil
}

// evictingBreak removes a claim that it should only revoke.
type evictingBreak struct{ driver.Driver }

func (d evictingBreak) Release(ctx context.Context, r driver.Release) error {
	if r.Revoke {
		r.Revoke, r.After = false, 0
	}
	return d.Driver.Release(ctx, r)
}

// TestCheckerCatchesPlantedBugs draws only the fault that exposes each bug, to
// keep the runs short. The hazards show more failures, in TestChaos.
func TestCheckerCatchesPlantedBugs(t *testing.T) {
	for _, plant := range []struct {
		name, bug string
		lease     time.Duration
		fault     string
		broken    rule
	}{
		{"release without the owner check", "release", lease, "", exclusion},
		{"renewal that revives", "revive", lease, pauseWorker.name, fairness},
		{"deadline counted from the reply", "reply", lease, "late reply, then drop", exclusion},
		{"token that restarts", "restart", lease, "", risingTokens},
		{"release that hides a loss", "lenient", worker.Wait, evictLocks.name, lossReported},
		{"break that evicts", "evict", worker.Wait, breakLocks.name, exclusion},
		{"client that stays disconnected", "stuck", lease, "reset", recovery},
		{"hand-off past another claim", "ahead", lease, "", exclusion},
		{"waiters that gather for too long", "tardy", lease, "", gathering},
		{"attach that does not ask the store", "attach", lease, "", exclusion},
		{"re-entries that take no turns, as in the release", "", lease, "", contract},
	} {
		t.Run(plant.name, func(t *testing.T) {
			t.Parallel()
			d := deployRedis(redisserver.Start(t, redisserver.Durable...), "")
			d.leases, d.released = slices.Repeat([]time.Duration{plant.lease}, 3), plant.bug == ""
			d.hostFaults = slices.DeleteFunc(d.hostFaults, func(f hostFault) bool { return f.name != plant.fault })
			d.serverFaults = slices.DeleteFunc([]serverFault{breakLocks, evictLocks.serverFault}, func(f serverFault) bool { return f.name != plant.fault })
			r := startRun(t, d, worker.Job{Bug: plant.bug, Names: 3, Rest: 40 * time.Millisecond, Turns: true})
			// An overlap needs a rival that can reach the store just when the victim cannot.
			r.eager, r.spared = true, len(r.hosts)-1
			if plant.broken == recovery {
				r.promises.resumes = 2 * lease
			}
			h, found := r.provokeUntil(plant.broken)
			if len(found) == 0 {
				t.Fatalf("no violation of %s in %s", plant.broken, h.summary())
			}
			t.Logf("caught after %d faults: %v", len(h.Faults), found[0])
			if plant.bug == "" && !strings.Contains(found[0].Detail, "re-entered") {
				t.Error("that is another violation")
			}
			if len(found[0].Holds) == 0 {
				return
			}

			dir := t.TempDir()
			check(t, r.saveEvidence(dir, h, found))
			page, err := os.ReadFile(filepath.Join(dir, "timeline.html"))
			check(t, err)
			if !strings.Contains(string(page), `id="`+found[0].Holds[0].ID+`" class="`+found[0].Holds[0].Mode+` guilty"`) {
				t.Error("the timeline does not mark the violation")
			}
		})
	}
}
