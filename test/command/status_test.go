//go:build unix

package command_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// claimAs has an owner hold some names, and then wait for others until the test ends.
func (h *host) claimAs(locker *baton.Locker, owner, holds, waits string) {
	h.t.Helper()
	for name := range strings.FieldsSeq(holds) {
		if _, err := locker.Lock(h.t.Context(), name, baton.Owner(owner)); err != nil {
			h.t.Fatal(err)
		}
	}
	for name := range strings.FieldsSeq(waits) {
		go func() { _, _ = locker.Lock(h.t.Context(), name, baton.Owner(owner), baton.Wait(time.Hour)) }()
	}
}

func TestStatusPutsTheWorstFirst(t *testing.T) {
	t.Parallel()
	h := newHost(t, redisserver.Start(t).URL())
	h.run(0, "status").prints("No lock is held.\n")
	locker := h.locker()
	h.claimAs(locker, "web\x1b", "z y a b c d e f g h i j", "")
	h.claimAs(locker, "late", "", "a j j")
	h.awaitClaims("", 15)
	find(t, `^12 holding, 3 waiting.\n\nLongest queues:\nNAME .*\nj +2 +\w+ +"web\\x1b" \(token \d+\)\na +1 .*\n\n`+
		`Oldest holds:\nNAME .*\nz .*\ny .*\n(.*\n){8}and 2 more`, h.output("baton status"))

	var got struct {
		Locks []struct {
			Name             string
			Holders, Waiters []baton.Claim
		}
	}
	if err := json.Unmarshal([]byte(h.output("baton status --json")), &got); err != nil || len(got.Locks) != 12 ||
		got.Locks[0].Name != "j" || len(got.Locks[0].Waiters) != 2 || got.Locks[2].Name != "z" {
		t.Errorf("got %+v, %v", got, err)
	}
	h.run(exitUsage, "status", "").says("name")
}

func TestStatusShowsADeadlockOfTwoScriptsAsItIsAfterTheWatch(t *testing.T) {
	t.Parallel()
	h := newHost(t, redisserver.Start(t).URL())
	for _, names := range []string{"ab", "ba"} {
		h.start(sh("until [ -e go ]; do sleep 0.05; done; baton run --ttl 1m "+names[1:]+" -- true", "--ttl", "1m", names[:1])...)
	}
	h.awaitClaims("", 2)
	h.shell("touch go").expect(0)
	h.awaitClaims("", 4)
	h.run(0, "run", "-n", "--min-hold", "4s", "passing", "--", "true")
	text := h.output("baton status")
	if find(t, `Possible deadlocks:\n- \S+ waits for [ab], which \S+ holds`, text); strings.Contains(text, "passing") {
		t.Errorf("a lock that has ended is shown:\n%s", text)
	}
}

func TestStatusShowsDeadlocksAndNotABusyService(t *testing.T) {
	t.Parallel()
	h := newHost(t, redisserver.Start(t).URL())
	locker := h.locker()
	h.claimAs(locker, "one", "a", "")
	h.claimAs(locker, "two", "b", "a")
	h.claimAs(locker, "one", "", "b")
	h.claimAs(locker, "self", "c", "c")
	h.claimAs(locker, "victim", "d", "a")
	h.awaitClaims("", 8)
	var workers sync.WaitGroup
	t.Cleanup(workers.Wait)
	for range 4 {
		workers.Go(func() {
			for t.Context().Err() == nil {
				_ = locker.Do(t.Context(), "hot", func(context.Context) error {
					time.Sleep(50 * time.Millisecond)
					return nil
				}, baton.Owner("busy"))
			}
		})
	}
	all, one, bystander := h.start("status"), h.start("status", "c", "--json"), h.start("status", "d")
	find(t, `\nPossible deadlocks:\n- one waits for b, which two holds \(token \d+\)\n  two waits for a, which one holds \(token \d+\)\n`+
		`- self waits for c, which it holds itself \(token \d+\)\nNone of these moved`, all.expect(0).stdout.String())
	var got struct {
		Cycles [][]struct{ Waiter, Holder baton.Claim } `json:"possible_deadlocks"`
	}
	if err := json.Unmarshal([]byte(one.expect(0).stdout.String()), &got); err != nil || len(got.Cycles) != 1 || got.Cycles[0][0].Holder.Owner != "self" {
		t.Errorf("got %+v, %v", got, err)
	}
	if text := bystander.expect(0).stdout.String(); strings.Contains(text, "deadlock") {
		t.Errorf("got:\n%s", text)
	}
}

// expectStepShown runs a step, and checks what ls says during it and after it.
func (h *host) expectStepShown(name, handle string) job {
	h.t.Helper()
	find(h.t, `holding .* handle, no step is running\n$`, h.output("baton ls "+name))
	step := h.hold("--held", handle)
	want := fmt.Sprintf(":%d\n", step.cmd.Process.Pid)
	var table string
	testserver.Eventually(h.t, "the step is shown", func() bool {
		table = h.output("baton ls " + name)
		return strings.HasSuffix(table, want)
	})
	find(h.t, `^NAME .*\n\S+ +holding .* handle, step running in \S+\n$`, table)
	return step
}

func TestACancelledStepIsSoonShownAsGone(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "1h", "--limit", "2", "x")
	step := h.expectStepShown("x", handle)
	h.acquire("--ttl", "1h", "--limit", "2", "x")
	find(t, `step running in .*\n.* no step is running\n`, h.output("baton status x"))
	step.signal(syscall.SIGKILL)
	locker := h.locker()
	testserver.Eventually(t, "the step's claim lapses", func() bool {
		holders, err := locker.Holders(t.Context(), "x (step)")
		return err == nil && len(holders) == 0
	})
	find(t, `no step is running\n.* no step is running\n`, h.output("baton status x"))
}

func TestLsTellsABrokenHoldFromAMinHold(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	holder := h.ready(`trap 'echo told' TERM; echo ready; until read line; do :; done`, "--grace", "5m", "x")
	breaker := h.start("break", "x")
	holder.stderr.await(t, "it was broken")
	find(t, `\nx +ending .* broken, or finished with a --min-hold\n`, h.output("baton ls"))
	_, _ = holder.stdin.Write([]byte("\n"))
	holder.expect(exitLost)
	breaker.expect(0)
}
