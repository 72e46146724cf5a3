//go:build unix

package clients

import (
	"bufio"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
)

// A stage is one scenario in one language, with a store of its own.
type stage struct {
	*testing.T
	language language
	store    string
	locker   *baton.Locker
}

func (s stage) awaitClaims(name string, n int) (claims []baton.Claim) {
	s.Helper()
	testserver.Eventually(s, fmt.Sprintf("%q has %d claims", name, n), func() bool {
		var err error
		claims, err = s.locker.List(s.Context(), name)
		return err == nil && len(claims) == n
	})
	return claims
}

// An actor is a running program of testdata, in a process group of its own.
type actor struct {
	t       *testing.T
	cmd     *exec.Cmd
	input   io.Writer
	pidFile string
	exited  chan struct{}

	mu   sync.Mutex
	said []string // the lines that no call has expected yet
}

func (s stage) start(env ...string) *actor {
	s.Helper()
	dir := s.TempDir()
	a := &actor{t: s.T, pidFile: filepath.Join(dir, "pid"), exited: make(chan struct{})}
	a.cmd = exec.Command(s.language.actor[0], s.language.actor[1:]...)
	a.cmd.Dir = s.language.client.install(s.T)
	a.cmd.Env = slices.Concat(a.cmd.Environ(), []string{"BATON_STORE=" + s.store, "SERVER_PID=" + a.pidFile}, env)
	a.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stderr, err := os.Create(filepath.Join(dir, "stderr"))
	locktest.Must(s, err)
	defer func() { _ = stderr.Close() }()
	a.cmd.Stderr = stderr
	a.input, err = a.cmd.StdinPipe()
	locktest.Must(s, err)
	output, err := a.cmd.StdoutPipe()
	locktest.Must(s, err)
	locktest.Must(s, a.cmd.Start())
	go a.listen(output)
	s.Cleanup(func() {
		if a.kill(); s.Failed() {
			text, _ := os.ReadFile(stderr.Name())
			s.Logf("the actor also said %.200q, and on stderr:\n%s", a.said, text)
		}
	})
	a.expect("actor ready")
	return a
}

func (a *actor) listen(output io.Reader) {
	defer close(a.exited)
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 32<<20)
	for lines.Scan() {
		a.mu.Lock()
		a.said = append(a.said, lines.Text())
		a.mu.Unlock()
	}
	_ = a.cmd.Wait()
}

func (a *actor) kill() {
	_ = a.cmd.Process.Kill()
	<-a.exited
}

func (a *actor) do(words ...string) *actor {
	a.t.Helper()
	_, err := io.WriteString(a.input, strings.Join(words, " ")+"\n")
	locktest.Must(a.t, err)
	return a
}

// next takes the next line with this tag, if there is one.
func (a *actor) next(tag string) (line string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.said, func(line string) bool { return strings.HasPrefix(line, tag+" ") }); i >= 0 {
		line = a.said[i]
		a.said = slices.Delete(a.said, i, i+1)
	}
	return line
}

// expect waits for the next line with the tag of want. It must begin with those words, and the rest is returned.
func (a *actor) expect(want string) string {
	a.t.Helper()
	var line string
	testserver.Eventually(a.t, fmt.Sprintf("the actor says %.100q", want), func() bool {
		line = a.next(strings.Fields(want)[0])
		return line != ""
	})
	rest, ok := strings.CutPrefix(line+" ", want+" ")
	if !ok {
		a.t.Fatalf("the actor said %.100q, want %.100q", line, want)
	}
	return strings.TrimSpace(rest)
}

func (a *actor) expectSilence(tag string) {
	a.t.Helper()
	if line := a.next(tag); line != "" {
		a.t.Fatalf("the actor said %q too early", line)
	}
}

// held waits for a grant, and returns its token.
func (a *actor) held(tag string) int64 {
	a.t.Helper()
	token, err := strconv.ParseInt(a.expect(tag+" held"), 10, 64)
	locktest.Must(a.t, err)
	return token
}

// server returns the last server that the actor has started.
func (a *actor) server() *os.Process {
	a.t.Helper()
	text, err := os.ReadFile(a.pidFile)
	locktest.Must(a.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	locktest.Must(a.t, err)
	server, err := os.FindProcess(pid)
	locktest.Must(a.t, err)
	return server
}

// awaitEnd waits until a process is gone, or is a zombie that nobody has adopted.
func awaitEnd(t *testing.T, p *os.Process) {
	t.Helper()
	testserver.Eventually(t, "the server has ended", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid))
		return p.Signal(syscall.Signal(0)) != nil || strings.Contains(string(stat), ") Z ")
	})
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
