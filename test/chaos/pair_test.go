package chaos

import (
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

// A pair is a primary and its standby, which the test fails over as a cluster
// manager would.
type pair struct {
	*testserver.Pair
	// urlOfBoth names both servers, for a client to find the one that takes writes.
	// It is nil if clients cannot.
	urlOfBoth func(addrs []string) string
}

func postgresPair(p *testserver.Pair) pair { return pair{p, p.URLFor} }

func mysqlPair(p *testserver.Pair) pair {
	return pair{p, func(addrs []string) string { return p.URLFor([]string{strings.Join(addrs, ",")}) }}
}

// floats reports whether a worker knows just one address, which is moved to the
// primary in a failover.
func (p pair) floats(h *host) bool { return p.urlOfBoth == nil || h.released || h.name == "B" }

func synchronousPostgres(t testing.TB) deployment {
	return postgresPair(pgserver.Synchronous(t)).deploy()
}

// semiSynchronousMySQL stops waiting for its replica after MariaDB's default time.
func semiSynchronousMySQL(t testing.TB) deployment {
	return mysqlPair(mysqlserver.SemiSynchronous(t, "--rpl-semi-sync-master-timeout=10000")).deploy()
}

func asynchronousPostgres(t testing.TB) deployment {
	return postgresPair(pgserver.Asynchronous(t)).deployAsynchronous()
}

func asynchronousMySQL(t testing.TB) deployment {
	return mysqlPair(mysqlserver.Asynchronous(t)).deployAsynchronous()
}

func (p pair) deployAsynchronous() deployment {
	d := p.deploy()
	d.hazards = []hazard{{serverFault: serverFault{name: "promote a standby that lags", class: leaderClass, inject: p.promoteLagging}, warning: "replication"}}
	return d
}

func (p pair) deploy() deployment {
	d := deploy(p.Store)
	d.whole = p.AwaitStandby
	d.serverFaults = append(d.serverFaults,
		serverFault{name: "kill primary", class: leaderClass, inject: p.killPrimary},
		serverFault{name: "rebuild standby", class: serverClass, inject: func(r *run, _ draw) { p.Rejoin(r.t) }})
	d.addUnsafeForReleased(
		serverFault{name: "pause primary, which wakes deposed", class: leaderClass, inject: p.pausePrimary},
		serverFault{name: "depose a primary that runs on", class: leaderClass, inject: p.depose})
	d.connect = func(t testing.TB, h *host) *link.Link {
		front := *p.Store
		front.URLFor = p.urlOfBoth
		if p.floats(h) {
			front.URLFor = func(addrs []string) string { return p.URLFor(addrs[:1]) }
		}
		l := link.New(t, &front)
		if p.floats(h) {
			l.Redirect(t, p.Addrs[0], p.Primary().Addr)
		}
		return l
	}
	return d
}

// route sends a worker to one server, whichever of its addresses it tries.
func (p pair) route(r *run, hosts []*host, to *testserver.Process) {
	for _, h := range hosts {
		for _, addr := range p.Addrs {
			h.link.Redirect(r.t, addr, to.Addr)
		}
	}
}

// announce lets the workers find the primary in their usual way.
func (p pair) announce(r *run) {
	for _, h := range r.hosts {
		for _, addr := range p.Addrs {
			if p.floats(h) {
				h.link.Redirect(r.t, addr, p.Primary().Addr)
			} else {
				h.link.Redirect(r.t, addr, addr)
			}
		}
	}
}

func (p pair) killPrimary(r *run, d draw) {
	r.holdThrough(d.length)
	p.Primary().Kill()
	p.Promote(r.t)
	p.announce(r)
	time.Sleep(d.length)
	p.Rejoin(r.t)
}

func (p pair) pausePrimary(r *run, d draw) {
	r.holdThrough(d.length + lease)
	old := p.Primary()
	old.Pause()
	p.Promote(r.t)
	p.announce(r)
	time.Sleep(d.length)
	old.Resume()
	time.Sleep(lease)
	p.Rejoin(r.t)
}

// depose leaves some workers with the old primary. The others keep their holds on
// the new one until those have lapsed on the old, where waiters then come first.
func (p pair) depose(r *run, d draw) {
	const split = longLease + 2*lease // also beyond a semi-synchronous time-out
	moved, stragglers := r.sides(d)
	for _, h := range moved {
		h.linger(split)
	}
	time.Sleep(2 * takeHold)
	old := p.Primary()
	p.route(r, stragglers, old)
	p.Promote(r.t)
	p.route(r, moved, p.Primary())
	time.Sleep(split)
	old.Kill()
	p.announce(r)
	p.Rejoin(r.t)
}

// promoteLagging needs a primary that commits without its standby.
func (p pair) promoteLagging(r *run, _ draw) {
	standby := p.Standby()
	standby.Kill()
	time.Sleep(2 * takeHold) // for the holds that it knows to end
	release := r.holdOn()
	p.Primary().Kill()
	standby.Launch(r.t)
	standby.Await(r.t)
	p.Promote(r.t)
	p.announce(r)
	time.Sleep(2 * lease)
	release()
	p.Rejoin(r.t)
}
