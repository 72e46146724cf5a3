package chaos

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/chaos/worker"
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
	name    string
	class   class
	cutsOff bool // the worker may not hear from the store
	inject  func(*host, draw) error
}

var killWorker = hostFault{"kill worker", workerClass, false, func(h *host, _ draw) error {
	h.kill()
	return h.start()
}}

var pauseWorker = hostFault{"pause worker", workerClass, true, func(h *host, d draw) error {
	h.signal(syscall.SIGSTOP)
	time.Sleep(d.length)
	h.signal(syscall.SIGCONT)
	return nil
}}

var linkFaults = []hostFault{
	onLink("drop", func(h *host, _ draw) { h.link.Drop() }),
	onLink("drop requests", func(h *host, _ draw) { h.link.DropRequests() }),
	onLink("drop replies", func(h *host, _ draw) { h.link.DropReplies() }),
	{"delay", linkClass, false, func(h *host, d draw) error {
		h.link.Delay(d.length/4, d.length/8)
		return heal(h, d)
	}},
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
	return hostFault{name, linkClass, true, func(h *host, d draw) error {
		harm(h, d)
		return heal(h, d)
	}}
}

func heal(h *host, d draw) error {
	time.Sleep(d.length)
	h.link.Heal()
	return nil
}

// A serverFault harms the store. One is over before the next begins.
type serverFault struct {
	name     string
	class    class
	inject   func(*run, draw)
	claims   fate
	released role
	// noNewcomers keeps the hosts' own faults from starting workers meanwhile.
	noNewcomers bool
}

var breakLocks = serverFault{name: "break", class: serverClass, claims: broken, inject: func(r *run, d draw) {
	r.holdOn(d)
	for _, h := range r.hostsWhere(func(h *host) bool { return h.released }) {
		h.linger(lease) // on ZooKeeper it cannot be told, so it must finish within the wait
	}
	r.breakAll()
}}

// breakAll breaks every name at once, and tries again after an outage.
func (r *run) breakAll() {
	operator := r.operator()
	defer func() { _ = operator.Close() }()
	ctx, cancel := context.WithTimeout(r.t.Context(), hangLimit)
	defer cancel()
	var breaks errgroup.Group
	for i := range r.job.Names {
		breaks.Go(func() error {
			for {
				if err := operator.Break(ctx, worker.LockName(i)); !errors.Is(err, baton.ErrUnavailable) || !sleep(ctx, takeHold) {
					return err
				}
			}
		})
	}
	check(r.t, breaks.Wait())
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
		r.holdOn(d)
		r.restart(r.failover, leader)
	}},
	{name: "pause leader", class: leaderClass, inject: func(r *run, d draw) {
		leader := r.leader(d)
		r.holdOn(d)
		pause(r.failover, leader)
	}},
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
