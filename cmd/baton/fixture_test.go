//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testserver"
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
	cmd := h.command(args...)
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

func (h *host) claims(prefix string) (claims []baton.Claim) {
	h.t.Helper()
	if err := json.Unmarshal([]byte(h.run(0, "ls", "--json", prefix).stdout.String()), &claims); err != nil {
		h.t.Fatal(err)
	}
	return claims
}

func (h *host) awaitClaims(prefix string, n int) {
	h.t.Helper()
	testserver.Eventually(h.t, strconv.Itoa(n)+" claims are listed", func() bool { return len(h.claims(prefix)) == n })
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
