package mysqlserver

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// SemiSynchronous starts a MariaDB primary whose commits wait for its replica,
// without a time limit and before others can see them. The URL names whichever
// is the primary when it is asked for. The flags go to both, and override these
// settings. The user baton cannot write on the replica.
func SemiSynchronous(t testing.TB, flags ...string) *testserver.Pair {
	t.Helper()
	return pair(t, binlog{semiSynchronous: true}, append([]string{
		"--rpl-semi-sync-slave-enabled=ON", "--rpl-semi-sync-master-wait-point=AFTER_SYNC",
		"--rpl-semi-sync-master-timeout=4294967295", "--rpl-semi-sync-slave-kill-conn-timeout=1",
	}, flags...))
}

// Asynchronous is SemiSynchronous with commits that do not wait.
func Asynchronous(t testing.TB, flags ...string) *testserver.Pair {
	t.Helper()
	return pair(t, binlog{}, flags)
}

// pairSetUp adds a user who manages the replication.
const pairSetUp = "SET sql_log_bin = 0;\n" + setUp + `REVOKE READ_ONLY ADMIN ON *.* FROM baton@'%';
CREATE USER IF NOT EXISTS operator@'%' IDENTIFIED BY 'secret';
GRANT ALL ON *.* TO operator@'%';
`

func pair(t testing.TB, b binlog, flags []string) *testserver.Pair {
	t.Helper()
	var nodes []*testserver.Process
	for id := range 2 {
		p := node(t, append([]string{
			fmt.Sprint("--server-id=", id+1), "--log-bin=binlog", "--relay-log=relay", "--log-slave-updates", "--sync-binlog=1",
		}, flags...))
		p.WriteFile(t, "init.sql", pairSetUp)
		nodes = append(nodes, p)
	}
	install(t, nodes[0])
	if err := os.CopyFS(filepath.Join(nodes[1].Dir, "data"), os.DirFS(filepath.Join(nodes[0].Dir, "data"))); err != nil {
		t.Fatal(err)
	}
	testserver.Start(t, nodes[0])

	store := storeOn(nodes[0])
	store.Nodes, store.Addrs = nodes, []string{nodes[0].Addr, nodes[1].Addr}
	p := testserver.NewPair(t, store, b)
	store.URLFor = func(addrs []string) string {
		if p.Primary() == nodes[0] {
			return mysqlURL(addrs[0])
		}
		return mysqlURL(addrs[len(addrs)-1])
	}
	return p
}

type binlog struct{ semiSynchronous bool }

func (binlog) Promote(t testing.TB, replica *testserver.Process) {
	t.Helper()
	status := operate(t, replica, `STOP SLAVE IO_THREAD; SHOW SLAVE STATUS\G`)
	_, received, _ := strings.Cut(status, "Gtid_IO_Pos:")
	received, _, _ = strings.Cut(received, "\n")
	operate(t, replica, "DO MASTER_GTID_WAIT('"+strings.TrimSpace(received)+"'); STOP SLAVE; RESET SLAVE ALL; SET GLOBAL read_only = OFF")
	replica.Args = append(replica.Args, "--read-only=OFF")
}

func (b binlog) Follow(t testing.TB, replica, primary *testserver.Process) {
	t.Helper()
	replica.Args = append(replica.Args, "--read-only=ON", "--rpl-semi-sync-master-enabled=OFF")
	replica.Launch(t)
	replica.Await(t)
	script := "STOP SLAVE; RESET SLAVE ALL; SET sql_log_bin = 0;\n"
	for _, name := range databases(t, replica) {
		script += "DROP DATABASE " + name + ";\n"
	}
	script += "RESET MASTER;\n" + run(t, client("mariadb-dump", primary,
		append([]string{"--single-transaction", "--master-data", "--gtid", "--databases"}, databases(t, primary)...)...))
	operate(t, replica, script)
	if b.semiSynchronous {
		operate(t, primary, "SET GLOBAL rpl_semi_sync_master_enabled = ON")
		primary.Args = append(primary.Args, "--rpl-semi-sync-master-enabled=ON")
	}
	operate(t, replica, "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = "+testserver.Port(primary.Addr)+
		", MASTER_USER = 'operator', MASTER_PASSWORD = 'secret', MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 1; START SLAVE")
}

func (b binlog) InStep(replica, primary *testserver.Process) bool {
	query := "SELECT @@gtid_binlog_pos FROM information_schema.processlist WHERE command = 'Binlog Dump'"
	if b.semiSynchronous {
		query += ` AND (SELECT count(*) FROM information_schema.global_status WHERE (variable_name, variable_value) IN
			(('RPL_SEMI_SYNC_MASTER_STATUS', 'ON'), ('RPL_SEMI_SYNC_MASTER_CLIENTS', '1'))) = 2`
	}
	var written string
	var applied bool
	return storeOn(primary).Row(query, &written) == nil &&
		storeOn(replica).Row("SELECT MASTER_GTID_WAIT('"+written+"', 1) = 0", &applied) == nil && applied
}

func databases(t testing.TB, server *testserver.Process) []string {
	t.Helper()
	return strings.Fields(run(t, client("mariadb", server, "--skip-column-names", "--execute",
		"SHOW DATABASES WHERE `Database` NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')")))
}

// operate runs statements as the user operator, and returns their output.
func operate(t testing.TB, server *testserver.Process, script string) string {
	t.Helper()
	cmd := client("mariadb", server)
	cmd.Stdin = strings.NewReader(script)
	return run(t, cmd)
}

func client(program string, server *testserver.Process, args ...string) *exec.Cmd {
	return exec.Command(program, append([]string{
		"--no-defaults", "--host=127.0.0.1", "--port=" + testserver.Port(server.Addr), "--user=operator", "--password=secret",
	}, args...)...)
}

func run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Args[0], err, &complaint)
	}
	return string(out)
}
