package testserver

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// MySQL starts the mysqld or mariadbd that is first on the PATH, with one
// superuser, baton, whose password is "secret".
func MySQL(t testing.TB) *Store { return MySQLWith(t) }

// MySQLWith is MySQL with further flags for the server.
func MySQLWith(t testing.TB, flags ...string) *Store {
	t.Helper()
	server := Program(t, "mysqld", "mariadbd", "/usr/sbin/mariadbd", "/usr/sbin/mysqld")
	version, err := exec.Command(server, "--version").Output()
	if err != nil {
		t.Fatalf("%s --version: %v", server, err)
	}
	p := &Process{Addr: Addr(t), Dir: Dir(t)}
	common := []string{
		"--no-defaults", "--datadir=" + filepath.Join(p.Dir, "data"), "--tmpdir=" + p.Dir,
		"--innodb-buffer-pool-size=64M", "--skip-name-resolve",
	}
	own := []string{"--user=root"} // heeded only when root starts the server
	if bytes.Contains(version, []byte("MariaDB")) {
		common = append(common, "--innodb-log-file-size=32M")
		initialize(t, p, slices.Concat([]string{Program(t, "mariadb-install-db", "mysql_install_db")}, common,
			[]string{"--skip-test-db", "--innodb-flush-log-at-trx-commit=0"})...)
	} else {
		initialize(t, p, slices.Concat([]string{server}, common, own, []string{"--initialize-insecure"})...)
		own = append(own, "--mysqlx=OFF")
	}
	setUp := writeSQLFile(t, p, "init.sql", `CREATE DATABASE IF NOT EXISTS baton;
CREATE USER IF NOT EXISTS baton@'%' IDENTIFIED BY 'secret';
GRANT ALL ON *.* TO baton@'%' WITH GRANT OPTION;
`)
	p.Args = slices.Concat([]string{server}, common, own, []string{
		"--bind-address=127.0.0.1", "--port=" + Port(p.Addr), "--socket=" + filepath.Join(p.Dir, "socket"),
		"--init-file=" + setUp, "--max-connections=500", "--performance-schema=OFF",
	}, flags)
	s := sqlStore(p, func(addrs []string) string { return "mysql://baton:secret@" + addrs[0] + "/baton" })
	p.Ready = func() error { return execute(s.URL(), "SELECT 1") }
	Start(t, p)
	return s
}
