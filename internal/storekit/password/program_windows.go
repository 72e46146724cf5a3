package password

import (
	"context"
	"os/exec"
	"syscall"
)

// Shell returns the command that runs a line. It gives the line as it is, since
// cmd.exe does not undo Go's quoting.
func Shell(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /d /s /c "` + line + `"`}
	return cmd
}

func isolate(*exec.Cmd) {}
