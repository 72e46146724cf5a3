package mysqlstore_test

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
)

// MySQL and MariaDB tell of their replication in different ways, so
// `make test-matrix` runs this on MySQL too.
func TestReplicaWithoutReadOnlyIsNeverChosen(t *testing.T) {
	t.Parallel()
	primary := mysqlserver.StartWith(t, "--server-id=1", "--log-bin=binlog")
	replica := mysqlserver.StartWith(t, "--server-id=2", "--log-bin=binlog")
	run := func(s *testserver.Store, statements ...string) {
		t.Helper()
		for _, statement := range statements {
			if err := s.Execute(statement); err != nil {
				t.Fatal(err)
			}
		}
	}
	var version string
	if err := replica.Row("SELECT version()", &version); err != nil {
		t.Fatal(err)
	}
	mariaDB := strings.Contains(version, "MariaDB")
	follow := "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'baton', MASTER_PASSWORD = 'secret', MASTER_PORT = " +
		testserver.Port(primary.Addrs[0])
	if !mariaDB {
		follow += ", GET_MASTER_PUBLIC_KEY = 1"
	}
	words := strings.NewReplacer()
	if replica.Execute("STOP REPLICA") == nil && !mariaDB { // MySQL 8.4 dropped the old words
		words = strings.NewReplacer("CHANGE MASTER", "CHANGE REPLICATION SOURCE", "MASTER", "SOURCE", "SLAVE", "REPLICA")
	}
	for _, s := range []*testserver.Store{primary, replica} {
		run(s, "CREATE USER IF NOT EXISTS app IDENTIFIED BY 'secret'", "GRANT ALL ON baton.* TO app")
	}
	run(replica, words.Replace(follow), words.Replace("START SLAVE"))

	alone := sqltest.As(primary.URL(), "app", "secret")
	both := sqltest.Edit(alone, func(u *url.URL) { u.Host = replica.Addrs[0] + "," + primary.Addrs[0] })
	sqltest.Enqueue(t, sqltest.ByURL(alone)(t), "single", time.Hour, driver.Holding)
	if !mariaDB {
		sqltest.Fails(t, both, driver.ErrRefused, "GRANT REPLICATION CLIENT")
		run(replica, "SET GLOBAL read_only = ON")
		sqltest.Fails(t, both, driver.ErrRefused, "GRANT REPLICATION CLIENT")
		run(replica, "SET GLOBAL read_only = OFF", "GRANT REPLICATION CLIENT ON *.* TO app")
		run(primary, "GRANT REPLICATION CLIENT ON *.* TO app")
	}
	d := sqltest.ByURL(both)(t)
	sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
	sqltest.Enqueue(t, sqltest.ByURL(alone)(t), "a", time.Hour, driver.Waiting)
	sqltest.Warns(t, sqltest.ByURL(replica.URL())(t), "replication", "is a replica")

	primary.Nodes[0].Kill()
	if st, err := d.Enqueue(t.Context(), sqltest.NewClaim("b", time.Hour).Claim); err == nil {
		t.Errorf("a replica that nobody promoted answered %v", st.State)
	}
	other, err := driver.Open(t.Context(), both)
	if err == nil {
		_ = other.Close()
	}
	if !strings.Contains(fmt.Sprint(err), "replicating") || errors.Is(err, driver.ErrRefused) {
		t.Errorf("a new client got %v, want an outage that names the cause", err)
	}

	run(replica, words.Replace("STOP SLAVE"))
	sqltest.Enqueue(t, sqltest.ByURL(both)(t), "promoted", time.Hour, driver.Holding)
}
