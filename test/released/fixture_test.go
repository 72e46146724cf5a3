//go:build unix

package released_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/s3server"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/kinds"
	"github.com/baton/baton/test/released"
)

// binDir holds the programs that the tests build.
var binDir string

// A build has the programs of one version: the command, and one from testdata that uses the library.
type build struct{ version, path, library string }

var (
	firstBuild    = sync.OnceValues(func() (build, error) { return buildCommit("first", released.First, "testdata/fence") })
	releasedBuild = sync.OnceValues(func() (build, error) { return buildCommit("released", released.Commit, "testdata/library") })
	todaysBuild   = sync.OnceValues(func() (b build, err error) {
		b.version = "today"
		if b.path, err = released.Build(binDir, "../..", "./cmd/baton"); err == nil {
			b.library, err = released.Build(binDir, ".", "./testdata/library")
		}
		return b, err
	})
)

func buildCommit(version, commit, source string) (b build, err error) {
	b.version = version
	if b.path, err = released.Command(binDir, commit); err == nil {
		b.library, err = released.Program(binDir, commit, source)
	}
	return b, err
}

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "baton-bin-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(binDir) }()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func built(t *testing.T, get func() (build, error)) build {
	t.Helper()
	b, err := get()
	must(t, err)
	return b
}

// turns keeps servers that start together from starving each other.
var turns = make(chan struct{}, 3)

// onStore runs a parallel subtest on a new store.
func onStore(t *testing.T, kind kinds.Kind, test func(*testing.T, *testserver.Store)) {
	t.Run(kind.Name, func(t *testing.T) {
		t.Parallel()
		turns <- struct{}{}
		t.Cleanup(func() { <-turns })
		test(t, kind.Start(t))
	})
}

// output runs a program in dir, and fails the test unless it succeeds.
func output(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", program, args, err, out, &stderr)
	}
	return string(out)
}

// A command is one version of baton, set to use one store.
type command struct {
	build
	store, ttl string
}

// on gives claims so long a lease that a waiter must be woken: no lapse or renewal
// comes in time to give it its turn.
func (b build) on(store *testserver.Store) command {
	c := command{b, store.URL(), "10m"}
	if strings.HasPrefix(c.store, "zookeeper:") {
		c.ttl = "1m" // the longest session that the server gives
	}
	return c
}

func (c command) withTTL(ttl string) command {
	c.ttl = ttl
	return c
}

// call runs the program that uses the library.
func (c command) call(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, "", c.library, append([]string{c.store}, args...)...)
}

// A process is a running command. It writes to files, which can be read meanwhile.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	dir    string
	finish func() error // closes its input
}

func (c command) start(t *testing.T, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	p := &process{t: t, cmd: exec.CommandContext(ctx, c.path, args...), dir: t.TempDir()}
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.dir, "BATON_STORE=" + c.store}, s3server.Env...)
	stdout, err := os.Create(filepath.Join(p.dir, "stdout"))
	must(t, err)
	stderr, err := os.Create(filepath.Join(p.dir, "stderr"))
	must(t, err)
	input, err := p.cmd.StdinPipe()
	must(t, err)
	p.cmd.Stdout, p.cmd.Stderr, p.finish = stdout, stderr, input.Close
	must(t, p.cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = p.cmd.Wait()
		_, _ = stdout.Close(), stderr.Close()
		if text := p.read("stderr"); t.Failed() && text != "" {
			t.Logf("%s %q said: %s", c.version, args, text)
		}
	})
	return p
}

func (p *process) read(file string) string {
	text, _ := os.ReadFile(filepath.Join(p.dir, file))
	return string(text)
}

// end closes the input, and then is await.
func (p *process) end(code int) *process {
	p.t.Helper()
	_ = p.finish()
	return p.await(code)
}

// kill gives the process no time to release anything.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// await fails the test unless the process exits with code.
func (p *process) await(code int) *process {
	p.t.Helper()
	_ = p.cmd.Wait()
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("%q: exit code %d, want %d", p.cmd.Args, got, code)
	}
	return p
}

// claim asks for a lock in the background. Once it holds, it prints its token, and
// keeps the lock until end.
func (c command) claim(t *testing.T, name string, flags ...string) *process {
	t.Helper()
	args := append([]string{"run", "--ttl", c.ttl, "--owner", c.version}, flags...)
	return c.start(t, append(args, name, "--", "sh", "-c", "echo $BATON_TOKEN; cat")...)
}

// token waits until a claim holds.
func (p *process) token() int64 {
	p.t.Helper()
	testserver.Eventually(p.t, "the claim holds", func() bool { return strings.HasSuffix(p.read("stdout"), "\n") })
	token, err := strconv.ParseInt(strings.TrimSpace(p.read("stdout")), 10, 64)
	must(p.t, err)
	return token
}

func (c command) list(t *testing.T, name string) (claims []baton.Claim) {
	t.Helper()
	must(t, json.Unmarshal([]byte(c.start(t, "ls", "--json", name).end(0).read("stdout")), &claims))
	return claims
}

func (c command) awaitClaims(t *testing.T, name string, n int) {
	t.Helper()
	testserver.Eventually(t, "the claim is in the queue", func() bool { return len(c.list(t, name)) == n })
}
