package command_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/baton/baton/internal/testing/testserver"
)

// A console is a program at a pseudo-terminal. All its output is in stdout.
type console struct {
	*process
	keyboard *os.File
}

func (h *host) console(cmd *exec.Cmd) console {
	h.t.Helper()
	keyboard, tty, err := pty.Open()
	if err != nil {
		h.t.Fatal(err)
	}
	defer func() { _ = tty.Close() }()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr.Setctty = true
	c := console{h.launch(cmd), keyboard}
	go func() { _, _ = io.Copy(&c.stdout, keyboard) }()
	h.t.Cleanup(func() { _ = keyboard.Close() })
	return c
}

// answer types keys once the prompt has appeared.
func (c console) answer(prompt, keys string) {
	c.t.Helper()
	c.stdout.await(c.t, prompt)
	if _, err := io.WriteString(c.keyboard, keys); err != nil {
		c.t.Fatal(err)
	}
}

const ctrlC, ctrlZ = "\x03", "\x1a"

func TestWaitingLine(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	holder := h.hold("--owner", "web\x1b[2J", "deploy")
	h.hold("deploy/other")
	second := h.start("run", "deploy", "--", "true")
	h.awaitClaims("deploy", 3)
	c := h.console(h.command(sh("echo started", "deploy")...))
	c.stdout.await(t, "2 ahead")
	second.signal(syscall.SIGTERM)
	c.stdout.await(t, "1 ahead")
	holder.finish(0)
	c.stdout.await(t, "started\r\n")
	c.expect(0)

	out := c.stdout.String()
	last := regexp.MustCompile(`\r(baton: waiting for deploy: 1 ahead, held for <=\w+s by "web\\x1b\[2J")\r( +)\r`).FindStringSubmatch(out)
	if last == nil || len(last[2]) < len(last[1]) || !strings.HasSuffix(out, " \rstarted\r\n") || strings.Contains(out, "\x1b") {
		t.Errorf("the line was not drawn, escaped and wiped: %q", out)
	}
}

func TestCtrlCWhileWaiting(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.hold("x")
	c := h.console(h.command(sh("echo > ran", "--ttl", "1h", "x")...))
	c.answer("1 ahead", ctrlC)
	c.expect(130)
	if claims := h.claims("x"); len(claims) != 1 || h.read("ran") != "" {
		t.Errorf("claims %+v, ran %q", claims, h.read("ran"))
	}
}

func TestCtrlCArrivesOnce(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	c := h.console(h.command(sh(`n=0; trap 'n=$((n+1)); echo count $n' INT; trap 'echo marker' USR1; echo ready
		until read x < /dev/tty; do [ -d "$HOME" ] || exit; done; exit $n`, "x")...))
	// With baton stopped, a second copy would come too late to merge with the first.
	c.stdout.await(t, "ready")
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	c.signal(syscall.SIGSTOP)
	c.answer("ready", ctrlC)
	c.stdout.await(t, "count 1")
	c.signal(syscall.SIGCONT)
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	c.signal(syscall.SIGUSR1)
	c.answer("marker", "\n")
	c.expect(1)
}

func TestCtrlCReachesACommandThatLeftTheJob(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	c := h.console(h.command("run", "x", "--", "setsid", "sh", "-c", "echo ready; exec sleep 600"))
	c.answer("ready", ctrlC)
	c.expect(130)
}

func TestInteractiveShellAsTheCommand(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	c := h.console(h.command("run", "x", "--", "bash", "--norc", "-i"))
	c.answer("", "sh -c 'echo $BATON_NAME-held; exec sleep 600'\n")
	c.answer("x-held", ctrlC)
	c.answer("^C\r\n", "exit 4\n")
	c.expect(4)
}

func TestJobControl(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.write("script", `echo $$ > pid; echo name?; read name; echo "hello $name"; exec sleep 600`, 0o600)
	c := h.console(h.program("bash", "--norc", "-i"))
	c.answer("", "baton run --ttl 8 x -- sh script\n")
	c.answer("name?", ctrlZ)
	// Until it has stopped, its read could take a key that is meant for the shell.
	testserver.Eventually(t, "the script is stopped", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", h.pid("pid")))
		return strings.Contains(string(stat), ") T ")
	})
	c.answer("Stopped", "fg\nworld\n")

	// A job that stays suspended loses the lock, and is dead by then.
	c.answer("hello world", ctrlZ)
	h.run(0, sh(`! kill -0 $(cat pid)`, "x")...)
	c.answer("", "fg; exit\n")
	c.expect(exitLost)
}
