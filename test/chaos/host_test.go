package chaos

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/chaos/worker"
	"github.com/baton/baton/test/link"
)

// A host runs one worker process after another, on one Link.
type host struct {
	run      *run
	name     string
	lease    time.Duration
	released bool       // its workers are built from the released commit
	link     *link.Link // nil for a store with no server
	lives    uint64
	replies  chan worker.Report // Ready, Usage and Drained

	// reserved says that a fault of the store has chosen how long its holds last.
	reserved atomic.Bool
	// A fault that cuts the host off holds connected, and one that kills it holds alive,
	// until it is served again.
	connected, alive sync.Mutex
	// turn is held by whoever harms the host. It guards lives and the next three.
	turn   sync.Mutex
	cmd    *exec.Cmd
	killed chan struct{}
	exited chan struct{}

	mu     sync.Mutex
	orders io.Writer
}

func (h *host) start() error {
	if err := h.load(); err != nil {
		return err
	}
	return h.begin()
}

// load starts a process that does not touch the store until begin.
func (h *host) load() error {
	h.lives++
	j := h.run.job
	j.Host, j.Worker, j.Lease, j.Store = h.name, fmt.Sprint(h.name, ".", h.lives), h.lease, h.storeURL()
	j.Seed += h.lives<<32 + uint64(h.name[0])<<56
	j.Turns = j.Turns || !h.released
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	program, err := h.program()
	if err != nil {
		return err
	}
	cmd := new(testserver.Process).Command(h.run.t, program)
	cmd.Env = append(os.Environ(), worker.JobEnv+"="+string(text), "GORACE=halt_on_error=1")
	if full() {
		cmd.Env = append(cmd.Env, "GOMAXPROCS=1") // a hundred idle schedulers would fill the cores
	}
	cmd.Stderr = h.run.log
	orders, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	reports, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	h.cmd, h.killed, h.exited, h.replies = cmd, make(chan struct{}), make(chan struct{}), make(chan worker.Report, 2)
	h.mu.Lock()
	h.orders = orders
	h.mu.Unlock()
	go h.listen(reports)
	if _, ok := h.await(hangLimit); !ok {
		return fmt.Errorf("worker %s did not start", j.Worker)
	}
	return nil
}

func (h *host) storeURL() string {
	if h.link == nil {
		return h.run.withQuery(h.run.URL())
	}
	return h.run.withQuery(h.link.URL())
}

func (h *host) begin() error {
	h.send(worker.Order{Begin: true})
	if _, ok := h.await(hangLimit); !ok {
		return fmt.Errorf("worker %s.%d did not open the store", h.name, h.lives)
	}
	return nil
}

func (h *host) program() (string, error) {
	if h.released {
		return releasedWorker()
	}
	return os.Executable()
}

// listen lasts as long as the process. A crash or a data race is a violation.
func (h *host) listen(reports io.Reader) {
	defer close(h.exited)
	for in := json.NewDecoder(reports); ; {
		var line worker.Report
		if in.Decode(&line) != nil {
			break
		}
		switch {
		case line.Ready || line.Drained || line.Usage != nil:
			h.replies <- line
		case line.Detached != nil:
			h.heir(line.Detached.Hold).send(worker.Order{Attach: line.Detached})
		default:
			h.run.add(line)
		}
	}
	err := h.cmd.Wait()
	select {
	case <-h.killed:
	default:
		h.run.mishap(fmt.Sprintf("worker %s ended by itself (%v); see workers.log", h.name, err))
	}
}

// heir picks the host to go on with a hold, whatever state it is in. A long lease
// stays with its host, the only one that is shielded and knows when it is abandoned.
func (h *host) heir(held hold) *host {
	if h.lease > worker.Wait {
		return h
	}
	others := h.run.hostsWhere(func(o *host) bool { return o != h })
	return others[held.Token%int64(len(others))]
}

func (h *host) await(limit time.Duration) (worker.Report, bool) {
	select {
	case line := <-h.replies:
		return line, true
	case <-h.exited:
	case <-time.After(limit):
	}
	return worker.Report{}, false
}

// send may find the worker dead, which listen reports if it matters.
func (h *host) send(o worker.Order) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.orders != nil {
		_ = json.NewEncoder(h.orders).Encode(o)
	}
}

// linger keeps the worker in the holds that it has or gets for so long.
func (h *host) linger(d time.Duration) { h.send(worker.Order{Linger: now() + d}) }

func (h *host) signal(sig syscall.Signal) { _ = testserver.Signal(h.cmd.Process, sig) }

func (h *host) kill() {
	if h.cmd != nil {
		close(h.killed)
		h.signal(syscall.SIGKILL)
		<-h.exited
		h.cmd = nil
	}
}
