//go:build unix

package command_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/s3server"
	"github.com/baton/baton/internal/testing/testserver"
)

// binDir holds the baton that the tests run.
var binDir string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "baton-bin-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binDir = dir
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags", "-s -w -X main.version=v0.0.0-test", "-o", dir, "github.com/baton/baton/cmd/baton")
	build.Dir = "../.." // the main module, whose dependencies this one does not all have
	if out, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	m.Run()
}

// A host is where a test runs programs: a directory that is also their home,
// with baton on the PATH.
type host struct {
	t     *testing.T
	dir   string
	store string
	env   []string
}

// newHost sets BATON_STORE to store, unless that is empty.
func newHost(t *testing.T, store string) *host {
	dir := t.TempDir()
	env := []string{"PATH=" + binDir + ":" + os.Getenv("PATH"), "HOME=" + dir}
	if store != "" {
		env = append(env, "BATON_STORE="+store)
	}
	return &host{t, dir, store, append(env, s3server.Env...)}
}

// command prepares baton in a session of its own, away from the terminal that
// the tests may have.
func (h *host) command(args ...string) *exec.Cmd {
	return h.program(filepath.Join(binDir, "baton"), args...)
}

func (h *host) program(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env = h.dir, h.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// start runs baton in the background.
func (h *host) start(args ...string) *process { return h.launch(h.command(args...)) }

// run runs baton, and fails the test unless it exits with code.
func (h *host) run(code int, args ...string) *process {
	h.t.Helper()
	return h.start(args...).expect(code)
}

// launch starts cmd, and kills it when the test ends.
func (h *host) launch(cmd *exec.Cmd) *process {
	h.t.Helper()
	p := &process{t: h.t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	}
	if err := cmd.Start(); err != nil {
		h.t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	h.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		// Hundreds that were killed here with nothing to say would bury the failure.
		if code := p.wait(); h.t.Failed() && (code != -1 || p.stdout.String()+p.stderr.String() != "") {
			h.t.Logf("%.200q: exit code %d\nstdout: %.500s\nstderr: %.500s", cmd.Args[1:], code, &p.stdout, &p.stderr)
		}
	})
	return p
}

// A process is a running program and what it has written so far.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
	exited         chan struct{}
}

func (p *process) signal(sig syscall.Signal) {
	p.t.Helper()
	if err := testserver.Signal(p.cmd.Process, sig); err != nil {
		p.t.Fatalf("%v: %v\n%s", sig, err, &p.stderr)
	}
}

// wait returns the exit code, or -1 after a signal, once the output has ended.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(5 * time.Minute):
		p.t.Fatalf("%q does not end\n%s", p.cmd.Args, &p.stderr)
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) expect(code int) *process {
	p.t.Helper()
	if got := p.wait(); got != code {
		p.t.Fatalf("%q: exit code %d, want %d\nstdout: %s\nstderr: %s", p.cmd.Args[1:], got, code, &p.stdout, &p.stderr)
	}
	return p
}

// A transcript is output that can be read while it is written.
type transcript struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buf.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buf.String()
}

// await waits until text has been written.
func (s *transcript) await(t *testing.T, text string) {
	t.Helper()
	seen := false
	defer func() {
		if !seen {
			t.Logf("the output is %q", s)
		}
	}()
	testserver.Eventually(t, fmt.Sprintf("the output has %q", text), func() bool { return strings.Contains(s.String(), text) })
	seen = true
}

func TestVersion(t *testing.T) {
	t.Parallel()
	for _, spelling := range []string{"--version", "version"} {
		newHost(t, "").run(0, spelling).prints("baton version v0.0.0-test\n")
	}
}
