//go:build unix

package command_test

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/sqliteserver"
)

// acquire returns a handle.
func (h *host) acquire(flagsAndName ...string) string {
	h.t.Helper()
	out := h.run(0, append([]string{"acquire"}, flagsAndName...)...).stdout.String()
	if !regexp.MustCompile(`^[\w-]+\n$`).MatchString(out) {
		h.t.Fatalf("the handle is not one word: %q", out)
	}
	return strings.TrimSpace(out)
}

// usesOf lists every way to use a handle. The run leaves a file if it runs.
func usesOf(handle string) [][]string {
	return [][]string{sh("echo > ran", "--held", handle), {"renew", handle}, {"release", handle}}
}

// expectRefused checks that nothing can be done with a handle.
func (h *host) expectRefused(handle string, code int, says string) {
	h.t.Helper()
	for _, args := range usesOf(handle) {
		p := h.run(code, args...)
		p.says(says)
		if h.read("ran") != "" || len(handle) > 20 && strings.Contains(p.stderr.String(), handle) {
			h.t.Fatalf("%q ran, or showed the handle: %s", args, &p.stderr)
		}
	}
}

func TestBadHandleTouchesNoHold(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	good := h.acquire("--ttl", "1h", "x")
	before := h.claims("x")
	middle := len(good) / 2
	h.expectRefused("", exitUsage, "empty")
	h.expectRefused("x", exitUsage, "not a whole handle")
	h.expectRefused(good[:middle], exitUsage, "damaged or cut off")
	h.expectRefused(good[:middle]+"AAAA"+good[middle+4:], exitUsage, "damaged or cut off")
	h.expectRefused(strings.Replace(good, "baton1_", "baton2_", 1), exitUsage, "later version")
	h.expectRefused(newHost(t, sqliteserver.Start(t).URL()).acquire("--ttl", "1h", "x"), exitLost, "another store")
	// An unset variable without quotes leaves no argument at all.
	h.run(exitUsage, sh("echo > ran", "--held")...).says("handle is missing")
	h.run(exitUsage, "release").says("one handle")
	if after := h.claims("x"); len(after) != 1 || after[0] != before[0] || h.read("ran") != "" {
		t.Errorf("the hold went from %+v to %+v", before, after)
	}
	h.run(0, "release", " "+good+"\r\n").prints("")
	h.expectFree("")
}

func TestStepRenewsTheHoldAndKeepsItAfterAFailure(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "1h", "--limit", "2", "--owner", "build-7", "x")
	last := h.claims("x")[0]
	for code, args := range [][]string{{"renew", handle}, sh("exit 1", "--held", handle)} {
		h.run(code, args...).prints("")
		now := h.claims("x")[0]
		if !now.Expires.After(last.Expires) || now.Token != last.Token || now.Mode != "counted" || now.Owner != "build-7" {
			t.Errorf("after %q the hold went from %+v to %+v", args[0], last, now)
		}
		last = now
	}
}

func TestRunInsideAStepReenters(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "1h", "x")
	h.run(0, sh(`baton run -n --store "sqlite://$HOME/.local/state/baton/locks.db?" x -- echo in`, "--held", handle)...).prints("in\n")
	h.run(exitUsage, "run", "--held", handle, "--", "baton", "acquire", "--ttl", "1h", "x").says("enclosing run")
	h.run(0, "release", handle)
}

func TestStepEndsWhenItsBatonIsKilled(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "1h", "x")
	step := h.ready(`trap '' TERM; echo $$ > pid; echo ready; exec sleep 600`, "--held", handle, "--grace", "0.1")
	step.signal(syscall.SIGKILL)
	step.wait()
	if alive(h.pid("pid")) {
		t.Error("the step goes on")
	}
	h.run(0, "release", handle)
}

func TestStepReportsABreakAtItsEnd(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	step := h.hold("--held", h.acquire("--ttl", "1h", "x"))
	h.run(0, "break", "--force", "x")
	step.finish(exitLost)
	step.says("lost")
}

func TestMinHoldTravelsWithTheHandle(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(0, "release", h.acquire("-n", "--ttl", "1m", "--min-hold", "1d", "x"))
	if left := time.Until(h.claims("x")[0].Expires); left < 23*time.Hour {
		t.Errorf("the name is taken for %v", left)
	}
	h.run(exitBusy, "acquire", "-n", "--ttl", "1m", "x").says("busy")
}

func TestReleaseFreesAHoldThatIsPastItsMaxHold(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "1h", "--max-hold", "3", "x")
	time.Sleep(3 * time.Second)
	h.expectRefused(handle, exitLost, "MaxHold")
	h.expectFree("")
}

func TestHandleInPlaceOfANameTakesNoLock(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "1h", "x")
	h.run(exitUsage, sh("echo ran", handle)...).says("--held")
	h.run(exitUsage, "hold", handle).says("--held")
}

func TestLogNamesTheLockOfAHandleThatIsLost(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	handle := h.acquire("--ttl", "1h", "x")
	h.run(0, "break", "--force", "x")
	h.run(exitLost, "renew", "--log", "log", handle)
	if got := jsonLines[logEntry](t, h.read("log")); len(got) != 1 || got[0].Event != "loss" || got[0].Name != "x" {
		t.Errorf("got %+v", got)
	}
}

func TestHandleThatNobodyReadsIsReleased(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }()
	_ = reader.Close()
	cmd := h.command("acquire", "--ttl", "1h", "-n", "--min-hold", "1h", "x")
	cmd.Stdout = writer
	h.launch(cmd).expect(exitUnavailable)
	h.expectFree("")
}
