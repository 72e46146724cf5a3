package chaos

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/baton/baton/internal/testserver"
)

// A host runs one worker process after another, on one Link.
type host struct {
	run     *run
	name    string
	link    *testserver.Link // nil for a store with no server
	lives   uint64
	replies chan report // Ready, Usage and Drained

	cmd    *exec.Cmd
	killed chan struct{}
	exited chan struct{}

	mu     sync.Mutex
	orders io.Writer
}

func (h *host) start() error {
	h.lives++
	j := h.run.job
	j.Worker, j.Store = fmt.Sprint(h.name, ".", h.lives), h.run.URL()
	j.Seed += h.lives<<32 + uint64(h.name[0])<<56
	if h.link != nil {
		j.Store = h.link.URL()
	}
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := new(testserver.Process).Command(h.run.t, self)
	cmd.Env = append(os.Environ(), workerEnv+"="+string(text), "GORACE=halt_on_error=1")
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
	h.cmd, h.killed, h.exited, h.replies = cmd, make(chan struct{}), make(chan struct{}), make(chan report, 2)
	h.mu.Lock()
	h.orders = orders
	h.mu.Unlock()
	go h.listen(reports)
	if _, ok := h.await(); !ok {
		return fmt.Errorf("worker %s did not open the store", j.Worker)
	}
	return nil
}

// listen lasts as long as the process. A crash or a data race is a violation.
func (h *host) listen(reports io.Reader) {
	defer close(h.exited)
	for in := json.NewDecoder(reports); ; {
		var line report
		if in.Decode(&line) != nil {
			break
		}
		if line.Ready || line.Drained || line.Usage != nil {
			h.replies <- line
		} else {
			h.run.add(line)
		}
	}
	err := h.cmd.Wait()
	select {
	case <-h.killed:
	default:
		h.run.add(report{Surprise: fmt.Sprintf("worker %s ended by itself (%v); see workers.log", h.name, err)})
	}
}

func (h *host) await() (report, bool) {
	select {
	case line := <-h.replies:
		return line, true
	case <-h.exited:
	case <-time.After(patience):
	}
	return report{}, false
}

// send may find the worker dead, which listen reports if it matters.
func (h *host) send(o order) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = json.NewEncoder(h.orders).Encode(o)
}

func (h *host) signal(sig syscall.Signal) { _ = h.cmd.Process.Signal(sig) }

func (h *host) kill() {
	if h.cmd != nil {
		close(h.killed)
		h.signal(syscall.SIGKILL)
		<-h.exited
		h.cmd = nil
	}
}
