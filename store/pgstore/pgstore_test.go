package pgstore_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/pgstore"
)

const listeners = "FROM pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN baton'"

func TestConformance(t *testing.T) {
	t.Parallel()
	sqltest.Conformance(t, sqltest.ByURL(pgserver.Start(t).URL()))
}

func TestConformanceBehindPgBouncerWithRepeatableRead(t *testing.T) {
	t.Parallel()
	server := pgserver.StartWith(t, "default_transaction_isolation=repeatable read", "standard_conforming_strings=off")
	pooler := pgserver.Bouncer(t, server)
	url := pooler.URL()
	open := sqltest.ByURL(url)
	sqltest.Conformance(t, open)
	sqltest.Contend(t, open(t), open(t), sqltest.ByURL(server.URL())(t))

	pooler.URLFor = func([]string) string { return sqltest.With(url, "default_query_exec_mode=exec") }
	db := testserver.DB(t, pooler)
	for range 8 { // twice round the pooler's sessions
		if n := sqltest.Number(t, db, "SELECT count(*) FROM pg_listening_channels()"); n > 0 {
			t.Fatal("a session of the pooler is listening")
		}
	}
	sqltest.Fails(t, sqltest.As(pooler.URL(), "baton", "wrong-secret"), driver.ErrRefused, "authentication failed")
}

func TestOneServer(t *testing.T) {
	t.Parallel()
	server := pgserver.Start(t)
	sqltest.Behaviour(t, server)
	sqltest.Guest(t, server, sqltest.PostgresRoles)
	sqltest.Marks(t, server, "ALTER TABLE baton_claims RENAME TO dump", "CREATE TABLE baton_claims (LIKE dump INCLUDING ALL)",
		"INSERT INTO baton_claims OVERRIDING SYSTEM VALUE SELECT * FROM dump")
	for name, test := range map[string]func(*testing.T, *testserver.Store){
		"ClockIsReadAfterTheLock":        clockAfterLock,
		"ClientsInDifferentTimeZones":    timeZones,
		"PoolOfOneConnection":            poolOfOne,
		"RenewalsGoFirst":                renewalsGoFirst,
		"NotifyIsOnlyForOthersWaiters":   notifyOnlyForWaiters,
		"ListenerComesBackAfterItIsLost": listenerComesBack,
		"PollingIsOneQueryForAllWaiters": pollingIsOneQuery,
		"RoleWithoutCreateRight":         roleWithoutCreate,
		"CounterRestarts":                counterRestarts,
		"CounterThatMayNotBeRaised":      counterMayNotBeRaised,
		"SmallTokensAreRaised":           smallTokens,
		"DoctorPrintsHowToRaiseTokens":   doctorRaisesTokens,
		"ServerThatWithholdsItsHistory":  withheldHistory,
		"BorrowedPoolWaits":              borrowedPoolWaits,
		"RolesWithSchemasOfTheirOwn":     rolesWithOwnSchemas,
		"NamedSchema":                    namedSchema,
		"SearchPathThatAPoolerIgnores":   ignoredSearchPath,
		"TablesOfTheFirstRelease":        tablesWithoutTheIndex,
		"SessionSettingsChangeNothing":   sessionSettings,
		"PreparedStatementsAreDropped":   statementsAreDropped,
		"ReadsLittleOfACrowd":            readsLittle,
		"OrdersReadLittleOfFullTables":   ordersReadLittle,
		"OrderTakesTwoRoundTrips":        twoRoundTrips,
		"ThousandsOfOrdersLoseNoHold":    thousandsOfOrders,
		"BadURLs":                        badURLs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, testserver.Database(t, server))
		})
	}
}

func clockAfterLock(t *testing.T, s *testserver.Store) {
	sqltest.ReadsTheClockAfterTheLock(t, s, "SELECT pg_advisory_xact_lock(1650553966, n) FROM generate_series(0, 1023) n")
}

func timeZones(t *testing.T, s *testserver.Store) {
	sqltest.Contend(t,
		sqltest.ByURL(sqltest.With(s.URL(), "TimeZone=Pacific/Kiritimati"))(t),
		sqltest.ByURL(sqltest.With(strings.Replace(s.URL(), "postgres:", "postgresql:", 1), "timezone=Pacific/Pago_Pago"))(t))
}

func newPool(t *testing.T, url string, tracer pgx.QueryTracer) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	config.ConnConfig.Tracer = tracer
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

func poolOfOne(t *testing.T, s *testserver.Store) {
	pool := newPool(t, sqltest.With(s.URL(), "pool_max_conns=1"), nil)
	sqltest.SharesOneConnection(t, pgstore.New(pool), sqltest.ByURL(s.URL())(t), pool.Ping)
}

func renewalsGoFirst(t *testing.T, s *testserver.Store) {
	sqltest.RenewalsGoFirst(t, pgstore.New(newPool(t, sqltest.With(s.URL(), "pool_max_conns=1"), nil)))
}

func notifyOnlyForWaiters(t *testing.T, s *testserver.Store) {
	conn, err := pgx.Connect(t.Context(), s.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(t.Context()) }()
	if _, err := conn.Exec(t.Context(), "LISTEN baton"); err != nil {
		t.Fatal(err)
	}
	a, b := sqltest.ByURL(s.URL())(t), sqltest.ByURL(s.URL())(t)
	sqltest.Enqueue(t, a, "alone", time.Hour, driver.Holding).Release(t, a)
	holder := sqltest.Enqueue(t, a, "x", time.Hour, driver.Holding)
	local := sqltest.Enqueue(t, a, "x", time.Hour, driver.Waiting)
	remote := sqltest.Enqueue(t, b, "x", time.Hour, driver.Waiting)
	sqltest.Enqueue(t, b, "x", time.Hour, driver.Waiting)
	holder.Release(t, a)
	local.AwaitGrant(t)
	local.Release(t, a)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	n, err := conn.WaitForNotification(ctx)
	if want := fmt.Sprintf("%s:%d ", remote.ID, remote.Token); err != nil || n.Payload != want {
		t.Errorf("the first notification is %+v, %v; want %q", n, err, want)
	}
}

func listenerComesBack(t *testing.T, s *testserver.Store) {
	db := testserver.DB(t, s)
	a, b := sqltest.ByURL(s.URL())(t), sqltest.ByURL(sqltest.With(s.URL(), "poll=1h"))(t)
	holder := sqltest.Enqueue(t, a, "x", time.Hour, driver.Holding)
	waiter := sqltest.Enqueue(t, b, "x", time.Hour, driver.Waiting)
	var pid int
	for range 2 {
		sqltest.Exec(t, db, "SELECT pg_terminate_backend(pid) "+listeners+fmt.Sprint(" AND pid = ", pid))
		old := pid
		testserver.Eventually(t, "a new session listens", func() bool {
			pid = sqltest.Number(t, db, "SELECT coalesce(max(pid), 0) "+listeners+fmt.Sprint(" AND state = 'idle' AND pid <> ", old))
			return pid != 0
		})
	}
	holder.Release(t, a)
	waiter.AwaitGrant(t)
}

// polls records how many names each poll asks about.
type polls struct {
	mu    sync.Mutex
	names []int
}

func (p *polls) TraceQueryStart(ctx context.Context, _ *pgx.Conn, q pgx.TraceQueryStartData) context.Context {
	if _, names, found := strings.Cut(q.SQL, "WHERE name = ANY"); found {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.names = append(p.names, strings.Count(names, `\x`))
	}
	return ctx
}

func (*polls) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (p *polls) since(n int) []int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return append([]int(nil), p.names[n:]...)
}

func pollingIsOneQuery(t *testing.T, s *testserver.Store) {
	var seen polls
	d := pgstore.New(newPool(t, pgserver.Bouncer(t, s).URL(), &seen), pgstore.Poll(20*time.Millisecond))
	defer func() { _ = d.Close() }()
	for i := range 20 {
		sqltest.Enqueue(t, d, fmt.Sprint(i), time.Hour, driver.Holding)
		sqltest.Enqueue(t, d, fmt.Sprint(i), time.Hour, driver.Waiting)
	}
	skip := len(seen.since(0)) + 1 // one may have been under way
	testserver.Eventually(t, "five polls have run", func() bool { return len(seen.since(0)) >= skip+5 })
	for _, names := range seen.since(skip) {
		if names != 20 {
			t.Errorf("a poll asked about %d of 20 names", names)
		}
	}
}

func roleWithoutCreate(t *testing.T, s *testserver.Store) {
	db := testserver.DB(t, s)
	sqltest.Exec(t, db, "CREATE ROLE app LOGIN PASSWORD 'secret'", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	app := sqltest.As(s.URL(), "app", "secret")
	sqltest.Fails(t, app, driver.ErrRefused, "creating baton's tables")

	sqltest.Exec(t, db, pgstore.Schema(), pgstore.Schema())
	sqltest.Fails(t, app, driver.ErrRefused, "permission denied for table baton_format")
	sqltest.Exec(t, db, "GRANT SELECT ON baton_format TO app")
	sqltest.Fails(t, app, driver.ErrRefused, "permission denied for table baton_claims")

	sqltest.Exec(t, db, "GRANT SELECT, INSERT, UPDATE, DELETE ON baton_claims, baton_responses TO app")
	open := sqltest.ByURL(app)
	sqltest.Contend(t, open(t), open(t))
	if err := open(t).(driver.Responses).SaveResponse(t.Context(), "k", []byte{1}, time.Hour); err != nil {
		t.Error(err)
	}
	order(t, guardOf(t, lockerOn(t, open(t))), "k", false)
	sqltest.Finds(t, open(t), "tokens")
	sqltest.Exec(t, db, "GRANT UPDATE ON SEQUENCE baton_claims_token_seq TO app")
	sqltest.Finds(t, open(t))
	sqltest.Finds(t, sqltest.ByURL(sqltest.With(app, "failover_grace=0"))(t), "failover wait")
}

func badURLs(t *testing.T, s *testserver.Store) {
	sqltest.Fails(t, sqltest.As(s.URL(), "baton", "wrong-secret"), driver.ErrRefused, "password authentication failed")
	sqltest.Fails(t, sqltest.Edit(s.URL(), func(u *url.URL) { u.Path = "/absent" }), driver.ErrRefused, `"absent" does not exist`)
	sqltest.Fails(t, sqltest.With(s.URL(), "search_path=absent"), driver.ErrRefused, "no schema")
	sqltest.Fails(t, sqltest.With(s.URL(), "sslmode=require"), driver.ErrRefused, "TLS")
	sqltest.Fails(t, sqltest.With(s.URL(), "colour=red"), driver.ErrInvalid, "colour")
	sqltest.Fails(t, sqltest.With(s.URL(), "password=secret&sslmode=perhaps"), driver.ErrInvalid, "sslmode")
	sqltest.Fails(t, sqltest.With(s.URL(), "password=secret&pool_max_conns=0"), driver.ErrInvalid, "pool_max_conns")
	sqltest.Fails(t, sqltest.With(s.URL(), "pool_max_conns=many"), driver.ErrInvalid, "pool_max_conns")
	sqltest.Fails(t, sqltest.With(s.URL(), "poll=-1"), driver.ErrInvalid, "poll")
	sqltest.Fails(t, sqltest.With(s.URL(), "failover_grace=-1"), driver.ErrInvalid, "failover_grace")
	for _, name := range []string{"", "a%3Bb", "a%22b", "a'b", "a.b", "pg_x", "%00", strings.Repeat("x", 64)} {
		sqltest.Fails(t, sqltest.With(s.URL(), "schema="+name), driver.ErrInvalid, "schema")
	}
	sqltest.ByURL(sqltest.With(s.URL(), "Connect_Timeout=+60s+&+POLL+=0.05"))(t)
}

func TestHoldsAndTokensSurviveACrash(t *testing.T) {
	t.Parallel()
	sqltest.SurvivesACrash(t, pgserver.Start(t))
}

func TestExamineFindsRisks(t *testing.T) {
	t.Parallel()
	s := pgserver.StartWith(t, "fsync=off", "synchronous_commit=off", "autovacuum=off")
	d := pgstore.New(newPool(t, s.URL(), nil))
	sqltest.Finds(t, d, "fsync", "durability", "vacuum")
	if n := sqltest.Number(t, testserver.DB(t, s), "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'baton%'"); n > 0 {
		t.Errorf("Examine made %d tables", n)
	}
}

func TestSchemaIsPublished(t *testing.T) {
	sqltest.Published(t, "../../docs/postgres.md", pgstore.Schema())
}
