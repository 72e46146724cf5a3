//go:build unix

package command_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// holdByPipe starts "baton hold" and waits for the token.
func (h *host) holdByPipe(flagsAndName ...string) job {
	h.t.Helper()
	j := h.job(append([]string{"hold"}, flagsAndName...)...)
	j.stdout.await(h.t, "\n")
	return j
}

func TestHoldLastsUntilItsInputCloses(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.holdByPipe("x")
	token := h.tokens("x")[0]
	h.run(exitBusy, "hold", "-n", "x").says("busy")
	j.finish(0)
	j.prints(token + "\n")
	h.expectFree("")
}

func TestHoldLeavesALostClaimToLapse(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.holdByPipe("--ttl", "1h", "--max-hold", "1", "lost").expect(exitLost).says("MaxHold")
	signalled := h.holdByPipe("--ttl", "1h", "--grace", "0.1", "signalled")
	signalled.signal(syscall.SIGTERM)
	signalled.expect(exitSignal + 15)
	if claims := h.claims(""); len(claims) != 2 {
		t.Errorf("the parents had no time to stop: %+v", claims)
	}
}

func TestHoldReportsALossThatTheReleaseReveals(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.holdByPipe("--ttl", "1h", "x")
	h.run(0, "break", "x")
	j.finish(exitLost)
}

func TestHoldStopsWaitingWhenItsInputCloses(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.hold("x")
	waiter := h.job("hold", "--ttl", "1h", "x")
	h.awaitClaims("x", 2)
	waiter.finish(exitBusy)
	if claims := h.claims("x"); len(claims) != 1 || waiter.stdout.String() != "" {
		t.Errorf("claims %+v, stdout %q", claims, &waiter.stdout)
	}
}

func TestHoldInsideARunReenters(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.ready("echo ready; baton hold x", "x")
	j.stdout.await(t, "ready\n"+h.tokens("x")[0]+"\n")
	j.finish(0)
}

func TestExamplesInOtherLanguages(t *testing.T) {
	t.Parallel()
	examples, err := filepath.Abs("../../examples")
	if err != nil {
		t.Fatal(err)
	}
	for language, prepare := range map[string]func(*host) []string{
		"python": func(h *host) []string {
			return []string{testserver.Program(h.t, "/usr/bin/python3", "python3"), examples + "/python/baton_lock.py"}
		},
		"java": func(h *host) []string {
			const quickStart = "-XX:TieredStopAtLevel=1"
			h.launch(h.program(testserver.Program(h.t, "javac"), "-J"+quickStart, "-d", ".", examples+"/java/BatonLock.java")).expect(0)
			return []string{testserver.Program(h.t, "java"), quickStart, "BatonLock"}
		},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, sqliteserver.Start(t).URL())
			argv := prepare(h)
			h.checkExample(func(steps string) *exec.Cmd { return h.program(argv[0], append(argv[1:], "x", steps)...) })
		})
	}
}

func (h *host) checkExample(example func(steps string) *exec.Cmd) {
	first := h.lock("x")
	short := h.launch(example("1"))
	h.awaitClaims("x", 2)
	token := h.tokens("x")[1]
	if short.stdout.String() != "" {
		h.t.Errorf("it began beside a Go holder: %q", &short.stdout)
	}
	if err := first.Unlock(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	short.expect(0).prints("working with token " + token + "\n")
	h.expectFree("x")

	long := h.launch(example("100000"))
	long.stdout.await(h.t, "working")
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	h.run(0, "break", "x")
	if out := long.expect(exitLost).stdout.String(); !strings.HasSuffix(out, "stopped: the lock is lost\n") {
		h.t.Errorf("it did not notice the loss: %q", out)
	}
}
