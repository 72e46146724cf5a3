//go:build unix

package command_test

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
)

// ask sends a line, and waits for a text in the answers.
func ask(t *testing.T, server io.Writer, answers *transcript, line, answer string) {
	t.Helper()
	_, err := io.WriteString(server, line+"\n")
	locktest.Must(t, err)
	answers.await(t, answer)
}

// dial waits until a server listens on the socket, and has greeted.
func dial(t *testing.T, socket string) (conn net.Conn, answers *transcript) {
	t.Helper()
	testserver.Eventually(t, "the server listens", func() bool {
		var err error
		conn, err = net.Dial("unix", socket)
		return err == nil
	})
	t.Cleanup(func() { _ = conn.Close() })
	answers = new(transcript)
	go func() { _, _ = io.Copy(answers, conn) }()
	answers.await(t, "hello 0")
	return conn, answers
}

// socketPath is short, unlike a path in t.TempDir.
func socketPath(t *testing.T) string { return filepath.Join(testserver.Dir(t), "s") }

func TestServeOutlastsSignalsAndEndsWithItsInput(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.job("serve", "--ttl", "1h")
	ask(t, j.stdin, &j.stdout, "lock 1 name=x", "granted 1")
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		j.signal(sig)
	}
	ask(t, j.stdin, &j.stdout, "lock 2 name=x wait=0", "error 2 code=busy")
	if owner := h.claims("x")[0].Owner; !strings.HasSuffix(owner, fmt.Sprint(":", os.Getpid())) {
		t.Errorf("the owner %q is not the server's parent", owner)
	}
	j.finish(0)
	h.expectFree("")
}

func TestServeTellsItsClientWhyItCannotStart(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"memory://", "nosuch://user:hunter2@host", "redis://user:hunter2@host:port"} {
		p := newHost(t, store).run(exitUsage, "serve")
		if out := p.stdout.String(); !strings.HasPrefix(out, "error 0 code=invalid message=") || strings.Contains(out+p.stderr.String(), "hunter2") {
			t.Errorf("%s: stdout %q, stderr %q", store, out, &p.stderr)
		}
	}
}

func TestServeRefusesASocketInUseAndReplacesAStaleOne(t *testing.T) {
	t.Parallel()
	h, socket := newHost(t, "local"), socketPath(t)
	expectMode := func(want fs.FileMode) {
		t.Helper()
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != want {
			t.Errorf("got %v and %v, want the mode %v", info, err, want)
		}
	}
	first := h.start("serve", "--socket", socket)
	dial(t, socket)
	expectMode(0o600)
	h.run(exitUnavailable, "serve", "--socket", socket).says("in use")
	dial(t, socket)

	first.signal(syscall.SIGKILL)
	first.wait()
	expectMode(0o600)
	h.start("serve", "--socket", socket, "--socket-mode", "660")
	dial(t, socket)
	expectMode(0o660)
}

func TestServeRefusesBadFlags(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.write("file", "precious", 0o600)
	h.run(exitUsage, "serve", "--socket", "file").says("not a socket")
	if h.read("file") != "precious" {
		t.Error("it replaced a file")
	}
	h.run(exitUsage, "serve", "--socket", "").says("path")
	h.run(exitUsage, "serve", "--socket", strings.Repeat("s", 200)).says("path")
	h.run(exitUsage, "serve", "--socket", "s", "--socket-mode", "rw").says("octal")
	h.run(exitUsage, "serve", "--socket-mode", "660").says("needs --socket")
}

func TestServeOnASocketDrains(t *testing.T) {
	t.Parallel()
	h, socket := newHost(t, "local"), socketPath(t)
	server := h.start("serve", "--socket", socket, "--ttl", "1h")
	conn, answers := dial(t, socket)
	ask(t, conn, answers, "lock 1 name=x", "granted 1")
	server.signal(syscall.SIGTERM)
	testserver.Eventually(t, "the socket is gone", func() bool {
		_, err := os.Stat(socket)
		return err != nil
	})
	h.run(exitBusy, "run", "-n", "x", "--", "true")
	ask(t, conn, answers, "unlock 1", "ok 1")
	server.expect(0)
}
