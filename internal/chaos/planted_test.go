package chaos

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
)

// bugs wrap a worker's real driver.
var bugs = map[string]func(driver.Driver, time.Duration) (driver.Driver, []baton.Option){
	"release": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) { return blindRelease{d}, nil },
	"revive": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) {
		return &reviver{Driver: d}, nil
	},
	"restart": func(d driver.Driver, _ time.Duration) (driver.Driver, []baton.Option) {
		return &restarter{Driver: d}, nil
	},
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

// TestCheckerCatchesPlantedBugs draws only the fault that exposes each bug, to
// keep the runs short.
func TestCheckerCatchesPlantedBugs(t *testing.T) {
	redis := func(t testing.TB) deployment { return deployment{Store: testserver.Redis(t)} }
	unconfirmed := func(t testing.TB) deployment { return sentinel(t, "replicas=0") }
	for _, plant := range []struct {
		name   string
		start  func(testing.TB) deployment
		job    job
		fault  string
		broken rule
	}{
		{"release without the owner check", redis, job{Bug: "release", Lease: lease, Names: 4}, "", exclusion},
		{"renewal that revives", redis, job{Bug: "revive", Lease: lease, Names: 4}, "pause worker", fairness},
		{"deadline counted from the reply", redis, job{Bug: "reply", Lease: lease, Names: 4}, "late reply, then drop", exclusion},
		{"token that restarts", redis, job{Bug: "restart", Lease: lease, Names: 4}, "", risingTokens},
		// A lease that outlasts the failover, and names that are often idle.
		{"no replica confirmation", unconfirmed, job{Lease: 8 * lease, Names: 8}, laggingFailover.name, exclusion},
	} {
		t.Run(plant.name, func(t *testing.T) {
			t.Parallel()
			r := startRun(t, plant.start(t), plant.job)
			r.hostFaults = slices.DeleteFunc(r.hostFaults, func(f hostFault) bool { return f.name != plant.fault })
			r.serverFaults = slices.DeleteFunc(r.serverFaults, func(f serverFault) bool { return f.name != plant.fault })
			var h history
			var found []violation
			limit := now() + 4*patience
			r.injectUntil(func() bool {
				h = r.snapshot()
				found = slices.DeleteFunc(h.violations(r.fair), func(v violation) bool { return v.Rule != plant.broken })
				return len(found) > 0 || now() > limit
			})
			if len(found) == 0 {
				t.Fatalf("no violation of %s in %s", plant.broken, h.summary())
			}
			t.Logf("caught after %d faults: %v", len(h.Faults), found[0])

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
