package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/test/chaos/worker"
)

// A hazard is a fault that is expected to give two holders. It has a run of its
// own, so that its violations can hide no others.
type hazard struct {
	serverFault
	// query has the URL parameters that turn a guard off, if that is the hazard.
	query string
	// warning is part of the name of the check with which `baton doctor` must
	// warn. It is empty for a removal of claims, which no set-up prevents. The
	// holder must then be told of its loss.
	warning string
	// leases are the workers', if not two short ones and a long one.
	leases []time.Duration
}

// unguarded is a fault of the ordinary schedule with its guard turned off. That it
// then gives two holders also shows that the fault tests the guard.
func unguarded(f serverFault, query, warning string) hazard {
	f.name += ", with " + query
	return hazard{serverFault: f, query: query, warning: warning}
}

// evictLocks takes claims away from holders that finish before their next renewal,
// so that only the release can reveal the loss.
var evictLocks = hazard{
	leases: slices.Repeat([]time.Duration{worker.Wait}, 3),
	serverFault: serverFault{name: "break --force", class: serverClass, claims: broken, inject: func(r *run, _ draw) {
		operator := r.operator()
		defer func() { _ = operator.Close() }()
		for _, h := range r.hosts[1:] {
			h.linger(lease)
		}
		time.Sleep(2 * takeHold)
		for i := range r.job.Names {
			_, err := operator.Evict(r.t.Context(), worker.LockName(i), 0)
			check(r.t, err)
		}
		time.Sleep(lease)
	}}}

// breakCutOff is the two faults at once that the ordinary schedule keeps apart.
var breakCutOff = hazard{serverFault: serverFault{
	name: "break a holder with a long lease that is cut off", class: serverClass, claims: broken, inject: func(r *run, d draw) {
		r.holdOn(d)
		defer r.longest().cutOff()()
		r.breakAll()
		time.Sleep(lease)
	}}}

// flushDisconnected needs no long lease, since a flush shows only through a holder's
// open connection.
var flushDisconnected = hazard{leases: []time.Duration{lease, lease, worker.Wait}, serverFault: serverFault{
	name: "FLUSHALL while the only holder has no connection", class: serverClass, claims: forgotten, inject: func(r *run, d draw) {
		r.holdOn(d)
		defer r.longest().link.Heal()
		r.amidNewcomers(d, func() {
			r.longest().link.Refuse()
			r.flushAll()
		})
		time.Sleep(lease)
	}}}

// dataLoss restarts every server without the files that match these patterns. The
// holder is kept away for a moment, so that a new process is sure to ask first.
func dataLoss(patterns ...string) hazard {
	return hazard{serverFault: serverFault{
		name: "all data is deleted", class: serverClass, claims: forgotten, inject: func(r *run, d draw) {
			r.holdOn(d)
			defer r.longest().cutOff()()
			r.amidNewcomers(d, func() {
				r.restartEmpty(patterns, r.Nodes...)
				r.awaitWhole(r.t)
			})
			time.Sleep(lease)
		}}}
}

// provoke repeats a hazard until it has given two holders, and returns how often
// that took.
func provoke(t *testing.T, d deployment, z hazard) (tries int) {
	d.query, d.leases, d.released = z.query, z.leases, false
	if d.leases == nil {
		d.leases = []time.Duration{lease, lease, 3 * worker.Wait}
	}
	if z.warning != "" {
		z.expectWarning(t, d)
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
	return r.faultsOver()[z.name]
}

// provokeUntil injects faults until a rule is broken, or gives up.
func (r *run) provokeUntil(breach rule) (h history, found []violation) {
	limit := now() + 2*hangLimit
	r.injectUntil(func() bool {
		h, found = r.judge()
		found = only(found, breach)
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
	if !slices.ContainsFunc(findings, func(f driver.Finding) bool { return strings.Contains(f.Check, z.warning) && f.Verdict == driver.Risk }) {
		t.Errorf("a fault gives two holders here, but doctor sees no risk in %q: %+v", z.warning, findings)
	}
}
