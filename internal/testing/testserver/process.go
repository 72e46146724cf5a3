package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A Process is a server that a test can kill, pause and start again.
type Process struct {
	Args  []string     // the program and its arguments
	Addr  string       // where it serves clients
	Dir   string       // its working directory, from Dir; its output goes to a file there
	Ready func() error // nil once it serves
	// Unprivileged runs it as nobody when the test runs as root.
	Unprivileged bool

	mu     sync.Mutex
	cmd    *exec.Cmd
	exited chan struct{}
}

// Dir returns a directory that lasts until the test ends, and that an
// unprivileged server can be given.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "baton-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Start launches servers together, waits until all are ready, and kills them
// when the test ends.
func Start(t testing.TB, servers ...*Process) {
	t.Helper()
	for _, p := range servers {
		t.Cleanup(p.Kill)
		p.Launch(t)
	}
	for _, p := range servers {
		p.Await(t)
	}
}

// Launch runs the server, for the first time or after Kill, and does not wait.
func (p *Process) Launch(t testing.TB) {
	t.Helper()
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	cmd := p.Command(t, p.Args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cmd, p.exited = cmd, exited
}

// Command prepares a program to run in the server's directory and as its user.
func (p *Process) Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = p.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if p.Unprivileged && os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			t.Fatal(err)
		}
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		if err := os.Chown(p.Dir, uid, gid); err != nil {
			t.Fatal(err)
		}
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return cmd
}

// Await waits until the server is ready.
func (p *Process) Await(t testing.TB) {
	t.Helper()
	_, exited := p.current()
	timeout := time.After(2 * time.Minute)
	for {
		err := p.Ready()
		if err == nil {
			return
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-exited:
		case <-timeout:
		}
		log, _ := os.ReadFile(p.logPath())
		t.Fatalf("%s did not start: %v\n%s", p.Args[0], err, log[max(0, len(log)-4000):])
	}
}

// Restart kills the server, runs it again on the same data, and waits for it.
func (p *Process) Restart(t testing.TB) {
	t.Helper()
	p.Kill()
	p.Launch(t)
	p.Await(t)
}

// Kill ends the server with SIGKILL and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	if _, exited := p.current(); exited != nil {
		<-exited
	}
}

// Pause freezes the server, and waits until it stands still. Its connections stay open.
func (p *Process) Pause() {
	p.Signal(syscall.SIGSTOP)
	for _, pid := range append(children(p.PID()), p.PID()) {
		awaitStop(pid)
	}
}

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Signal signals the server's process group and its children, which PostgreSQL
// puts in groups of their own. It does nothing once the server has exited.
func (p *Process) Signal(sig syscall.Signal) {
	cmd, exited := p.current()
	select {
	case <-exited:
	default:
		if cmd != nil {
			for _, pid := range append(children(cmd.Process.Pid), -cmd.Process.Pid) {
				_ = syscall.Kill(pid, sig)
			}
		}
	}
}

// PID returns the process ID of the latest launch.
func (p *Process) PID() int {
	cmd, _ := p.current()
	return cmd.Process.Pid
}

func (p *Process) current() (*exec.Cmd, chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cmd, p.exited
}

// children finds none on a system without Linux's /proc.
func children(pid int) (pids []int) {
	list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(list)) {
		if child, err := strconv.Atoi(field); err == nil {
			pids = append(pids, child)
		}
	}
	return pids
}

func (p *Process) logPath() string { return filepath.Join(p.Dir, "output.log") }
