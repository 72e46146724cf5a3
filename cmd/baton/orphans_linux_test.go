package main

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/testing/testserver"
)

func TestMain(m *testing.M) { reapOrphansDuring(func() { os.Exit(m.Run()) }) }

func TestReapingOrphansLeavesAChildItsExitCode(t *testing.T) {
	child := exec.Command("sh", "-c", "exit 7")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	testserver.Eventually(t, "the child has ended", func() bool {
		return unix.Waitid(unix.P_PID, child.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) != unix.EINTR
	})

	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("sh", "-c", "sleep 0.1 >/dev/null 2>&1 & echo $!").Output()
	orphan, _ := strconv.Atoi(strings.TrimSpace(string(out)))
	if err != nil || orphan == 0 {
		t.Fatalf("got %q, %v", out, err)
	}
	testserver.Eventually(t, "the orphan is reaped", func() bool { return unix.Kill(orphan, 0) != nil })

	if err := child.Wait(); child.ProcessState.ExitCode() != 7 {
		t.Errorf("the child's end: %v", err)
	}
}
