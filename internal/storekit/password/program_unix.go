//go:build unix

package password

import (
	"context"
	"os/exec"
	"syscall"
)

// Shell returns the command that runs a line.
func Shell(ctx context.Context, line string) *exec.Cmd {
	return exec.CommandContext(ctx, "/bin/sh", "-c", line)
}

// isolate gives a program a session of its own, so that it cannot prompt on the
// terminal and all its processes can be killed.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
