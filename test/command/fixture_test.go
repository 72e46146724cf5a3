//go:build unix

package command_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	_ "github.com/baton/baton/store/all"
)

// sh returns the arguments of a baton run of a script.
func sh(script string, flagsAndName ...string) []string {
	return slices.Concat([]string{"run"}, flagsAndName, []string{"--", "sh", "-c", script})
}

// A job is a baton run whose standard input the test writes.
type job struct {
	*process
	stdin io.WriteCloser
}

func (h *host) job(args ...string) job {
	h.t.Helper()
	return h.piped(h.command(args...))
}

func (h *host) piped(cmd *exec.Cmd) job {
	h.t.Helper()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		h.t.Fatal(err)
	}
	j := job{h.launch(cmd), stdin}
	h.t.Cleanup(func() { _ = stdin.Close() })
	return j
}

// ready starts a job and waits until its script has printed "ready".
func (h *host) ready(script string, flagsAndName ...string) job {
	h.t.Helper()
	j := h.job(sh(script, flagsAndName...)...)
	testserver.Eventually(h.t, "the command is ready", func() bool {
		select {
		case <-j.exited:
			h.t.Fatalf("exit code %d: %s", j.wait(), &j.stderr)
		default:
		}
		return strings.Contains(j.stdout.String(), "ready\n")
	})
	return j
}

// hold keeps a lock until finish.
func (h *host) hold(flagsAndName ...string) job {
	h.t.Helper()
	return h.ready("echo ready; cat", flagsAndName...)
}

// finish ends the job's input, and expects an exit code.
func (j job) finish(code int) {
	j.t.Helper()
	_ = j.stdin.Close()
	j.expect(code)
}

// says checks that the process wrote one message, which has these texts.
func (p *process) says(texts ...string) {
	p.t.Helper()
	got := p.stderr.String()
	if !strings.HasPrefix(got, "baton: ") || strings.HasPrefix(got, "baton: baton") || strings.Count(got, "\n") != 1 {
		p.t.Errorf("stderr is not one message: %q", got)
	}
	for _, text := range texts {
		if !strings.Contains(got, text) {
			p.t.Errorf("stderr lacks %q: %q", text, got)
		}
	}
}

// prints checks all output: this on stdout and nothing on stderr.
func (p *process) prints(want string) {
	p.t.Helper()
	if p.stdout.String() != want || p.stderr.String() != "" {
		p.t.Errorf("stdout %q and stderr %q, want only stdout %q", &p.stdout, &p.stderr, want)
	}
}

// locker is a Go client of the host's store. If that is local, it must exist.
func (h *host) locker() *baton.Locker {
	h.t.Helper()
	url := h.store
	if url == "" || url == "local" {
		url = "sqlite://" + filepath.Join(h.dir, ".local/state/baton/locks.db")
	}
	locker, err := baton.Open(h.t.Context(), url, baton.TTL(time.Minute), baton.Wait(time.Minute))
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func (h *host) lock(name string) *baton.Lock {
	h.t.Helper()
	lock, err := h.locker().Lock(h.t.Context(), name)
	if err != nil {
		h.t.Fatal(err)
	}
	return lock
}

func (h *host) claims(prefix string) (claims []baton.Claim) {
	h.t.Helper()
	if err := json.Unmarshal([]byte(h.run(0, "ls", "--json", prefix).stdout.String()), &claims); err != nil {
		h.t.Fatal(err)
	}
	return claims
}

// tokens lists the tokens of the claims, as ls orders them.
func (h *host) tokens(prefix string) (tokens []string) {
	h.t.Helper()
	for _, c := range h.claims(prefix) {
		tokens = append(tokens, strconv.FormatInt(c.Token, 10))
	}
	return tokens
}

// awaitClaims polls from this process, since a "baton ls" for each look would fill a core.
// Like ls, it does not count the claims of steps.
func (h *host) awaitClaims(prefix string, n int) {
	h.t.Helper()
	locker := h.locker()
	defer func() { _ = locker.Close() }()
	testserver.Eventually(h.t, strconv.Itoa(n)+" claims are listed", func() bool {
		claims, err := locker.List(h.t.Context(), prefix)
		if err != nil {
			h.t.Fatal(err)
		}
		return len(slices.DeleteFunc(claims, func(c baton.Claim) bool { return strings.HasSuffix(c.Name, " (step)") })) == n
	})
}

// removes runs a break, and checks its last message.
func (h *host) removes(who string, flagsAndName ...string) *process {
	h.t.Helper()
	p := h.run(0, append([]string{"break"}, flagsAndName...)...)
	lines := strings.SplitAfter(p.stderr.String(), "\n")
	if len(lines) < 2 || !strings.Contains(lines[len(lines)-2], ": removed "+who) {
		h.t.Errorf("stderr does not end with the removal of %q: %q", who, &p.stderr)
	}
	return p
}

func (h *host) expectFree(prefix string) {
	h.t.Helper()
	if claims := h.claims(prefix); len(claims) > 0 {
		h.t.Errorf("left locked: %+v", claims)
	}
}

func (h *host) write(name, content string, mode os.FileMode) string {
	h.t.Helper()
	// A child that inherited the open file would make it "busy" to execute.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := filepath.Join(h.dir, name)
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		h.t.Fatal(err)
	}
	return path
}

// read returns a file's content, which is empty if it does not exist.
func (h *host) read(name string) string {
	h.t.Helper()
	content, err := os.ReadFile(filepath.Join(h.dir, name))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		h.t.Fatal(err)
	}
	return string(content)
}

// pid waits for a script to write a process ID to a file.
func (h *host) pid(name string) int {
	h.t.Helper()
	testserver.Eventually(h.t, name+" is written", func() bool { return strings.HasSuffix(h.read(name), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(h.read(name)))
	if err != nil {
		h.t.Fatal(err)
	}
	return pid
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

func kill(t *testing.T, pid int, sig syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, sig); err != nil {
		t.Fatal(err)
	}
}

// The exit codes that the manual promises.
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 76
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)
