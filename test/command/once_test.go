//go:build unix

package command_test

import (
	"bytes"
	"encoding/binary"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/runonce/results"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func (h *host) expectRuns(want string) {
	h.t.Helper()
	if got := h.read("runs"); got != want {
		h.t.Errorf("the runs were %q, want %q", got, want)
	}
}

func TestOnceRunsUntilASuccess(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(3, sh("echo failed >> runs; exit 3", "--once", "1d", "x")...).prints("")
	killed := h.ready("echo killed >> runs; echo ready; cat", "--once", "1d", "--ttl", "4", "x")
	killed.signal(syscall.SIGKILL)
	winner := h.ready("echo won >> runs; echo ready; cat", "--once", "1d", "x")
	h.run(exitBusy, sh("echo impatient >> runs", "-n", "--once", "1d", "x")...)
	waiter := h.start(sh("echo waited >> runs", "--once", "1d", "x")...)
	h.awaitClaims("x", 2)
	winner.finish(0)
	waiter.expect(0).prints("")

	// A run that has nothing to do does not need the lock.
	h.hold("x")
	h.run(0, sh("echo late >> runs", "-n", "--once", "1d", "x")...).prints("")
	h.run(0, sh("echo other >> runs", "--once", "1d", "y")...)
	h.expectRuns("failed\nkilled\nwon\nother\n")
}

func TestOnceRunsAgainAfterItsTime(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	testserver.Eventually(t, "it has run twice", func() bool {
		h.run(0, sh("echo ran >> runs", "--once", "0.3", "x")...)
		return h.read("runs") == "ran\nran\n"
	})
}

func TestOnceGoesByTheRunsOwnInterval(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(0, sh("echo first >> runs", "--once", "24d", "x")...)
	long := h.ready("echo shorter >> runs; echo ready; cat", "--once", "1ms", "x")
	waiter := h.start(sh("echo waited >> runs", "--once", "1ms", "x")...)
	h.awaitClaims("x", 2)
	long.finish(0)
	waiter.expect(0).prints("")
	h.run(0, sh("echo longer >> runs", "--once", "1d", "x")...).prints("")
	h.run(0, sh("baton run --once 1d x -- echo inner >> runs", "--once", "1ms", "x")...)
	h.expectRuns("first\nshorter\ninner\n")
}

func TestOnceSaysWhatIsWrongWithItsRecord(t *testing.T) {
	t.Parallel()
	h := newHost(t, sqliteserver.Start(t).URL())
	store := h.locker().Driver().(driver.Responses)
	future := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(48*time.Hour).UnixMicro()))
	for name, value := range map[string][]byte{
		"damaged": []byte("?"), "early": slices.Concat([]byte{1}, bytes.Repeat(future, 4), make([]byte, 8)),
	} {
		key := results.Hash([]byte("once"), []byte("baton run"), []byte(name)).String() + ":last"
		if err := store.SaveResponse(t.Context(), key, value, time.Hour); err != nil {
			t.Fatal(err)
		}
	}
	h.run(exitUnavailable, sh("echo ran >> runs", "--once", "1d", "damaged")...).says("--once record", "is damaged")
	h.run(0, sh("echo ran >> runs", "--once", "1d", "early")...).says("in the future", "clocks")
	h.expectRuns("")
}

func TestOnceDoesNotCountARunThatWasStopped(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	stopped := h.ready("trap 'exit 0' TERM; echo ready; read x", "--once", "1d", "x")
	h.run(0, "break", "x")
	stopped.expect(exitLost)
	h.run(0, sh("echo ran >> runs", "--once", "1d", "x")...)
	h.expectRuns("ran\n")
}

func TestOnceInsideOnceReentersAndTheOuterRunCounts(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	const inner = "baton run -n --once 1d x -- echo ran >> runs"
	h.run(3, sh(inner+" && exit 3", "--once", "1d", "x")...)
	h.run(0, sh(inner, "--once", "1d", "x")...)
	h.run(0, sh(inner, "x")...)
	h.expectRuns("ran\nran\n")
}
