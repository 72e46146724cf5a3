package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/baton/baton/internal/testserver"
)

// A draw is the random part of one fault. Every fault takes the same numbers from
// its schedule, so a seed gives the same faults however the run goes.
type draw struct {
	kind   int
	rest   time.Duration // before the fault
	length time.Duration // up to one and a half leases
	node   int
	linger bool // holders stay for the fault, and a lease more
}

func (r *run) draw(rng *rand.Rand, kinds int) draw {
	upTo := func(d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
	return draw{
		kind: rng.IntN(kinds), rest: upTo(2 * r.rest), length: upTo(r.job.Lease * 3 / 2),
		node: rng.IntN(60), linger: rng.IntN(5) == 0 || r.job.Bug != "",
	}
}

func (d draw) pick(nodes []*testserver.Process) *testserver.Process { return nodes[d.node%len(nodes)] }

// A hostFault harms one worker or its link, and returns when that is over.
type hostFault struct {
	name   string
	inject func(*host, draw) error
}

var processFaults = []hostFault{
	{"kill worker", func(h *host, _ draw) error {
		h.kill()
		return h.start()
	}},
	{"pause worker", func(h *host, d draw) error {
		h.signal(syscall.SIGSTOP)
		time.Sleep(d.length)
		h.signal(syscall.SIGCONT)
		return nil
	}},
}

var linkFaults = []hostFault{
	onLink("drop", func(h *host, _ draw) { h.link.Drop() }),
	onLink("drop requests", func(h *host, _ draw) { h.link.DropRequests() }),
	onLink("drop replies", func(h *host, _ draw) { h.link.DropReplies() }),
	onLink("delay", func(h *host, d draw) { h.link.Delay(d.length/4, d.length/8) }),
	onLink("reset", func(h *host, _ draw) { h.link.Refuse() }),
	onLink("lose replies", func(h *host, d draw) {
		h.link.DropReplies()
		time.Sleep(d.length / 4)
		h.link.Reset()
	}),
	onLink("late reply, then drop", func(h *host, _ draw) {
		h.link.Delay(0, h.run.job.Lease*2/5)
		time.Sleep(h.run.job.Lease / 2)
		h.link.DropRequests()
		time.Sleep(h.run.job.Lease / 2)
	}),
}

var dropOneNode = onLink("drop one node", func(h *host, d draw) { h.link.To(d.pick(h.run.Nodes).Addr).Drop() })

func onLink(name string, harm func(*host, draw)) hostFault {
	return hostFault{name, func(h *host, d draw) error {
		harm(h, d)
		time.Sleep(d.length)
		h.link.Heal()
		return nil
	}}
}

// A serverFault harms the store. One is over before the next begins.
type serverFault struct {
	name   string
	inject func(*run, draw)
}

var nodeFaults = []serverFault{
	{"restart server", func(r *run, d draw) { r.restart(sleeping(d.length/2), r.node(d)) }},
	{"pause server", func(r *run, d draw) { pause(sleeping(d.length), r.node(d)) }},
}

var restartAll = serverFault{"restart all servers", func(r *run, d draw) { r.restart(sleeping(d.length/2), r.Nodes...) }}

var leaderFaults = []serverFault{
	{"kill leader", func(r *run, d draw) { r.restart(r.awaitFailover, r.leader(d)) }},
	{"pause leader", func(r *run, d draw) { pause(r.awaitFailover, r.leader(d)) }},
}

// laggingFailover kills a Redis primary whose replicas lack its latest writes.
var laggingFailover = serverFault{"kill leader ahead of its replicas", func(r *run, d draw) {
	primary := r.leader(d)
	client := testserver.RedisClient(r.t, primary)
	// The ACL keeps the replicas from connecting again, and ends with the process.
	conn := client.Conn()
	defer func() { _ = conn.Close() }()
	ctx := context.Background()
	check(r.t, conn.Do(ctx, "ACL", "SETUSER", "default", "-psync", "-sync").Err())
	check(r.t, conn.ClientKillByFilter(ctx, "TYPE", "replica").Err())
	time.Sleep(200 * time.Millisecond)
	for _, h := range r.hosts[:len(r.hosts)/2] {
		h.send(order{Linger: now() + r.failover + r.job.Lease/2})
	}
	time.Sleep(100 * time.Millisecond)
	r.restart(r.awaitFailover, primary)
}}

func (r *run) leader(d draw) *testserver.Process {
	var leaders []*testserver.Process
	testserver.Eventually(r.t, "there is a leader", func() bool {
		leaders = r.leaders()
		return len(leaders) > 0
	})
	return d.pick(leaders)
}

// node picks a server for a fault that may end in the middle of a failover.
func (r *run) node(d draw) *testserver.Process {
	if r.replaced == nil {
		return d.pick(r.Nodes)
	}
	leader := r.leader(d)
	return d.pick(slices.DeleteFunc(slices.Clone(r.Nodes), func(p *testserver.Process) bool { return p == leader }))
}

// An absence returns when a server may come back.
type absence func(*testserver.Process)

func sleeping(length time.Duration) absence { return func(*testserver.Process) { time.Sleep(length) } }

func (r *run) awaitFailover(leader *testserver.Process) {
	time.Sleep(r.failover)
	if r.replaced != nil {
		testserver.Eventually(r.t, "the failover is complete", func() bool { return r.replaced(leader) })
	}
}

func (r *run) restart(down absence, servers ...*testserver.Process) {
	for _, server := range servers {
		server.Kill()
	}
	time.Sleep(100 * time.Millisecond)
	down(servers[0])
	for _, server := range servers {
		server.Launch(r.t)
	}
}

func pause(away absence, server *testserver.Process) {
	server.Pause()
	away(server)
	server.Resume()
}

// faults lists what can happen to a deployment.
func (d deployment) faults() (hosts []hostFault, servers []serverFault) {
	hosts = append(hosts, processFaults...)
	if len(d.Nodes) > 0 {
		hosts, servers = append(hosts, linkFaults...), append(servers, nodeFaults...)
	}
	if len(d.Nodes) > 1 {
		hosts = append(hosts, dropOneNode)
	}
	if len(d.Nodes) > 1 && d.replaced == nil {
		servers = append(servers, restartAll)
	}
	if d.leaders != nil {
		servers = append(servers, leaderFaults...)
	}
	if d.whole != nil {
		servers = append(servers, laggingFailover)
	}
	return hosts, servers
}
