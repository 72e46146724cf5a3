// Package mysqlserver starts MariaDB or MySQL for tests.
package mysqlserver

import (
	"bytes"
	"database/sql"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/baton/baton/internal/testing/mysqlopen"
	"github.com/baton/baton/internal/testing/testserver"
)

// Start starts the mysqld or mariadbd that is first on the PATH, with one
// superuser, baton, whose password is "secret".
func Start(t testing.TB) *testserver.Store { return StartWith(t) }

// StartWith is Start with further flags for the server.
func StartWith(t testing.TB, flags ...string) *testserver.Store {
	t.Helper()
	p := node(t, flags)
	install(t, p)
	testserver.Start(t, p)
	return storeOn(p)
}

// program returns the server's path, and whether it is MariaDB.
func program(t testing.TB) (path string, mariaDB bool) {
	t.Helper()
	path = testserver.Program(t, "mysqld", "mariadbd", "/usr/sbin/mariadbd", "/usr/sbin/mysqld")
	version, err := exec.Command(path, "--version").Output()
	if err != nil {
		t.Fatalf("%s --version: %v", path, err)
	}
	return path, bytes.Contains(version, []byte("MariaDB"))
}

// asRoot is heeded only when root starts the server.
const asRoot = "--user=root"

// storage returns the flags that the server and its installer share.
func storage(p *testserver.Process, mariaDB bool) []string {
	flags := []string{
		"--no-defaults", "--datadir=" + filepath.Join(p.Dir, "data"), "--tmpdir=" + p.Dir,
		"--innodb-buffer-pool-size=64M", "--skip-name-resolve",
	}
	if mariaDB {
		flags = append(flags, "--innodb-log-file-size=32M")
	}
	return flags
}

func install(t testing.TB, p *testserver.Process) {
	t.Helper()
	if server, mariaDB := program(t); mariaDB {
		p.Initialize(t, slices.Concat([]string{testserver.Program(t, "mariadb-install-db", "mysql_install_db")}, storage(p, true),
			[]string{"--skip-test-db", "--innodb-flush-log-at-trx-commit=0"})...)
	} else {
		p.Initialize(t, slices.Concat([]string{server}, storage(p, false), []string{asRoot, "--initialize-insecure"})...)
	}
}

// setUp runs at each start of a server.
const setUp = `CREATE DATABASE IF NOT EXISTS baton;
CREATE USER IF NOT EXISTS baton@'%' IDENTIFIED BY 'secret';
GRANT ALL ON *.* TO baton@'%' WITH GRANT OPTION;
`

// node prepares a server that has no data yet.
func node(t testing.TB, flags []string) *testserver.Process {
	t.Helper()
	server, mariaDB := program(t)
	p := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t)}
	p.Args = slices.Concat([]string{server}, storage(p, mariaDB), []string{
		asRoot, "--bind-address=127.0.0.1", "--port=" + testserver.Port(p.Addr), "--socket=" + filepath.Join(p.Dir, "socket"),
		"--init-file=" + p.WriteFile(t, "init.sql", setUp), "--max-connections=500", "--performance-schema=OFF",
	})
	if !mariaDB {
		p.Args = append(p.Args, "--mysqlx=OFF")
	}
	p.Args = append(p.Args, flags...)
	p.Ready = func() error { return storeOn(p).Execute("SELECT 1") }
	return p
}

func storeOn(p *testserver.Process) *testserver.Store {
	return testserver.SQLStore(p, connect, func(addrs []string) string { return mysqlURL(addrs[0]) })
}

func mysqlURL(addr string) string { return "mysql://baton:secret@" + addr + "/baton" }

func connect(u *url.URL) (*sql.DB, error) { return mysqlopen.Open(u.String()) }
