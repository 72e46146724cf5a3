package command_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

const subreaperName = "as-subreaper"

// init turns this program into its arguments, as a process that adopts orphans.
func init() {
	if os.Args[0] == subreaperName {
		const setChildSubreaper = 36
		if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
			panic(errno)
		}
		panic(syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
	}
}

// asProcessOne gives cmd a PID namespace. Where that is not allowed, cmd only
// adopts orphans as process 1 does.
func asProcessOne(cmd *exec.Cmd) *exec.Cmd {
	trial := exec.Command("true")
	trial.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if trial.Run() == nil {
		cmd.SysProcAttr = trial.SysProcAttr
	} else {
		cmd.Path, cmd.Args = "/proc/self/exe", append([]string{subreaperName, cmd.Path}, cmd.Args[1:]...)
	}
	return cmd
}

// healthChecks leaves orphans beside the program in its arguments, and waits for
// each to go. A zombie still takes signals.
const healthChecks = `(
	until [ -e started ]; do sleep 0.05; done
	for check in 1 2 3; do
		orphan=$(sleep 0.1 >/dev/null & echo $!)
		while kill -0 $orphan 2>/dev/null; do sleep 0.05; done
	done
	echo reaped
) & exec "$@"`

func TestProcessOneLeavesNoZombies(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, args ...string) (*host, job) {
		h := newHost(t, "local")
		j := h.piped(asProcessOne(h.program("sh", append([]string{"-c", healthChecks, "sh", filepath.Join(binDir, "baton")}, args...)...)))
		t.Cleanup(func() { _ = syscall.Kill(-j.cmd.Process.Pid, syscall.SIGKILL) })
		return h, j
	}
	t.Run("run", func(t *testing.T) {
		_, j := start(t, sh("touch started; cat; exit 7", "job")...)
		j.stdout.await(t, "reaped")
		j.finish(7)
	})
	t.Run("proxy", func(t *testing.T) {
		listen := testserver.Addr(t)
		h, j := start(t, "proxy", "--caller", "none", "--listen", listen, "--upstream", "http://"+testserver.Addr(t))
		j.stderr.await(t, listen)
		h.write("started", "", 0o600)
		j.stdout.await(t, "reaped")
		j.signal(syscall.SIGTERM)
		j.expect(0)
	})
}
