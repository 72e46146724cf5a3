//go:build unix

package command_test

import (
	"syscall"
	"testing"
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
	h.holdByPipe("--ttl", "1h", "--grace", "1", "--max-hold", "1", "lost").expect(exitLost).says("MaxHold")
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
	h.run(0, "break", "--force", "x")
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
