package command_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
)

// pipeline keeps one hold through four processes, while a rival tries throughout.
func (r rig) pipeline() {
	if !r.features.Handles {
		r.run(exitUsage, "acquire", "--ttl", "1m", r.name).says("cannot keep a lock")
		r.expectFree(r.name)
		return
	}
	handle := r.acquire("--ttl", "1m", r.name)
	awaitRefusal, stop := r.rival()
	defer stop()
	for step := range 4 {
		awaitRefusal()
		r.run(0, sh(`echo $BATON_NAME $BATON_TOKEN >> steps`, "--held", handle)...).prints("")
		if step == 1 {
			r.run(0, "renew", handle).prints("")
		}
	}
	awaitRefusal()
	stop()
	r.expectStepShown(r.name, handle).finish(0)
	r.run(0, "release", handle).prints("")

	next := r.lock(r.name)
	steps := r.read("steps")
	first, _, _ := strings.Cut(steps, "\n")
	token, _ := strconv.ParseInt(strings.TrimPrefix(first, r.name+" "), 10, 64)
	if steps != strings.Repeat(first+"\n", 4) || token <= 0 || token >= next.Token() {
		r.t.Errorf("the steps saw %q, and the next holder has token %d", steps, next.Token())
	}
	r.run(exitLost, "release", handle).says("lost")
	r.expectIntact(next)
}

// rival tries to take the name until it is stopped, and must never get it.
func (r rig) rival() (awaitRefusal, stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	locker := r.locker()
	var refusals atomic.Int64
	var trying sync.WaitGroup
	trying.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if _, err := locker.TryLock(r.t.Context(), r.name); !errors.Is(err, baton.ErrBusy) {
				r.t.Errorf("the rival got %v", err)
			}
			refusals.Add(1)
		}
	})
	awaitRefusal = func() {
		seen := refusals.Load()
		testserver.Eventually(r.t, "the rival has tried", func() bool { return refusals.Load() > seen+1 })
	}
	return awaitRefusal, func() {
		cancel()
		trying.Wait()
	}
}

// pipelineLost ends a hold between two steps: by a lapse, by a break, and by a
// release that leaves its claim in the store.
func (r rig) pipelineLost() {
	for _, ttl := range []string{"3", "1h"} {
		handle := r.acquire("--ttl", ttl, r.name)
		if ttl == "1h" {
			r.removes("", r.name)
		}
		next := r.lock(r.name)
		r.expectRefused(handle, exitLost, "lost")
		r.expectIntact(next)
	}
	handle := r.acquire("-w", "1m", "--ttl", "1m", "--min-hold", "1h", r.name)
	r.run(0, "release", handle)
	r.expectRefused(handle, exitLost, "lost")
	r.run(exitBusy, "run", "-n", r.name, "--", "true")
}

// expectIntact checks that a lock still excludes others, and unlocks it.
func (r rig) expectIntact(lock *baton.Lock) {
	r.t.Helper()
	if _, err := r.locker().TryLock(r.t.Context(), r.name); !errors.Is(err, baton.ErrBusy) {
		r.t.Errorf("the next holder was harmed: %v", err)
	}
	if err := lock.Unlock(r.t.Context()); err != nil {
		r.t.Error(err)
	}
}

func TestWatchdogCoversAStep(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	step := h.ready(stubborn, "--held", h.acquire("--ttl", "10", "x"))
	h.expectDeadBeforeSuccessor(step, "x")
}

// The deadline that counts is that of the name whose lease ends first.
func TestWatchdogCoversSeveralNames(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.expectDeadBeforeSuccessor(h.ready(stubborn, "a", "b"), "a", "b")
}

// expectDeadBeforeSuccessor stops the baton of a stubborn job.
func (h *host) expectDeadBeforeSuccessor(holder job, names ...string) {
	h.t.Helper()
	var successors []*process
	for _, name := range names {
		successors = append(successors, h.start(sh(successor, name)...))
	}
	holder.signal(syscall.SIGSTOP)
	for _, next := range successors {
		next.expect(0)
	}
	holder.signal(syscall.SIGCONT)
	holder.expect(exitLost).says("lost")
}

func TestNestedRunsBeyondTheFileLimitDoNotHang(t *testing.T) {
	t.Parallel()
	const runs = 22
	h := newHost(t, "local")
	h.write("script", fmt.Sprintf(`exec 3<&0
		for i in $(seq %d); do
			(baton run -s x -- sh -c 'echo in >> results; cat <&3' 2>> errors || echo $? >> results) &
		done
		wait
		baton run -s x -- echo later`, runs), 0o600)
	outer := h.piped(h.program("sh", "-c", "ulimit -n 24; exec baton run -s x -- sh script"))
	testserver.Eventually(t, "each run has begun or failed", func() bool { return len(strings.Fields(h.read("results"))) == runs })
	outer.finish(0)
	outer.prints("later\n")
	results := h.read("results")
	in, failed := strings.Count(results, "in\n"), strings.Count(results, "126\n")
	if in == 0 || failed == 0 || in+failed != runs || strings.Count(h.read("errors"), "open files") != failed {
		t.Errorf("results %q, errors %q", results, h.read("errors"))
	}
}

// A runner that was frozen wakes up after its step was started again elsewhere.
func TestStepThatLosesItsLeaseLeavesTheHoldToOtherSteps(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "6", "x")
	frozen := h.ready("echo $$ > pid; echo ready; exec sleep 600", "--held", handle)
	healthy := h.hold("--held", handle)
	frozen.signal(syscall.SIGSTOP)
	testserver.Eventually(t, "the frozen step is stopped", func() bool { return !alive(h.pid("pid")) })
	frozen.signal(syscall.SIGCONT)
	frozen.expect(exitLost).says("lost")
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	healthy.finish(0)
}
