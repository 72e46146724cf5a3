// Package pgserver starts PostgreSQL and PgBouncer for tests.
package pgserver

import (
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/baton/baton/internal/storekit/pgurl"
	"github.com/baton/baton/internal/testing/testserver"
)

// Start starts a PostgreSQL server with one superuser, baton, whose password
// is "secret".
func Start(t testing.TB) *testserver.Store { return StartWith(t) }

// StartWith is Start with further "name=value" settings for the server.
func StartWith(t testing.TB, settings ...string) *testserver.Store {
	t.Helper()
	p := node(t, settings)
	p.Initialize(t, program(t, "initdb"), "--pgdata=data", "--username=baton", "--pwfile="+p.WriteFile(t, "password", "secret"),
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1")
	testserver.Start(t, p)
	return storeOn(p)
}

// program finds one of the server's programs, which Debian keeps off the PATH.
func program(t testing.TB, name string) string {
	t.Helper()
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	slices.Reverse(debian)
	initdb, err := filepath.EvalSymlinks(testserver.Program(t, append([]string{"initdb"}, debian...)...))
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(filepath.Dir(initdb), name)
}

// node prepares a server that has no data yet.
func node(t testing.TB, settings []string) *testserver.Process {
	t.Helper()
	p := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t), Unprivileged: true}
	p.Args = []string{program(t, "postgres"), "-D", "data"}
	for _, setting := range append([]string{
		"listen_addresses=127.0.0.1", "port=" + testserver.Port(p.Addr), "unix_socket_directories=", "max_connections=300",
		"shared_buffers=32MB", "max_wal_size=256MB", "dynamic_shared_memory_type=mmap",
	}, settings...) {
		p.Args = append(p.Args, "-c", setting)
	}
	p.Ready = func() error { return storeOn(p).Execute("SELECT 1") }
	return p
}

func storeOn(p *testserver.Process) *testserver.Store {
	return testserver.SQLStore(p, connect, postgresURL)
}

// Bouncer starts a pooler in transaction mode in front of a Postgres store. The
// settings are further lines for its configuration.
func Bouncer(t testing.TB, behind *testserver.Store, settings ...string) *testserver.Store {
	t.Helper()
	program := testserver.Program(t, "pgbouncer", "/usr/sbin/pgbouncer")
	p := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t), Unprivileged: true}
	p.Args = []string{program, p.WriteFile(t, "pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = plain
auth_file = %s
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
server_round_robin = 1
%s
`, testserver.Port(behind.Addrs[0]), testserver.Port(p.Addr), p.WriteFile(t, "users.txt", `"baton" "secret"`+"\n"), strings.Join(settings, "\n")))}
	s := &testserver.Store{Nodes: behind.Nodes, Addrs: []string{p.Addr}, URLFor: behind.URLFor, Size: behind.Size, Connect: connect}
	p.Ready = func() error { return s.Execute("SELECT 1") }
	testserver.Start(t, p)
	return s
}

func postgresURL(addrs []string) string {
	address := "postgres://baton:secret@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
	if len(addrs) > 1 {
		address += "&target_session_attrs=read-write"
	}
	return address
}

func connect(u *url.URL) (*sql.DB, error) {
	target, err := pgurl.Parse(u.String())
	if err != nil {
		return nil, err
	}
	return stdlib.OpenDB(*target.Config.ConnConfig), nil
}
