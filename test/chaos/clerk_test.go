package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/s3server"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/once"
	"github.com/baton/baton/test/released"
)

// A face is a way to guard orders.
type face string

const (
	onceFace  face = "once"
	proxyFace face = "proxy"
)

var faces = []face{onceFace, proxyFace}

const (
	// clerkEnv has the clerkJob, as JSON, of a test binary that stands in for a clerk.
	clerkEnv = "BATON_CHAOS_CLERK"
	// exitUnavailable ends a clerk that cannot open the store.
	exitUnavailable = 69
)

type clerkJob struct {
	Listen, Upstream string
	Wait             time.Duration
	NoMark           bool
}

var todaysCommand = sync.OnceValues(func() (string, error) { return released.Build(buildDir, "../..", "./cmd/baton") })

// A clerk is one process after another that guards orders at one address: baton proxy,
// or a server that uses package once.
type clerk struct {
	host *host
	addr string

	mu      sync.Mutex
	process *os.Process // the latest
	exited  chan struct{}
}

// hire keeps a clerk running until the test ends.
func hire(h *host, f face, command string, job clerkJob) *clerk {
	r := h.run
	job.Listen = testserver.Addr(r.t)
	c := &clerk{host: h, addr: job.Listen}
	text, err := json.Marshal(job)
	check(r.t, err)
	args := []string{command, "proxy", "--listen", job.Listen, "--upstream", job.Upstream,
		"--caller", "header:Authorization", "--ttl", lease.String(), "--wait", job.Wait.String()}
	if f == onceFace {
		self, err := os.Executable()
		check(r.t, err)
		args = []string{self}
	}
	var running sync.WaitGroup
	r.t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := r.t.Context(); ctx.Err() == nil; {
			cmd := new(testserver.Process).Command(r.t, args...)
			cmd.Env = append(append(os.Environ(), s3server.Env...),
				"BATON_STORE="+h.storeURL(), clerkEnv+"="+string(text), "GORACE=halt_on_error=1", "GOMAXPROCS=2")
			cmd.Stderr = r.log
			switch err := c.live(ctx, cmd); {
			case cmd.ProcessState != nil && cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL:
			case cmd.ProcessState.ExitCode() == exitUnavailable:
				sleep(ctx, lease/2)
			default:
				r.mishap(fmt.Sprintf("the %s clerk of %s ended by itself (%v); see workers.log", f, h.name, err))
				sleep(ctx, lease)
			}
		}
	})
	return c
}

func (c *clerk) live(ctx context.Context, cmd *exec.Cmd) error {
	exited := make(chan struct{})
	defer close(exited)
	c.mu.Lock()
	err := cmd.Start()
	if err == nil {
		c.process, c.exited = cmd.Process, exited
	}
	c.mu.Unlock()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, c.kill)()
	return cmd.Wait()
}

func (c *clerk) signal(sig syscall.Signal) (exited <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.process.Signal(sig) // it may have ended
	return c.exited
}

func (c *clerk) kill() { <-c.signal(syscall.SIGKILL) }

// keepFromStore loses what a clerk sends to the store until lift is called. If it has no link,
// or another fault has that, the clerk is paused instead. It must be killed before lift.
func (c *clerk) keepFromStore() (lift func()) {
	h := c.host
	if h.link == nil || !h.turn.TryLock() {
		c.signal(syscall.SIGSTOP)
		return func() {}
	}
	h.link.DropRequests()
	return func() {
		h.link.Reset()
		h.link.Heal()
		h.turn.Unlock()
	}
}

// unforgetting hides from package once all that a mark needs.
type unforgetting struct{ driver.Responses }

var (
	errDeclined = errors.New(declinedText)
	errCutShort = errors.New("the work was cut short")
)

// serveOnce is a clerk's process. It answers in the proxy's words.
func serveOnce(text string) error {
	var job clerkJob
	if err := json.Unmarshal([]byte(text), &job); err != nil {
		return err
	}
	opening, cancel := context.WithTimeout(context.Background(), hangLimit/3)
	locker, err := baton.Open(opening, os.Getenv("BATON_STORE"), baton.TTL(lease))
	if cancel(); err != nil {
		log.Print(err)
		os.Exit(exitUnavailable)
	}
	opts := []once.Option{once.Wait(job.Wait)}
	if job.NoMark {
		opts = append(opts, once.Responses(unforgetting{locker.Driver().(driver.Responses)}))
	}
	guard, err := once.New(locker, opts...)
	if err != nil {
		return err
	}
	return http.ListenAndServe(job.Listen, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payload, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		result, _, err := guard.Do(context.Background(), r.Header.Get("Idempotency-Key"), payload, func(ctx context.Context) ([]byte, error) {
			return callUpstream(ctx, job.Upstream, r.Header.Get(deliveryHeader))
		})
		switch {
		case err == nil || result != nil:
			w.WriteHeader(http.StatusCreated)
			_, _ = w.Write(result)
		case errors.Is(err, once.ErrNotKept):
			http.Error(w, "already processed", http.StatusGone)
		case errors.Is(err, once.ErrInterrupted):
			http.Error(w, "it may have been processed", http.StatusBadGateway)
		case errors.Is(err, errDeclined), errors.Is(err, errCutShort):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		case errors.Is(err, once.ErrInFlight), errors.Is(err, baton.ErrUnavailable), errors.Is(err, baton.ErrLost):
			http.Error(w, "not processed", http.StatusServiceUnavailable)
		default:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
}

// callUpstream returns an ordinary error when its lock is lost, and leaves it to package
// once to count that as an interruption.
func callUpstream(ctx context.Context, url, deliveryID string) (receipt []byte, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set(deliveryHeader, deliveryID)
	res, err := orderClient.Do(req)
	if err == nil {
		defer func() { _ = res.Body.Close() }()
		receipt, err = io.ReadAll(res.Body)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, errCutShort
	case err != nil:
		return nil, errors.Join(err, once.ErrInterrupted)
	case res.StatusCode != http.StatusCreated:
		return nil, errDeclined
	}
	return receipt, nil
}
