//go:build unix

package command_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestBadInput(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	const garbage = "This file is no database, and it must stay as it is, down to its last byte.\n"
	corrupt := h.write("corrupt.db", strings.Repeat(garbage, 100), 0o600)
	h.write("plain", "echo > ran\n", 0o600)
	h.write("unknown", "\x00\x01\x02", 0o700)
	mark := func(flagsAndName ...string) []string { return sh("echo > ran", flagsAndName...) }
	down := testserver.Addr(t)
	for _, c := range []struct {
		code int
		says string
		args []string
	}{
		{exitUsage, "lock name", mark("")},
		{exitUsage, "513 bytes", mark(strings.Repeat("n", 513))},
		{exitUsage, "UTF-8", mark("\xff")},
		{exitUsage, "NAME -- COMMAND", mark()},
		{exitUsage, "lock name", mark("x", "")},
		{exitUsage, "100 at most", mark(strings.Fields(strings.Repeat("x ", 101))...)},
		{exitUsage, "--held HANDLE", mark("--held", "h", "x")},
		{exitUsage, "--ttl does not go with --held", mark("--held", "h", "--ttl", "5")},
		{exitUsage, "needs --ttl", []string{"acquire", "x"}},
		{exitUsage, "no other process", []string{"hold", "--store", "memory://", "x"}},
		{exitUsage, "one name", mark("--once", "1d", "x", "y")},
		{exitUsage, "exclusive", mark("--once", "1d", "-s", "x")},
		{exitUsage, "above zero", mark("--once", "0", "x")},
		{exitUsage, "366d", mark("--once", "400d", "x")},
		{exitUsage, "above zero", []string{"break", "x", "--token", "0"}},
		{exitUsage, "--log", mark("--log", "no/folder", "x")},
		{exitUsage, "lock name", []string{"watch", ""}},
		{exitUsage, "months", mark("--ttl", "P1M", "x")},
		{exitUsage, "NAME -- COMMAND", []string{"run", "x", "true"}},
		{exitUsage, "NAME -- COMMAND", []string{"run", "x", "--"}},
		{exitUsage, "1m30s", mark("-w", "soon", "x")},
		{exitUsage, "negative", mark("--max-hold", "-1", "x")},
		{exitUsage, "TTL", mark("--ttl", "0", "x")},
		{exitUsage, "quarter", mark("--ttl", "3", "--grace", "1", "x")},
		{exitUsage, "quarter", mark("--grace", "2000000h", "x")},
		{exitUsage, "Limit", mark("--limit", "0", "x")},
		{exitUsage, "not both", mark("-s", "--limit", "2", "x")},
		{exitUsage, "not both", mark("-n", "-w", "1", "x")},
		{exitUsage, "--min-hold needs", mark("--min-hold", "5", "x")},
		{exitUsage, "0 to 255", mark("-E", "256", "x")},
		{exitUsage, "Owner", mark("--owner", strings.Repeat("o", 257), "x")},
		{exitUsage, `unknown flag: --\x1b`, mark("--\x1b", "x")},
		{exitUsage, "unknown command", []string{"lock"}},
		{exitUsage, `"redis://..."`, []string{"doctor", "redis://:hunter2@" + down}},
		{exitUsage, "unknown shorthand", mark("-store=redis://:hunter2@"+down, "x")},
		{exitUsage, "no other process", mark("--store", "memory://", "x")},
		{exitUsage, "baton ls --help", []string{"ls", "a", "b"}},
		{exitUsage, "lock name", []string{"break", ""}},
		{exitUsage, "--store is empty", mark("--store", "", "x")},
		{exitUsage, "scheme", mark("--store", down, "x")},
		{exitUsage, "unknown scheme", mark("--store", "mongo://u:hunter2@"+down, "x")},
		{exitUsage, "URL", mark("--store", "redis://u:hunter2%zz@"+down, "x")},
		{exitUsage, "colour", mark("--store", "redis://u:hunter2@"+down+"?colour=red", "x")},
		{exitUnavailable, "unavailable", mark("--store", "redis://u:hunter2@"+down, "x")},
		{exitUnavailable, "unavailable", []string{"ls", "--store", "redis://" + down}},
		{exitUnavailable, "refused", mark("--store", "sqlite://"+corrupt, "x")},
		{exitUnavailable, "refused", mark("--store", "sqlite://"+corrupt+"/below.db", "x")},
		{exitNotFound, "not found", []string{"run", "x", "--", "no-such-program"}},
		{exitNotFound, "no such file", []string{"run", "x", "--", "./no-such-program"}},
		{exitCannotRun, "permission denied", []string{"run", "x", "--", "./plain"}},
		{exitCannotRun, "directory", []string{"run", "x", "--", "/"}},
		{exitCannotRun, "format", []string{"run", "x", "--", "./unknown"}},
	} {
		p := h.run(c.code, c.args...)
		p.says(c.says)
		if p.stdout.String() != "" || strings.Contains(p.stderr.String(), "hunter2") || h.read("ran") != "" {
			t.Fatalf("%q: stdout %q, stderr %q, ran %q", c.args, &p.stdout, &p.stderr, h.read("ran"))
		}
	}
	h.expectFree("")
	if h.read("corrupt.db") != strings.Repeat(garbage, 100) {
		t.Error("the corrupt file was changed")
	}
}

func TestWrongPassword(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t)
	if err := redisserver.Client(t, store.Nodes[0]).ConfigSet(t.Context(), "requirepass", "right").Err(); err != nil {
		t.Fatal(err)
	}
	h := newHost(t, "redis://:right@"+store.Addrs[0]+"?restart_grace=0")
	p := h.run(exitUnavailable, sh("echo ran", "-w", "1h", "--store", "redis://:hunter2@"+store.Addrs[0], "x")...)
	p.says("refused")
	if p.stdout.String() != "" || strings.Contains(p.stderr.String(), "hunter2") {
		t.Errorf("stdout %q, stderr %q", &p.stdout, &p.stderr)
	}
	h.expectFree("")
}

func TestUnwritableFile(t *testing.T) {
	t.Parallel()
	dir := testserver.Dir(t)
	file := filepath.Join(dir, "locks.db")
	h := newHost(t, "sqlite://"+file)
	h.run(0, "run", "x", "--", "true")
	for path, mode := range map[string]os.FileMode{file: 0o444, dir: 0o755, binDir: 0o755} {
		if err := os.Chmod(path, mode); err != nil {
			t.Fatal(err)
		}
	}
	cmd := h.command(sh("echo ran", "x")...)
	cmd.Dir = dir
	if os.Geteuid() == 0 { // root may write anything
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	p := h.launch(cmd).expect(exitUnavailable)
	p.says("refused")
	if p.stdout.String() != "" {
		t.Error("the command ran")
	}
}

func TestLeaseGrowsToFitTheGrace(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.hold("--grace", "PT1H", "x")
	if left := time.Until(h.claims("x")[0].Expires); left < 3*time.Hour {
		t.Errorf("the lease has %v left", left)
	}
}
