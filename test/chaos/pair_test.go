package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/chaos/worker"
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
func (p pair) floats(h *host) bool { return p.urlOfBoth == nil || h.name == "B" }

func synchronousPostgres(t testing.TB) deployment {
	return postgresPair(pgserver.Synchronous(t)).deploySynchronous()
}

// semiSynchronousMySQL stops waiting for its replica after MariaDB's default time.
func semiSynchronousMySQL(t testing.TB) deployment {
	return mysqlPair(mysqlserver.SemiSynchronous(t, "--rpl-semi-sync-master-timeout=10000")).deploySynchronous()
}

func asynchronousPostgres(t testing.TB) deployment {
	return postgresPair(pgserver.Asynchronous(t)).deployAsynchronous()
}

func asynchronousMySQL(t testing.TB) deployment {
	return mysqlPair(mysqlserver.Asynchronous(t)).deployAsynchronous()
}

func (p pair) deploySynchronous() deployment {
	return p.deploy(p.killPrimary(), p.pausePrimary(), p.depose())
}

func (p pair) deployAsynchronous() deployment {
	killed := p.promoteLagging("kill primary ahead of its standby", (*testserver.Process).Kill)
	d := p.deploy(killed, p.promoteLagging("primary hangs ahead of its standby", (*testserver.Process).Pause))
	d.hazards = append(d.hazards, unguarded(killed, "failover_grace=0", "replication"), p.twoPrimaries("replication"))
	return d
}

func (p pair) deploy(failovers ...serverFault) deployment {
	d := deploy(p.Store)
	d.whole, d.grace = p.AwaitStandby, worker.Wait
	d.serverFaults = slices.Concat(d.serverFaults, failovers,
		[]serverFault{{name: "rebuild standby", class: serverClass, inject: func(r *run, _ draw) { p.Rejoin(r.t) }}})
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
func (p pair) route(r *run, hosts []*host, to string) {
	for _, h := range hosts {
		for _, addr := range p.Addrs {
			h.link.Redirect(r.t, addr, to)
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

func (p pair) killPrimary() serverFault {
	return serverFault{name: "kill primary", class: leaderClass, inject: func(r *run, d draw) {
		r.holdOn(d)
		p.Primary().Kill()
		p.Promote(r.t)
		p.announce(r)
		time.Sleep(d.length)
		p.Rejoin(r.t)
	}}
}

func (p pair) pausePrimary() serverFault {
	return serverFault{name: "pause primary, which wakes deposed", class: leaderClass, inject: func(r *run, d draw) {
		r.holdOn(d)
		old := p.Primary()
		old.Pause()
		p.Promote(r.t)
		p.announce(r)
		time.Sleep(d.length)
		old.Resume()
		time.Sleep(lease)
		p.Rejoin(r.t)
	}}
}

// split is how long two primaries run side by side. It is beyond the wait, and beyond
// a semi-synchronous time-out.
const split = worker.Wait + 2*lease

// depose leaves some workers with the old primary, also for new connections. The others
// keep their holds on the new one until those have lapsed on the old, where waiters
// then come first.
func (p pair) depose() serverFault {
	return serverFault{name: "depose a primary that some workers still reach", class: leaderClass, inject: func(r *run, d draw) {
		moved, stragglers := r.sides(d)
		for _, h := range moved {
			h.linger(split)
		}
		time.Sleep(2 * takeHold)
		old := p.Primary()
		p.route(r, stragglers, old.Addr)
		p.Promote(r.t)
		p.route(r, moved, p.Primary().Addr)
		time.Sleep(split)
		old.Kill()
		p.announce(r)
		p.Rejoin(r.t)
	}}
}

// twoPrimaries is depose where the old primary needs no standby. Only short leases lapse
// on it in time.
func (p pair) twoPrimaries(warning string) hazard {
	return hazard{serverFault: p.depose(), warning: warning, leases: slices.Repeat([]time.Duration{lease}, 3)}
}

// moveAddress deposes a primary that keeps its open connections. Workers hold on through
// those, while a new process reaches the new primary.
func (p pair) moveAddress() serverFault {
	return serverFault{name: "depose a primary that keeps its connections", class: leaderClass, released: absent, inject: func(r *run, d draw) {
		old := p.Primary()
		front := newAddress(r.t, old)
		p.route(r, r.hosts, front.addr)
		r.holdOn(draw{}) // a short lease lapses on the new primary meanwhile, and a long one would not
		p.Promote(r.t)
		front.server.Store(p.Primary())
		r.dismiss(r.newcomer(d))()
		time.Sleep(split)
		old.Kill()
		p.announce(r)
		p.Rejoin(r.t)
	}}
}

// promoteLagging loses a SQL primary that commits without its standby.
func (p pair) promoteLagging(name string, lose func(*testserver.Process)) serverFault {
	return serverFault{name: name, class: leaderClass, claims: forgotten, released: absent, inject: func(r *run, d draw) {
		p.holdAheadOfStandby(r, d)
		r.amidNewcomers(d, func() { p.replacePrimary(r, lose) })
		time.Sleep(r.forgot + worker.Wait + lease - now()) // the end of a primary that hangs would help the holder
		p.Rejoin(r.t)
	}}
}

// outlastWait loses a Redis primary that went on without its replica. A lone holder
// is also cut off, so only its own lease can tell it before the wait is over.
func (p pair) outlastWait() serverFault {
	return serverFault{name: "kill primary ahead of its replica", class: leaderClass, inject: func(r *run, d draw) {
		p.holdAheadOfStandby(r, d)
		if d.lone {
			defer r.longest().cutOff()()
		}
		p.replacePrimary(r, (*testserver.Process).Kill)
		time.Sleep(split)
		p.Rejoin(r.t)
	}}
}

func (p pair) holdAheadOfStandby(r *run, d draw) {
	p.Standby().Kill()
	time.Sleep(2 * takeHold) // for the holds that it knows to end
	r.holdOn(d)
}

func (p pair) replacePrimary(r *run, lose func(*testserver.Process)) {
	lose(p.Primary())
	p.Standby().Launch(r.t)
	p.Standby().Await(r.t)
	p.Promote(r.t)
	p.announce(r)
}
