package mysqlserver

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// Galera starts a MariaDB cluster of two nodes, which both take writes. It returns
// the store as the clients of each node see it.
func Galera(t testing.TB) (first, second *testserver.Store) {
	t.Helper()
	group := [2]string{testserver.Addr(t), testserver.Addr(t)}
	var nodes [2]*testserver.Process
	for i := range nodes {
		nodes[i] = node(t, []string{
			"--wsrep-on=ON", "--wsrep-sst-method=skip",
			"--wsrep-provider=/usr/lib/galera/libgalera_smm.so", "--binlog-format=ROW", "--innodb-autoinc-lock-mode=2",
			"--wsrep-cluster-address=gcomm://" + group[0] + "," + group[1], "--wsrep-node-address=" + group[i], fmt.Sprint("--wsrep-node-name=node", i),
			"--wsrep-provider-options=gcache.size=16M;gmcast.listen_addr=tcp://" + group[i] +
				";ist.recv_addr=" + testserver.Addr(t) + ";ist.recv_bind=127.0.0.1;evs.suspect_timeout=PT1M;evs.inactive_timeout=PT2M",
		})
		nodes[i].WriteFile(t, "init.sql", "SET wsrep_on = OFF;\n"+setUp)
	}
	install(t, nodes[0])
	if err := os.CopyFS(filepath.Join(nodes[1].Dir, "data"), os.DirFS(filepath.Join(nodes[0].Dir, "data"))); err != nil {
		t.Fatal(err)
	}
	// Both seem to come back from a power cut at the same position, so neither needs the other's files.
	ids := [2]string{"ba70ba71-0000-1000-8000-000000000001", "ba70ba72-0000-1000-8000-000000000002"}
	for i, p := range nodes {
		p.WriteFile(t, "data/grastate.dat", "version: 2.1\nuuid: "+clusterID+"\nseqno: 0\nsafe_to_bootstrap: 0\n")
		p.WriteFile(t, "data/gvwstate.dat", fmt.Sprintf(
			"my_uuid: %s\n#vwbeg\nview_id: 3 %s 2\nbootstrap: 0\nmember: %[2]s 0\nmember: %s 0\n#vwend\n", ids[i], ids[0], ids[1]))
		p.Args = append(p.Args, "--wsrep-start-position="+clusterID+":0")
		p.Ready = func() error { return storeOn(p).Execute("SELECT count(*) FROM mysql.db") }
	}
	testserver.Start(t, nodes[:]...)
	return storeOn(nodes[0]), storeOn(nodes[1])
}

const clusterID = "ba70ba70-0000-1000-8000-000000000000"
