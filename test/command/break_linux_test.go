package command_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/testserver"
)

// slowToStop needs longer to stop than a revoked claim stays by itself.
const slowToStop = `trap '' TERM; (trap 'exit' TERM; echo ready; sleep 600 & wait); sleep 12; echo > stopped`

func TestABrokenCommandGetsItsGraceBeforeTheNextBegins(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*host) job{
		"run":    func(h *host) job { return h.ready(slowToStop, "--grace", "60", "x") },
		"step":   func(h *host) job { return h.ready(slowToStop, "--held", h.acquire("--ttl", "15m", "x")) },
		"nested": func(h *host) job { return h.ready(slowToStop, "--ttl", "1h", "x", "--", "baton", "run", "x") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, "local")
			holder, next := start(h), h.start(sh("test -e stopped", "x")...)
			if said := h.removes("", "x").stderr.String(); !strings.Contains(said, "waiting for") {
				t.Errorf("it did not say what it waited for: %q", said)
			}
			next.expect(0)
			holder.expect(exitLost)
		})
	}
}

func TestABrokenCommandIsDeadInTimeIfItsBatonFailsAfterItWasTold(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sig  syscall.Signal
		args string
	}{
		"stopped":         {syscall.SIGSTOP, "--grace 1h x"},
		"killed":          {syscall.SIGKILL, "--grace 1h x"},
		"one name of two": {syscall.SIGSTOP, "--grace 1h a x"},
		"nested":          {syscall.SIGSTOP, "--grace 1h x -- baton run --grace 1h x"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, "local")
			holder := h.ready(stubborn, strings.Fields(c.args)...)
			next, breaker := h.start(sh(successor, "x")...), h.start("break", "x")
			holder.stderr.await(t, "lost")
			time.Sleep(time.Second) // the message may be ahead of the order to the watchdog
			holder.signal(c.sig)
			breaker.expect(0)
			next.expect(0)
		})
	}
}

func TestACommandWhoseClaimHasGoneIsKilledWhateverItsGrace(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	holder := h.ready(stubborn, "--grace", "1h", "--owner", "web-2", "x")
	h.run(0, "break", "--force", "--token", h.tokens("x")[0], "x").says("removed web-2")
	h.expectFree("x")
	holder.expect(exitLost).says("lost")
	h.shell(successor).expect(0)
}

func TestBreakWaitsForTheProgramOfAHold(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	program := h.shell(`mkfifo out; { exec 4< out; read token <&4; echo ready >&2; cat <&4; sleep 12; echo > stopped; } | baton hold --ttl 1h x > out`)
	program.stderr.await(t, "ready")
	next := h.start(sh("test -e stopped", "x")...)
	h.removes("", "x")
	next.expect(0)
	program.expect(exitLost)
}

func TestADeadPipelineIsBrokenLongBeforeItsLeaseEnds(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.acquire("--ttl", "1h", "--owner", "build-7", "x")
	locker, breaker := h.locker(), h.start("break", "x")
	breaker.stderr.await(t, "waiting for build-7")
	// The store's own record does not depend on how fast this machine is.
	testserver.Eventually(t, "the claim has ten seconds at most", func() bool {
		claims, err := locker.Holders(t.Context(), "x")
		return err == nil && (len(claims) == 0 || time.Until(claims[0].Expires) <= 10*time.Second)
	})
	breaker.expect(0)
	h.expectFree("x")
}

func TestBreakOfSeveralHoldersSparesTheirSuccessors(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	quick, slow := h.hold("--limit", "2", "x"), h.ready(stubborn, "--limit", "2", "--grace", "5", "x")
	next := h.job(sh("echo ready; cat", "--limit", "2", "x")...)
	h.awaitClaims("x", 3)
	h.removes("", "x")
	quick.expect(exitLost)
	slow.expect(exitLost)
	next.stdout.await(t, "ready")
	next.finish(0)
}

func TestMinHoldOutlivesARunThatIsKilled(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	flags := []string{"-n", "--min-hold", "10m", "--ttl", "3", "x"}
	killed := h.hold(flags...)
	killed.signal(syscall.SIGKILL)
	killed.wait()
	time.Sleep(4 * time.Second) // its lease would have lapsed
	h.run(exitBusy, sh("echo ran", flags...)...)
}
