package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/test/chaos/worker"
)

// A hazard is a fault that is expected to give two holders. It has a run of its
// own, so that its violations can hide no others.
type hazard struct {
	serverFault
	// warning is part of the name of the check with which `baton doctor` must
	// warn. It is empty for a person's deliberate removal of claims, which no
	// set-up prevents. The holder must then be told of its loss.
	warning string
	// caveat is set where the cause is the client's own option, which doctor cannot
	// see. That check then need not warn, but must state the limit in these words.
	caveat string
}

// hazardLease keeps a holder from noticing its loss, also on a slow machine.
const hazardLease = 3 * longLease

// breakLocks takes claims away from holders that finish before their next renewal,
// so that only the release can reveal the loss.
var breakLocks = hazard{serverFault: serverFault{name: "break", class: serverClass, inject: func(r *run, _ draw) {
	locker, err := baton.New(r.open(r.t))
	check(r.t, err)
	defer func() { _ = locker.Close() }()
	for _, h := range r.hosts[1:] {
		h.linger(lease)
	}
	time.Sleep(2 * takeHold)
	for i := range r.job.Names {
		check(r.t, locker.Break(r.t.Context(), worker.LockName(i)))
	}
	time.Sleep(lease)
}}}

var flush = beforeNewcomers("FLUSHALL", "", func(r *run) {
	for _, primary := range r.leaders() {
		r.command(primary, "FLUSHALL")
	}
})

// dataLoss restarts every server without the files that match these patterns.
func dataLoss(warning string, patterns []string) hazard {
	return beforeNewcomers("all data is lost", warning, func(r *run) {
		r.restartEmpty(patterns, r.Nodes...)
		r.awaitWhole(r.t)
	})
}

// beforeNewcomers has the store forget its claims, and new processes ask before
// the holder can tell it so.
func beforeNewcomers(event, warning string, forget func(*run)) hazard {
	return hazard{warning: warning, serverFault: serverFault{
		name: event + ", and a new process asks", class: serverClass, inject: func(r *run, _ draw) {
			defer r.holdOn()()
			others := r.hosts[:len(r.hosts)-1]
			for _, h := range others {
				h.kill()
			}
			r.longest().link.Drop()
			forget(r)
			for _, h := range others {
				check(r.t, h.start())
			}
			time.Sleep(lease)
			r.longest().link.Heal()
			if warning == "" {
				time.Sleep(longLease) // the holder works on until it is told
			}
		}}}
}

// holdOn is holdThrough until release is called.
func (r *run) holdOn() (release func()) {
	r.holdThrough(hangLimit)
	time.Sleep(takeHold)
	return func() { r.longest().linger(0) }
}

// outlastGrace keeps the holder from learning of its loss before the grace is over.
var outlastGrace = hazard{warning: "replicas", caveat: "leases of up to 10s", serverFault: serverFault{
	name: "failover with a lease longer than failover_grace", class: leaderClass, inject: func(r *run, d draw) {
		defer r.longest().linger(0)
		defer r.longest().link.Heal()
		r.promoteLagging(d, func() {
			r.holdOn()
			r.longest().link.Drop()
		})
		time.Sleep(failoverGrace + lease)
	}}}

// provoke repeats a hazard until it has given two holders, and returns how often
// that took.
func provoke(t *testing.T, d deployment, z hazard) (tries int) {
	d.leases, d.released = []time.Duration{longLease, longLease, longLease}, false
	if z.warning != "" {
		z.expectWarning(t, d)
		d.leases = []time.Duration{lease, lease, hazardLease}
	}
	d.hostFaults, d.serverFaults = nil, []serverFault{z.serverFault}
	r := startRun(t, d, worker.Job{Names: 12, Rest: 200 * time.Millisecond})
	defer r.stop()
	r.eager = true
	if _, found := r.provokeUntil(exclusion); len(found) == 0 {
		t.Errorf("%q gave no second holder; if it is mended, move it to the faults that must pass", z.name)
	}
	var found []violation
	if z.warning == "" {
		found = r.drain()
		_, all := r.judge()
		found = append(found, only(all, lossReported, contract)...)
	}
	r.fail(found)
	tries, _ = r.faultsOver()
	return tries
}

// provokeUntil injects faults until a rule is broken, or gives up.
func (r *run) provokeUntil(broken rule) (h history, found []violation) {
	limit := now() + 2*hangLimit
	r.injectUntil(func() bool {
		h, found = r.judge()
		found = only(found, broken)
		return len(found) > 0 || now() > limit
	})
	return h, found
}

func only(found []violation, rules ...rule) []violation {
	return slices.DeleteFunc(found, func(v violation) bool { return !slices.Contains(rules, v.Rule) })
}

func (z hazard) expectWarning(t *testing.T, d deployment) {
	store := d.open(t)
	defer func() { _ = store.Close() }()
	findings := store.(driver.Examiner).Examine(t.Context())
	if !slices.ContainsFunc(findings, func(f driver.Finding) bool {
		return strings.Contains(f.Check, z.warning) && (f.Verdict == driver.Risk || z.caveat != "" && strings.Contains(f.Detail, z.caveat))
	}) {
		t.Errorf("a fault gives two holders here, but doctor sees no risk in %q: %+v", z.warning, findings)
	}
}
