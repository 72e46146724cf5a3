//go:build unix

package command_test

import (
	"strings"
	"syscall"
	"testing"
)

// inside returns a host whose runs are nested in a new run with these arguments.
func (h *host) inside(flagsAndName ...string) (nested *host, outer job) {
	h.t.Helper()
	outer = h.ready(`echo "$BATON_HELD"; echo ready; cat`, flagsAndName...)
	keys, _, _ := strings.Cut(outer.stdout.String(), "\n")
	return &host{h.t, h.dir, h.store, append(h.env[:len(h.env):len(h.env)], "BATON_HELD="+keys)}, outer
}

func TestSiblingRunsTakeTurns(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ outer, even, odd string }{
		"exclusive":      {"x", "x", "-s x"},
		"counted":        {"--limit 3 x", "--limit 3 x", "--limit 3 x"},
		"two names":      {"x y", "x y", "y x"},
		"a deeper level": {"x -- baton run x", "x", "x -- baton run -n x"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, "local")
			h.write("sum", "0\n", 0o600)
			h.script("add", "read n < sum; sleep 0.2; echo $((n + 1)) > sum")
			h.script("fan", "for i in 1 2 3; do baton run "+c.even+" -- ./add & baton run "+c.odd+" -- ./add & done; wait")
			h.shell("baton run " + c.outer + " -- ./fan").expect(0)
			if got := h.read("sum"); got != "6\n" {
				t.Errorf("the sum is %q", got)
			}
		})
	}
}

func TestTheWaitForATurnObeysTheFlagsAndIsReported(t *testing.T) {
	t.Parallel()
	h, outer := newHost(t, "local").inside("x")
	first := h.hold("x")
	h.run(exitBusy, sh("echo ran", "-n", "x")...).says("busy", "nested in the same hold")
	h.run(exitBusy, sh("echo ran", "-w", "0.2", "x")...).says("busy")
	h.run(exitBusy, "hold", "-n", "x").says("busy")
	interrupted, patient := h.start(sh("echo ran", "x")...), h.start(sh("echo ran", "x")...)
	interrupted.stderr.await(t, "take turns")
	interrupted.signal(syscall.SIGTERM)
	interrupted.expect(exitSignal + 15)
	patient.stderr.await(t, "take turns")
	if out := interrupted.stdout.String() + patient.stdout.String(); out != "" {
		t.Errorf("out of turn: %q", out)
	}
	first.finish(0)
	patient.expect(0).says("waiting for another run")
	h.shell("for i in $(seq 10); do baton run -n x -- true; done").expect(0).prints("")
	outer.finish(0)
}

func TestSiblingsInASharedHoldNeedNoTurns(t *testing.T) {
	t.Parallel()
	h, _ := newHost(t, "local").inside("-s", "x")
	h.hold("-s", "x")
	h.run(0, sh("echo ran", "-n", "-s", "x")...).prints("ran\n")
}

func TestAKilledSiblingKeepsItsTurnUntilItsCommandIsDead(t *testing.T) {
	t.Parallel()
	h, _ := newHost(t, "local").inside("x")
	first := h.ready(`trap '' TERM; echo $$ > pid; echo ready; exec sleep 600`, "--grace", "2", "x")
	next := h.start(sh(`! kill -0 $(cat pid) 2>/dev/null`, "x")...)
	first.signal(syscall.SIGKILL)
	next.expect(0)
}

func TestASiblingThatWaitsDoesNotRunAfterALoss(t *testing.T) {
	t.Parallel()
	h, outer := newHost(t, "local").inside("x")
	first, next := h.hold("x"), h.start(sh("echo ran", "x")...)
	next.stderr.await(t, "take turns")
	h.run(0, "break", "x")
	outer.expect(exitLost)
	first.expect(exitLost)
	if out := next.expect(exitLost).stdout.String(); out != "" {
		t.Errorf("got %q", out)
	}
}
