//go:build unix

package command_test

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestRunIsTransparent(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.job("run", "订单 1", "--", "sh", "-c", `cat; printf '[%s]' "$BATON_NAME" "$@"; echo oops >&2; exit 7`, "sh", "", "a b", "--", "-n", "\xff")
	_, _ = io.WriteString(j.stdin, "input ")
	j.finish(7)
	if out, errs := j.stdout.String(), j.stderr.String(); out != "input [订单 1][][a b][--][-n][\xff]" || errs != "oops\n" {
		t.Errorf("stdout %q, stderr %q", out, errs)
	}
	h.run(128+9, sh("kill -KILL $$", "x")...).prints("")
	h.expectFree("")
}

func TestCommandInheritsOpenFilesAndIgnoredSignals(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.launch(h.program("sh", "-c", `trap '' HUP; baton run x -- sh -c 'kill -HUP $$; echo three >&3; echo four >&4' 3>&1 4>&1`)).
		expect(0).prints("three\nfour\n")
}

func TestUnnamedStoreIsLocalAndSaysSo(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	holder := h.hold("--store", "local", "x")
	h.run(0, "run", "y", "--", "true").says("only this user on this machine")
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	if h.read(".local/state/baton/locks.db") == "" {
		t.Error("no file in the state folder")
	}
	h.env = append(h.env, "XDG_STATE_HOME="+filepath.Join(h.dir, "odd ?#% name"))
	h.run(0, "run", "-n", "x", "--", "true")
	if h.read("odd ?#% name/baton/locks.db") == "" {
		t.Error("no file under XDG_STATE_HOME")
	}
	holder.finish(0)
	holder.prints("ready\n")
}

func TestBusy(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	holder := h.hold("--owner", "web-2", "x")
	h.run(exitBusy, sh("echo > ran", "-n", "x")...).says(`lock "x"`, "busy", "web-2")
	h.run(exitBusy, sh("echo > ran", "-w", "2", "x")...).says("busy")
	h.run(3, sh("echo > ran", "-n", "-E", "3", "x")...).says("busy")
	h.run(0, sh("echo > ran", "-n", "-E", "0", "x")...).prints("")
	holder.finish(0)
	if h.read("ran") != "" {
		t.Error("a command ran without the lock")
	}
	h.expectFree("")
}

func TestSharedAndCounted(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.hold("-s", "data")
	h.run(0, "run", "-n", "-s", "data", "--", "true")
	h.run(exitBusy, "run", "-n", "data", "--", "true")
	h.hold("--limit", "2", "pool")
	h.hold("--limit", "2", "pool")
	h.run(exitBusy, "run", "-n", "--limit", "2", "pool", "--", "true")
}

func TestHoldOutlastsItsLease(t *testing.T) {
	t.Parallel()
	newHost(t, "local").run(0, sh("sleep 7; echo done", "--ttl", "3", "x")...).prints("done\n")
}

func TestLossOverridesTheCommandsCode(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.ready(`trap 'echo cleaned; exit 0' TERM; echo ready; read x`, "--grace", "2", "x")
	h.removes("", "x")
	j.expect(exitLost).says(`lock "x": lost`)
	if got := j.stdout.String(); got != "ready\ncleaned\n" {
		t.Errorf("the command had no time to clean up: %q", got)
	}
}

func TestSignalsArriveOnceAndNeverEscalate(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.ready(`for s in TERM USR1 USR2 QUIT; do trap "echo $s" $s; done; echo ready; until read x; do [ -d "$HOME" ] || exit; done`,
		"--grace", "0", "x")
	want := "ready\n"
	for _, step := range []struct {
		name   string
		sig    syscall.Signal
		target int // baton, or its whole group
	}{
		{"TERM", syscall.SIGTERM, 1}, {"USR1", syscall.SIGUSR1, 1}, {"TERM", syscall.SIGTERM, -1},
		{"QUIT", syscall.SIGQUIT, 1}, {"USR2", syscall.SIGUSR2, -1}, {"TERM", syscall.SIGTERM, 1},
	} {
		kill(t, step.target*j.cmd.Process.Pid, step.sig)
		want += step.name + "\n"
		j.stdout.await(t, want)
	}
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	_, _ = io.WriteString(j.stdin, "\n")
	j.expect(0).prints(want)
}

func TestLeftoversOfANormalExitAreLeftAlone(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(1, sh(`(until [ -e go ] || [ ! -d "$HOME" ]; do sleep 0.1; done; echo > survived) >/dev/null 2>&1 & exit 1`, "--grace", "0", "x")...)
	h.expectFree("")
	h.write("go", "", 0o600)
	testserver.Eventually(t, "the leftover goes on", func() bool { return h.read("survived") != "" })
}

func TestLeftoversOfAKilledCommandKeepTheLock(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.ready(`echo $$ > pid; sh -c 'trap "echo asked" TERM; echo ready; read x; read x; true'; true`, "--grace", "0", "x")
	kill(t, h.pid("pid"), syscall.SIGKILL)
	j.stdout.await(t, "asked")
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	j.finish(128 + 9)
	h.expectFree("")
}

func TestNestedRunReenters(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.write("token", "#!/bin/sh\necho $BATON_NAME $BATON_TOKEN\n", 0o700)
	otherURL := "sqlite://" + filepath.Join(h.dir, ".local/state/baton/locks.db")
	lines := strings.Split(h.run(0, sh(`set -e; ./token
		baton run -n x -- ./token
		baton run -n -s x -- baton run -n x -- ./token
		baton run -n y -- baton run -n x -- ./token
		baton run -n --store "`+otherURL+`" x -- ./token`, "x")...).stdout.String(), "\n")
	if len(lines) != 6 || strings.Join(lines, "\n") != strings.Repeat(lines[0]+"\n", 5) {
		t.Errorf("the tokens differ: %q", lines)
	}
	h.run(exitUsage, "run", "-s", "x", "--", "baton", "run", "x", "--", "true").says("shared", "exclusive")
	h.run(9, "run", "-s", "x", "--", "baton", "run", "-s", "x", "--", "sh", "-c", "exit 9")
	h.expectFree("")
}

func TestNestedRunInAnotherStoreDoesNotReenter(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.hold("x")
	h.run(exitBusy, "run", "--store", sqliteserver.Start(t).URL(), "x", "--", "baton", "run", "-n", "x", "--", "true")
}

func TestEndedHoldIsNotReentered(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	key := h.run(0, sh(`printf %s "$BATON_HELD"`, "-n", "--min-hold", "1h", "x")...).stdout.String()
	if key == "" {
		t.Fatal("the command got no key")
	}
	h.env = append(h.env, "BATON_HELD="+key)
	h.run(exitBusy, "run", "-n", "x", "--", "true")
}

func TestNestedRunKeepsTheHoldAfterTheOuterCommand(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.job(sh(`echo $$ > outer; exec 3<&0; mkfifo in; baton run x -- sh -c 'echo > in; cat <&3' & read x < in`, "x")...)
	outer := h.pid("outer")
	testserver.Eventually(t, "the outer command has ended", func() bool { return !alive(outer) })
	h.run(exitBusy, "run", "-w", "2", "x", "--", "true")
	j.finish(0)
	h.expectFree("")
}

// A run can get the key without being a descendant, as through tmux.
func TestNestedRunElsewhereEndsWithTheHold(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	outer := h.ready(`printf %s "$BATON_HELD" > key; echo ready; cat`, "x")
	h.env = append(h.env, "BATON_HELD="+h.read("key"))
	inner := h.hold("x")
	outer.signal(syscall.SIGKILL)
	inner.expect(exitLost).says("enclosing run")
}

func TestLs(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(0, "ls", "--json").prints("[]\n")
	const name, control = "a/\u202e\U000e0001", "c/\x1b[2J\n\u009b"
	h.hold("--owner", "\x1b]0;title\a", name)
	h.hold("--limit", "3", "b")
	h.lock(control)
	waiter := h.start("run", "-s", name, "--", "true")
	h.awaitClaims("a/", 2)

	host, _ := os.Hostname()
	first, second := h.claims("a/")[0], h.claims("a/")[1]
	if first.Name != name || first.State != "holding" || first.Mode != "exclusive" || !first.Expires.After(first.Since) ||
		second.State != "waiting" || second.Mode != "shared" || second.Token <= first.Token ||
		second.Owner != host+":"+strconv.Itoa(waiter.cmd.Process.Pid) {
		t.Errorf("got %+v and %+v", first, second)
	}
	table := h.run(0, "ls").stdout.String()
	if strings.ContainsAny(table, "\x1b\a") || strings.Count(table, "\n") != 5 ||
		!strings.Contains(table, `"a/\u202e\U000e0001"`) || !strings.Contains(table, `"c/\x1b[2J\n\u009b"`) || !strings.Contains(table, "counted/3") {
		t.Errorf("got %q", table)
	}
	if out := h.run(0, "ls", "--json").stdout.String(); strings.ContainsAny(out, "\x1b\u009b\U000e0001") {
		t.Errorf("got %q", out)
	}
	h.run(exitBusy, "run", "-n", name, "--", "true").says(`\u202e`, `\x1b]0;title\a`)

	h.run(0, "break", name)
	waiter.expect(0)
	h.run(0, "break", "never-held").says("nothing removed")
}

func TestHelpAndCompletion(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	for _, command := range []string{"", "run", "hold", "acquire", "renew", "release", "ls", "watch", "break", "doctor"} {
		if out := h.run(0, strings.Fields(command+" --help")...).stdout.String(); !strings.Contains(out, "Examples:\n") {
			t.Errorf("no examples in the help of %q:\n%s", command, out)
		}
	}
	h.launch(h.program("bash", "-c", `set -e; eval "$(baton completion bash)"; complete -p baton`)).expect(0)
	if out := h.run(0, "__complete", "run", "--min").stdout.String(); !strings.HasPrefix(out, "--min-hold") {
		t.Errorf("got %q", out)
	}
}
