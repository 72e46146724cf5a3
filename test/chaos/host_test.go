package chaos

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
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

	cmd    *exec.Cmd
	killed chan struct{}
	exited chan struct{}

	mu     sync.Mutex
	orders io.Writer
}

func (h *host) start() error {
	h.lives++
	j := h.run.job
	j.Host, j.Worker, j.Lease, j.Store = h.name, fmt.Sprint(h.name, ".", h.lives), h.lease, h.run.URL()
	j.Seed += h.lives<<32 + uint64(h.name[0])<<56
	if h.link != nil {
		j.Store = h.link.URL()
	}
	if h.released && len(h.run.releasedUnsafe) > 0 {
		j.Registers = "" // its unsafe holds would get the writes of others refused
	}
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
	if _, ok := h.await(); !ok {
		return fmt.Errorf("worker %s did not open the store", j.Worker)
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

// heir picks the host to go on with a hold, whatever state it is in.
func (h *host) heir(held hold) *host {
	others := slices.DeleteFunc(slices.Clone(h.run.hosts), func(o *host) bool { return o == h || o.released })
	return others[held.Token%int64(len(others))]
}

func (h *host) await() (worker.Report, bool) {
	select {
	case line := <-h.replies:
		return line, true
	case <-h.exited:
	case <-time.After(hangLimit):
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
