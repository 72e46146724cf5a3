package mysqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/mysqlopen"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/mysqlstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	server := mysqlserver.Start(t)
	t.Run("URL", func(t *testing.T) { sqltest.Conformance(t, sqltest.ByURL(server.URL())) })
	t.Run("PoolWithoutMultiStatements", func(t *testing.T) {
		db := newPool(t, testserver.Database(t, server), func(c *mysql.Config) { c.ClientFoundRows, c.ParseTime = true, true })
		db.SetMaxIdleConns(16)
		sqltest.Conformance(t, func(t *testing.T) driver.Driver {
			d := mysqlstore.New(db)
			t.Cleanup(func() { _ = d.Close() })
			return d
		})
	})
}

func newPool(t *testing.T, s *testserver.Store, adjust ...func(*mysql.Config)) *sql.DB {
	db, err := mysqlopen.Open(s.URL(), adjust...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestOneServer(t *testing.T) {
	t.Parallel()
	server := mysqlserver.Start(t)
	sqltest.Behaviour(t, server)
	sqltest.Guest(t, server, sqltest.MySQLRoles)
	sqltest.Marks(t, server, "RENAME TABLE baton_claims TO dump", "CREATE TABLE baton_claims LIKE dump", "INSERT INTO baton_claims SELECT * FROM dump")
	for name, test := range map[string]func(*testing.T, *testserver.Store){
		"ServersMarkIsReadWithoutALock": markIsNotLocked,
		"ClockIsReadAfterTheLock":       clockAfterLock,
		"ClientsInDifferentTimeZones":   timeZones,
		"PoolOfOneConnection":           poolOfOne,
		"RenewalsGoFirst":               renewalsGoFirst,
		"PoolThatDoesNotCommit":         poolWithoutAutocommit,
		"UserWithoutCreateRight":        userWithoutCreate,
		"CounterRestarts":               counterRestarts,
		"SmallTokensAreRaised":          smallTokens,
		"BorrowedPoolWaits":             borrowedPoolWaits,
		"TablesOfTheFirstRelease":       tablesWithoutTheIndex,
		"ReadsLittleOfACrowd":           readsLittle,
		"BadURLs":                       badURLs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, testserver.Database(t, server))
		})
	}
}

func clockAfterLock(t *testing.T, s *testserver.Store) {
	sqltest.ReadsTheClockAfterTheLock(t, s, "SELECT id FROM baton_buckets FOR UPDATE")
}

func timeZones(t *testing.T, s *testserver.Store) {
	sqltest.Contend(t,
		sqltest.ByURL(sqltest.With(s.URL(), "time_zone=%2B13:00"))(t),
		sqltest.ByURL(sqltest.With(strings.Replace(s.URL(), "mysql:", "mariadb:", 1), "time_zone='-11:00'"))(t))
}

func poolOfOne(t *testing.T, s *testserver.Store) {
	db := newPool(t, s)
	db.SetMaxOpenConns(1)
	const session = "SELECT connection_id() * 100000 + @@wait_timeout"
	before := sqltest.Number(t, db, session)
	d := mysqlstore.New(db)
	sqltest.SharesOneConnection(t, d, sqltest.ByURL(s.URL())(t), db.PingContext)
	if after := sqltest.Number(t, db, session); after != before {
		t.Errorf("the session and its wait_timeout went from %d to %d", before, after)
	}
	sqltest.Finds(t, d, "round trips")
}

func renewalsGoFirst(t *testing.T, s *testserver.Store) {
	db := newPool(t, s)
	db.SetMaxOpenConns(1)
	sqltest.RenewalsGoFirst(t, mysqlstore.New(db))
}

func poolWithoutAutocommit(t *testing.T, s *testserver.Store) {
	d := mysqlstore.New(newPool(t, s, func(c *mysql.Config) { c.Params = map[string]string{"autocommit": "0"} }))
	if _, err := d.List(t.Context(), driver.Query{}); !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "autocommit=1") {
		t.Errorf("got %v, want a refusal that names the fix", err)
	}
}

func userWithoutCreate(t *testing.T, s *testserver.Store) {
	db := newPool(t, s, func(c *mysql.Config) { c.MultiStatements = true })
	sqltest.Exec(t, db, "CREATE USER app IDENTIFIED BY 'secret'")
	app := sqltest.As(s.URL(), "app", "secret")
	sqltest.Fails(t, app, driver.ErrRefused, "Access denied")
	sqltest.Exec(t, db, "GRANT SELECT ON * TO app")
	sqltest.Fails(t, app, driver.ErrRefused, "creating baton's tables")

	sqltest.Exec(t, db, mysqlstore.Schema(), mysqlstore.Schema())
	sqltest.Fails(t, app, driver.ErrRefused, "command denied")

	sqltest.Exec(t, db, "GRANT SELECT, INSERT, UPDATE, DELETE ON * TO app")
	open := sqltest.ByURL(app)
	sqltest.Contend(t, open(t), open(t))
	if err := open(t).(driver.Responses).SaveResponse(t.Context(), "k", []byte{1}, time.Hour); err != nil {
		t.Error(err)
	}
	sqltest.Finds(t, open(t))
}

func counterRestarts(t *testing.T, s *testserver.Store) {
	sqltest.NewcomerNeverPasses(t, s, "ALTER TABLE baton_claims AUTO_INCREMENT = 1")
}

func smallTokens(t *testing.T, s *testserver.Store) {
	sqltest.SmallTokensAreRaised(t, s, strings.Split(strings.TrimSuffix(mysqlstore.Schema(), ";\n"), ";")...)
}

func borrowedPoolWaits(t *testing.T, s *testserver.Store) {
	db := newPool(t, s)
	usual, hasty := mysqlstore.New(db), mysqlstore.New(db, mysqlstore.FailoverGrace(0))
	defer func() { _, _ = usual.Close(), hasty.Close() }()
	holder := sqltest.Asks(t, usual, "a", false, 0)
	time.Sleep(2 * time.Millisecond) // tokens follow the clock
	sqltest.Exec(t, db, "TRUNCATE baton_claims")
	sqltest.Asks(t, usual, "a", true, holder.Token)
	sqltest.Asks(t, hasty, "b", false, 0)
}

func tablesWithoutTheIndex(t *testing.T, s *testserver.Store) {
	db := newPool(t, s, func(c *mysql.Config) { c.MultiStatements = true })
	sqltest.Exec(t, db, mysqlstore.Schema(), "DROP INDEX baton_claims_modes ON baton_claims",
		"CREATE USER older IDENTIFIED BY 'secret'", "GRANT SELECT, INSERT, UPDATE, DELETE ON * TO older")
	limited := *s
	limited.URLFor = func([]string) string { return sqltest.As(s.URL(), "older", "secret") }
	sqltest.LongQueueFollowsTheRule(t, &limited)
	sqltest.Finds(t, sqltest.ByURL(limited.URL())(t), "index")
	sqltest.Finds(t, sqltest.ByURL(s.URL())(t))
}

func readsLittle(t *testing.T, s *testserver.Store) {
	db := newPool(t, s, func(c *mysql.Config) { c.MultiStatements = true })
	db.SetMaxOpenConns(1)
	d := mysqlstore.New(db)
	defer func() { _ = d.Close() }()
	sqltest.ReadsLittleOfACrowd(t, s, d, func() (sum int) {
		var name string
		var rows int
		for _, kind := range []string{"key", "next", "prev"} {
			if err := db.QueryRow("SHOW SESSION STATUS LIKE 'Handler_read_"+kind+"'").Scan(&name, &rows); err != nil {
				t.Fatal(err)
			}
			sum += rows
		}
		return sum
	})
}

func badURLs(t *testing.T, s *testserver.Store) {
	path := func(p string) string { return sqltest.Edit(s.URL(), func(u *url.URL) { u.Path = p }) }
	sqltest.Fails(t, sqltest.As(s.URL(), "baton", "wrong-secret"), driver.ErrRefused, "Access denied")
	sqltest.Fails(t, path("/absent"), driver.ErrRefused, "Unknown database")
	sqltest.Fails(t, path(""), driver.ErrInvalid, "a database")
	sqltest.Fails(t, sqltest.With(s.URL(), "pasword=secret"), driver.ErrInvalid, `unknown parameter "pasword"`)
	sqltest.Fails(t, sqltest.With(s.URL(), "tls=perhaps"), driver.ErrInvalid, "perhaps")
	sqltest.Fails(t, sqltest.With(s.URL(), "tls=true"), driver.ErrRefused, "") // no certificate, or a self-signed one
	sqltest.Fails(t, sqltest.With(s.URL(), "time_zone=Nowhere"), driver.ErrRefused, "time zone")
	sqltest.Fails(t, sqltest.With(s.URL(), "poll=soon"), driver.ErrInvalid, "poll")
	sqltest.Fails(t, sqltest.With(s.URL(), "failover_grace=long"), driver.ErrInvalid, "failover_grace")
	sqltest.Fails(t, sqltest.With(s.URL(), "replicas=2"), driver.ErrInvalid, "replicas")
	sqltest.Fails(t, sqltest.Edit(s.URL(), func(u *url.URL) { u.Host = "," + u.Host }), driver.ErrInvalid, "empty")
	sqltest.ByURL(sqltest.With(s.URL(), "TIMEOUT=60&+Poll+=0.05&parsetime=True&charset=utf8mb4,utf8"))(t)
	sqltest.ByURL(sqltest.With(s.URL(), "socket="+url.QueryEscape(s.Nodes[0].Dir+"/socket")))(t)
}

func TestServerWithUnusualDefaults(t *testing.T) {
	t.Parallel()
	s := mysqlserver.StartWith(t, "--wait-timeout=2", "--autocommit=0", "--transaction-isolation=SERIALIZABLE", "--innodb-flush-log-at-trx-commit=2")
	db := testserver.DB(t, s)
	sqltest.Exec(t, db, "SET GLOBAL sql_select_limit = 1") // must not hide the holder from the waiter
	a, b := sqltest.ByURL(s.URL())(t), sqltest.ByURL(s.URL())(t)
	holder := sqltest.Enqueue(t, a, "x", time.Hour, driver.Holding)
	testserver.Eventually(t, "the server has dropped the clients' connections", func() bool {
		return sqltest.Number(t, db, "SELECT count(*) FROM information_schema.processlist WHERE user = 'baton'") == 1
	})
	waiter := sqltest.Enqueue(t, b, "x", time.Hour, driver.Waiting)
	holder.Release(t, a)
	waiter.AwaitGrant(t)
	sqltest.Finds(t, a, "durability")
	sqltest.Contend(t, a, b)
}

func TestHoldsAndTokensSurviveACrash(t *testing.T) {
	t.Parallel()
	sqltest.SurvivesACrash(t, mysqlserver.Start(t))
}

func TestSchemaIsPublished(t *testing.T) {
	sqltest.Published(t, "../../docs/mysql.md", mysqlstore.Schema())
}

// A DELETE also locks the row after its own, which may be the mark. A client that had
// locked the mark, and waited for that one's bucket, would be in a deadlock.
func markIsNotLocked(t *testing.T, s *testserver.Store) {
	d := sqltest.ByURL(s.URL())(t)
	sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
	tx, err := testserver.DB(t, s).BeginTx(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = tx.Rollback() }()
	if err := tx.QueryRow("SELECT token FROM baton_claims WHERE name = x'ff736572766572' AND id = '1' FOR UPDATE").Scan(new(int64)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if st, err := d.Enqueue(ctx, sqltest.NewClaim("b", time.Hour).Claim); err != nil || st.State != driver.Holding {
		t.Errorf("Enqueue = %v, %v", st.State, err)
	}
}
