package testserver

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Postgres starts a PostgreSQL server with one superuser, baton, whose password
// is "secret".
func Postgres(t testing.TB) *Store { return PostgresWith(t) }

// PostgresWith is Postgres with further "name=value" settings for the server.
func PostgresWith(t testing.TB, settings ...string) *Store {
	t.Helper()
	// Debian keeps the server's programs off the PATH.
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	slices.Reverse(debian)
	initdb, err := filepath.EvalSymlinks(Program(t, append([]string{"initdb"}, debian...)...))
	if err != nil {
		t.Fatal(err)
	}
	p := &Process{Addr: Addr(t), Dir: Dir(t), Unprivileged: true}
	initialize(t, p, initdb, "--pgdata=data", "--username=baton", "--pwfile="+writeSQLFile(t, p, "password", "secret"),
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1")

	p.Args = []string{filepath.Join(filepath.Dir(initdb), "postgres"), "-D", "data"}
	for _, setting := range append([]string{
		"listen_addresses=127.0.0.1", "port=" + Port(p.Addr), "unix_socket_directories=", "max_connections=300",
		"shared_buffers=32MB", "max_wal_size=256MB", "dynamic_shared_memory_type=mmap",
	}, settings...) {
		p.Args = append(p.Args, "-c", setting)
	}
	s := sqlStore(p, postgresURL)
	p.Ready = func() error { return execute(s.URL(), "SELECT 1") }
	Start(t, p)
	return s
}

// PgBouncer starts a pooler in transaction mode in front of a Postgres store.
func PgBouncer(t testing.TB, behind *Store) *Store {
	t.Helper()
	program := Program(t, "pgbouncer", "/usr/sbin/pgbouncer")
	p := &Process{Addr: Addr(t), Dir: Dir(t), Unprivileged: true}
	p.Args = []string{program, writeSQLFile(t, p, "pgbouncer.ini", fmt.Sprintf(`[databases]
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
`, Port(behind.Addrs[0]), Port(p.Addr), writeSQLFile(t, p, "users.txt", `"baton" "secret"`+"\n")))}
	s := &Store{Nodes: behind.Nodes, Addrs: []string{p.Addr}, URLFor: behind.URLFor, Size: behind.Size}
	p.Ready = func() error { return execute(s.URL(), "SELECT 1") }
	Start(t, p)
	return s
}

func postgresURL(addrs []string) string {
	return "postgres://baton:secret@" + addrs[0] + "/postgres?sslmode=disable"
}

// writeSQLFile puts a file where the server can read it, and returns its path.
func writeSQLFile(t testing.TB, p *Process, name, content string) string {
	t.Helper()
	path := filepath.Join(p.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
