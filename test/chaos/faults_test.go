package chaos

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/baton/baton/internal/testing/testserver"
)

// A class is a column of the table of results.
type class string

const (
	workerClass class = "Worker"
	linkClass   class = "Link"
	serverClass class = "Server"
	leaderClass class = "Failover"
)

// A hostFault harms one worker or its link, and returns when that is over.
type hostFault struct {
	name   string
	class  class
	inject func(*host, draw) error
}

var killWorker = hostFault{"kill worker", workerClass, func(h *host, _ draw) error {
	h.kill()
	return h.start()
}}

var pauseWorker = hostFault{"pause worker", workerClass, func(h *host, d draw) error {
	h.signal(syscall.SIGSTOP)
	time.Sleep(d.length)
	h.signal(syscall.SIGCONT)
	return nil
}}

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
		h.link.Delay(0, lease*2/5)
		time.Sleep(lease / 2)
		h.link.DropRequests()
		time.Sleep(lease / 2)
	}),
}

var dropOneNode = onLink("drop one node", func(h *host, d draw) { h.link.To(d.pick(h.run.Nodes).Addr).Drop() })

func onLink(name string, harm func(*host, draw)) hostFault {
	return hostFault{name, linkClass, func(h *host, d draw) error {
		harm(h, d)
		time.Sleep(d.length)
		h.link.Heal()
		return nil
	}}
}

// A serverFault harms the store. One is over before the next begins.
type serverFault struct {
	name   string
	class  class
	inject func(*run, draw)
	// noNewcomers keeps workers from starting meanwhile, for a loss of data that
	// only a client from before can notice. The other case is a hazard.
	noNewcomers bool
}

var restartServer = serverFault{name: "restart server", class: serverClass, inject: func(r *run, d draw) {
	r.restart(d.length/2, d.pick(r.Nodes))
}}

var pauseServer = serverFault{name: "pause server", class: serverClass, inject: func(r *run, d draw) {
	pause(d.length, d.pick(r.Nodes))
}}

var restartAll = serverFault{name: "restart all servers", class: serverClass, inject: func(r *run, d draw) {
	r.restart(d.length/2, r.Nodes...)
}}

// leaderFaults are for a store that replaces a leader by itself.
var leaderFaults = []serverFault{
	{name: "kill leader", class: leaderClass, inject: func(r *run, d draw) {
		leader := r.leader(d)
		r.holdThrough(r.failover)
		r.restart(r.failover, leader)
	}},
	{name: "pause leader", class: leaderClass, inject: func(r *run, d draw) {
		leader := r.leader(d)
		r.holdThrough(r.failover)
		pause(r.failover, leader)
	}},
}

// holdThrough has the worker with the longest lease take locks now, and keep them
// through an outage of this length and a little more. That is when a store that
// forgets them grants them again.
func (r *run) holdThrough(outage time.Duration) {
	r.longest().linger(outage + lease)
	time.Sleep(takeHold)
}

func (r *run) longest() *host { return r.hosts[len(r.leases)-1] }

// sides splits the hosts for a fault in which they reach different servers.
func (r *run) sides(d draw) (moved, stragglers []*host) {
	for i, h := range r.hosts {
		if (i+d.node)%2 == 0 {
			moved = append(moved, h)
		} else {
			stragglers = append(stragglers, h)
		}
	}
	return moved, stragglers
}

func (r *run) leader(d draw) *testserver.Process {
	var leaders []*testserver.Process
	testserver.Eventually(r.t, "there is a leader", func() bool {
		leaders = r.leaders()
		return len(leaders) > 0
	})
	return d.pick(leaders)
}

func (r *run) restart(down time.Duration, servers ...*testserver.Process) {
	for _, server := range servers {
		server.Kill()
	}
	time.Sleep(100*time.Millisecond + down)
	for _, server := range servers {
		server.Launch(r.t)
	}
}

// restartEmpty restarts servers without the files that match these patterns.
func (r *run) restartEmpty(patterns []string, servers ...*testserver.Process) {
	for _, server := range servers {
		server.Kill()
		for _, pattern := range patterns {
			paths, err := filepath.Glob(filepath.Join(server.Dir, pattern))
			check(r.t, err)
			for _, path := range paths {
				check(r.t, os.RemoveAll(path))
			}
		}
	}
	for _, server := range servers {
		server.Launch(r.t)
	}
}

func pause(away time.Duration, server *testserver.Process) {
	server.Pause()
	time.Sleep(away)
	server.Resume()
}
