//go:build unix

package command_test

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
)

// A login makes the user "app" with the password "secret". change gives it another
// password and drops its connections.
type login func(t *testing.T) (server *testserver.Store, change func(password string))

func sqlLogin(start func(testing.TB) *testserver.Store, roles sqltest.Roles) login {
	return func(t *testing.T) (*testserver.Store, func(string)) {
		server := start(t)
		role := roles.New(t, server, "app")
		return server, func(password string) { role.ChangePassword(t, password) }
	}
}

// redisLogin gives the user to the first servers only, and so not to Sentinels.
func redisLogin(start func(testing.TB, ...string) *testserver.Store, servers int) login {
	return func(t *testing.T) (*testserver.Store, func(string)) {
		server := start(t)
		change := func(password string) {
			for _, node := range server.Nodes[:servers] {
				client := redisserver.Client(t, node)
				locktest.Must(t, client.Do(t.Context(), "acl", "setuser", "app", "on", "resetpass", ">"+password, "~*", "&*", "+@all").Err())
				locktest.Must(t, client.Do(t.Context(), "client", "kill", "user", "app").Err())
			}
		}
		change("secret")
		return server, change
	}
}

func TestHolderAndWaiterOutlastAChangeOfPassword(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]login{
		"PostgreSQL": sqlLogin(pgserver.Start, sqltest.PostgresRoles),
		"MySQL":      sqlLogin(mysqlserver.Start, sqltest.MySQLRoles),
		"Redis":      redisLogin(redisserver.Start, 1),
		"Sentinel":   redisLogin(redisserver.Sentinel, 3),
		"Cluster":    redisLogin(redisserver.Cluster, 6),
		"Redlock":    redisLogin(redisserver.Redlock, 3),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, change := start(t)
			admin := newHost(t, server.URL()).locker()
			expires := func() time.Time {
				holders, err := admin.Holders(t.Context(), "job")
				if err != nil || len(holders) != 1 {
					t.Fatalf("the holders are %+v, %v", holders, err)
				}
				return holders[0].Expires
			}
			h := newHost(t, sqltest.Edit(server.URL(), func(u *url.URL) { u.User = url.User("app") }))
			flags := func(who string) []string {
				return []string{"--password-command", "cat password && echo >> " + who, "--ttl", "2m", "job"}
			}
			h.write("password", "secret\r\n", 0o600)
			holder := h.ready("echo ready; cat; baton run nested -- echo nested", flags("holder")...)
			waiter := h.start(sh("echo served", flags("waiter")...)...)
			if name != "Redlock" { // it has no queue to show the waiter in
				newHost(t, server.URL()).awaitClaims("job", 2)
			} else {
				waiter.signal(syscall.SIGKILL)
			}

			// The server changes first, so that the command prints the old password for a while.
			runs := len(h.read("holder"))
			change("the next secret")
			testserver.Eventually(t, "the command has run again", func() bool { return len(h.read("holder")) > runs })
			before := expires()
			locktest.Must(t, os.Rename(h.write("next", "the next secret\n", 0o600), filepath.Join(h.dir, "password")))
			testserver.Eventually(t, "the hold is renewed", func() bool {
				time.Sleep(100 * time.Millisecond)
				return expires().Sub(before) > time.Second
			})
			holder.finish(0)
			if name != "Redlock" && waiter.expect(0).stdout.String() != "served\n" || holder.stdout.String() != "ready\nnested\n" {
				t.Errorf("the holder printed %q, and the waiter %q", &holder.stdout, &waiter.stdout)
			}
			if said := holder.stderr.String() + waiter.stderr.String(); strings.Contains(said, "secret") {
				t.Errorf("a password was shown: %q", said)
			}
			if p := h.run(exitUnavailable, "ls", "--password-command", "echo wrong-secret"); strings.Contains(p.stderr.String(), "secret") {
				t.Errorf("a password was shown: %q", &p.stderr)
			}
		})
	}
}

func TestBadPasswordCommand(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t).URL()
	for cause, command := range map[string]string{
		"exit status 3":      "echo secret; echo secret >&2; exit 3",
		"not found":          "no-such-program secret",
		"printed nothing":    "echo",
		"more than 64 KiB":   "yes secret",
		"more than one line": "echo secret; echo secret",
		"did not end":        "echo secret; sleep 600 & echo $! > pid; wait",
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, store)
			h.env = append(h.env, "BATON_PASSWORD_COMMAND="+command)
			p := h.run(exitUnavailable, sh("echo ran", "-w", "1h", "job")...)
			if p.says("password command", cause); strings.Contains(p.stderr.String(), "secret") || p.stdout.String() != "" {
				t.Errorf("stdout %q, stderr %q", &p.stdout, &p.stderr)
			}
			if cause == "did not end" {
				pid := h.pid("pid")
				testserver.Eventually(t, "the command's child is dead", func() bool { return !alive(pid) })
			}
		})
	}
}

func TestAPasswordCommandDoesNotOutliveTheRun(t *testing.T) {
	t.Parallel()
	h := newHost(t, redisserver.Start(t).URL())
	h.env = append(h.env, "BATON_PASSWORD_COMMAND=sleep 600 & echo $! > pid; wait")
	p := h.start(sh("true", "job")...)
	pid := h.pid("pid")
	p.signal(syscall.SIGTERM)
	p.expect(exitSignal + int(syscall.SIGTERM))
	testserver.Eventually(t, "the command's child is dead", func() bool { return !alive(pid) })
}

func TestPasswordCommandIsForOneStore(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(exitUsage, "ls", "--password-command", "echo secret").says("--password-command needs a Redis, PostgreSQL or MySQL store")
	h.run(exitUsage, "ls", "--password-command", " ").says("--password-command is empty")

	first, second := redisserver.Start(t, "--requirepass", "one").URL(), redisserver.Start(t, "--requirepass", "two").URL()
	h.env = append(h.env, "SECOND="+second, "WHOLE="+sqltest.As(second, "default", "two"))
	nested := `baton ls && (unset BATON_STORE; baton run other -- true) && baton ls --store "$WHOLE" && BATON_PASSWORD_COMMAND='echo two' baton ls --store "$SECOND"`
	h.run(0, sh(nested, "--store", first, "--password-command", "echo one", "job")...)

	h.env = append(h.env, "BATON_PASSWORD_COMMAND=echo secret")
	h.run(exitUsage, "ls").says("BATON_PASSWORD_COMMAND needs")
}
