package mysqlstore_test

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestGaleraHasOneHolder(t *testing.T) {
	t.Parallel()
	first, second := mysqlserver.Galera(t)
	both := sqltest.Edit(first.URL(), func(u *url.URL) { u.Host += "," + second.Addrs[0] })
	a := sqltest.ByURL(both)(t)
	b := sqltest.ByURL(second.URL())(t)
	sqltest.Contend(t, a, b)
	sqltest.Finds(t, a)
	sqltest.Asks(t, b, "job", false, 0).Release(t, b)

	// The second node applies the first's commits in order, so it lags behind one that has to wait.
	lagging := testserver.DB(t, second)
	lagging.SetMaxOpenConns(1)
	sqltest.Exec(t, lagging, "CREATE TABLE slow (id INT PRIMARY KEY)", "SET GLOBAL wsrep_desync = ON",
		"SET wsrep_on = OFF", "SET GLOBAL slave_run_triggers_for_rbr = YES",
		"CREATE TRIGGER lag BEFORE INSERT ON slow FOR EACH ROW WHILE IS_USED_LOCK('lag') DO DO SLEEP(0.1); END WHILE", "DO GET_LOCK('lag', 0)")
	sqltest.Exec(t, testserver.DB(t, first), "INSERT INTO slow VALUES (1)")
	holder := sqltest.Enqueue(t, a, "job", time.Hour, driver.Holding)
	if err := a.(driver.Responses).SaveResponse(t.Context(), "k", []byte{1}, time.Hour); err != nil {
		t.Fatal(err)
	}
	if sqltest.Number(t, lagging, "SELECT count(*) FROM baton_claims WHERE name = 'job'") != 0 {
		t.Fatal("the second node does not lag")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	time.AfterFunc(2*time.Second, func() { _ = lagging.Close() })
	loaded := make(chan []byte)
	go func() {
		value, _ := b.(driver.Responses).LoadResponse(ctx, "k")
		loaded <- value
	}()
	if st, err := b.Enqueue(ctx, sqltest.NewClaim("job", time.Hour).Claim); err != nil || st.State != driver.Waiting || st.Token <= holder.Token {
		t.Errorf("the lagging node answered %+v, %v; want it to wait behind token %d", st, err, holder.Token)
	}
	if <-loaded == nil {
		t.Error("the lagging node did not have the response")
	}
}
