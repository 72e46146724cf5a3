package pgstore_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/pgstore"
)

const restartCounter = "ALTER TABLE baton_claims ALTER token RESTART"

func counterRestarts(t *testing.T, s *testserver.Store) {
	sqltest.NewcomerNeverPasses(t, s, restartCounter)
}

// limited returns the store for a new role, which may only use the tables.
func limited(t *testing.T, s *testserver.Store, role string) *testserver.Store {
	sqltest.Exec(t, testserver.DB(t, s), pgstore.Schema(), "CREATE ROLE "+role+" LOGIN PASSWORD 'secret'",
		"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO "+role)
	as := *s
	as.URLFor = func([]string) string { return sqltest.As(s.URL(), role, "secret") }
	return &as
}

func counterMayNotBeRaised(t *testing.T, s *testserver.Store) {
	d := sqltest.ByURL(limited(t, s, "modest").URL())(t)
	holder := sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
	holder.Release(t, d)
	holder = sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
	db := testserver.DB(t, s)
	sqltest.Exec(t, db, restartCounter)
	newcomer := sqltest.NewClaim("a", time.Hour)
	st, err := d.Enqueue(t.Context(), newcomer.Claim)
	if err == nil || errors.Is(err, driver.ErrRefused) {
		t.Fatalf("Enqueue = %v, %v; want an error that is worth a retry", st.State, err)
	}
	_, remedy, _ := strings.Cut(err.Error(), "have the tables' owner run ")
	sqltest.Exec(t, db, remedy)
	if st, err = d.Enqueue(t.Context(), newcomer.Claim); err != nil || st.State != driver.Waiting || st.Token <= holder.Token {
		t.Errorf("after the remedy, Enqueue = %+v, %v; want it to wait", st, err)
	}
}

func smallTokens(t *testing.T, s *testserver.Store) {
	sqltest.SmallTokensAreRaised(t, s, pgstore.Schema(), restartCounter)
}

func doctorRaisesTokens(t *testing.T, s *testserver.Store) {
	clock := time.Now().Add(-time.Millisecond).UnixMicro()
	d := sqltest.ByURL(limited(t, s, "humble").URL())(t)
	sqltest.Asks(t, d, "the schema raises them", false, clock)
	db := testserver.DB(t, s)
	sqltest.Exec(t, db, restartCounter)
	for _, f := range d.(driver.Examiner).Examine(t.Context()) {
		if _, remedy, found := strings.Cut(f.Fix, "owner, run "); found {
			sqltest.Exec(t, db, remedy)
		}
	}
	sqltest.Asks(t, d, "the remedy raises them", false, clock)
	sqltest.Finds(t, d)
}

func withheldHistory(t *testing.T, s *testserver.Store) {
	open := sqltest.ByURL(sqltest.With(limited(t, s, "hosted").URL(), sqltest.Endless))
	db := testserver.DB(t, s)
	sqltest.Exec(t, db, "REVOKE EXECUTE ON FUNCTION pg_walfile_name FROM PUBLIC")
	sqltest.Asks(t, open(t), "a", false, 0)
	sqltest.Exec(t, db, "UPDATE baton_claims SET owner = '7' || owner WHERE id = '1'") // another run's
	sqltest.Asks(t, open(t), "a", true, 0)
}

func borrowedPoolWaits(t *testing.T, s *testserver.Store) {
	pool := newPool(t, s.URL(), nil)
	usual, hasty := pgstore.New(pool), pgstore.New(pool, pgstore.FailoverGrace(0))
	negative := pgstore.New(pool, pgstore.FailoverGrace(-1))
	defer func() { _, _, _ = usual.Close(), hasty.Close(), negative.Close() }()
	sqltest.Asks(t, usual, "a", false, 0)
	sqltest.Exec(t, testserver.DB(t, s), "TRUNCATE baton_claims")
	sqltest.Asks(t, usual, "a", true, 0)
	sqltest.Asks(t, hasty, "b", false, 0)
	sqltest.Asks(t, negative, "c", true, 0)
}

func rolesWithOwnSchemas(t *testing.T, s *testserver.Store) {
	db := testserver.DB(t, s)
	for _, role := range []string{"web", "cron"} {
		sqltest.Exec(t, db, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret'", "CREATE SCHEMA AUTHORIZATION "+role)
	}
	web, cron := sqltest.ByURL(sqltest.As(s.URL(), "web", "secret"))(t), sqltest.As(s.URL(), "cron", "secret")
	sqltest.Enqueue(t, web, "a", time.Hour, driver.Holding)
	sqltest.Fails(t, cron, driver.ErrRefused, "in schema web already")
	sqltest.Finds(t, web)

	sqltest.Exec(t, db, "GRANT web TO cron")
	sqltest.Enqueue(t, sqltest.ByURL(sqltest.With(cron, "schema=web"))(t), "a", time.Hour, driver.Waiting)

	apart := sqltest.ByURL(sqltest.With(cron, "search_path=cron"))(t)
	sqltest.Enqueue(t, apart, "a", time.Hour, driver.Holding)
	sqltest.Finds(t, apart)
	sqltest.Warns(t, web, "schema", `in schema "web", and another set is in cron`)
}

func namedSchema(t *testing.T, s *testserver.Store) {
	pooled := sqltest.ByURL(sqltest.With(pgserver.Bouncer(t, s).URL(), "Schema=+Locks-1"))(t)
	borrowed := pgstore.New(newPool(t, s.URL(), nil), pgstore.InSchema(`"locks-1"`))
	defer func() { _ = borrowed.Close() }()
	sqltest.Contend(t, pooled, borrowed)
	if err := borrowed.SaveResponse(t.Context(), "k", []byte{1}, time.Hour); err != nil {
		t.Error(err)
	}
	db := testserver.DB(t, s)
	if n := sqltest.Number(t, db, "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'baton%' AND schemaname <> 'locks-1'"); n > 0 {
		t.Errorf("%d tables are in other schemas", n)
	}

	sqltest.Exec(t, db, `CREATE SCHEMA "it's ""odd""'::"`)
	odd := sqltest.ByURL(sqltest.With(s.URL(), `search_path="it's%20""odd""'::"`))
	sqltest.Contend(t, odd(t), odd(t))
}

func ignoredSearchPath(t *testing.T, s *testserver.Store) {
	sqltest.Exec(t, testserver.DB(t, s), "CREATE SCHEMA t1")
	pooler := pgserver.Bouncer(t, s, "ignore_startup_parameters = search_path, options")
	sqltest.Fails(t, sqltest.With(pooler.URL(), "search_path=t1"), driver.ErrRefused, "use schema=")
	sqltest.Fails(t, sqltest.With(pooler.URL(), "options=-c%20search_path%3Dt1"), driver.ErrRefused, "use schema=")
	sqltest.Finds(t, sqltest.ByURL(sqltest.With(s.URL(), "options=-c%20search_path%3Dt1,public"))(t))
}

func tablesWithoutTheIndex(t *testing.T, s *testserver.Store) {
	older := limited(t, s, "older")
	sqltest.Exec(t, testserver.DB(t, s), "DROP INDEX baton_claims_modes")
	sqltest.LongQueueFollowsTheRule(t, older)
	sqltest.Finds(t, sqltest.ByURL(older.URL())(t), "index", "tokens")
	sqltest.Finds(t, sqltest.ByURL(s.URL())(t))
}

func sessionSettings(t *testing.T, s *testserver.Store) {
	open := sqltest.ByURL(sqltest.With(s.URL(), "bytea_output=escape&extra_float_digits=-15&client_encoding=LATIN1&"+
		"standard_conforming_strings=off&DateStyle=German&transform_null_equals=on&array_nulls=off&quote_all_identifiers=on"))
	d := open(t)
	sqltest.Contend(t, d, open(t))
	value := []byte(`\x00 "'\\`)
	for b := range 256 {
		value = append(value, byte(b))
	}
	const name = "\\x41\x00'\"订单\n"
	sqltest.Enqueue(t, d, name, time.Hour, driver.Holding)
	if entries, err := d.List(t.Context(), driver.Query{}); err != nil || len(entries) != 1 || entries[0].Name != name {
		t.Errorf("List = %+v, %v", entries, err)
	}
	err := d.(driver.Responses).SaveResponse(t.Context(), "k", value, time.Hour)
	if got, loadErr := d.(driver.Responses).LoadResponse(t.Context(), "k"); err != nil || loadErr != nil || !bytes.Equal(got, value) {
		t.Errorf("the response came back as %q, %v, %v", got, err, loadErr)
	}
}

func statementsAreDropped(t *testing.T, s *testserver.Store) {
	pool := newPool(t, sqltest.With(s.URL(), "pool_max_conns=1"), nil)
	d := pgstore.New(pool)
	defer func() { _ = d.Close() }()
	for range 2 {
		sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding).Release(t, d)
		if _, err := pool.Exec(t.Context(), "DISCARD ALL"); err != nil {
			t.Fatal(err)
		}
	}
}

func readsLittle(t *testing.T, s *testserver.Store) {
	// Plans that were made for an empty table must serve a full one.
	sqltest.Exec(t, testserver.DB(t, s), pgstore.Schema(), "VACUUM ANALYZE baton_claims", "ALTER TABLE baton_claims SET (autovacuum_enabled = off)")
	pool := newPool(t, sqltest.With(s.URL(), "pool_max_conns=1&default_query_exec_mode=simple_protocol"), nil)
	d := pgstore.New(pool)
	defer func() { _ = d.Close() }()
	read := func() (rows int) {
		_, err := pool.Exec(t.Context(), "SELECT pg_stat_force_next_flush()")
		if err := errors.Join(err, pool.QueryRow(t.Context(), `SELECT (seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes
			WHERE relname = 'baton_claims'))::int FROM pg_stat_user_tables WHERE relname = 'baton_claims'`).Scan(&rows)); err != nil {
			t.Fatal(err)
		}
		return rows
	}
	sqltest.ReadsLittleOfACrowd(t, s, d, read)

	// A sweep reads the whole table, but the poll after it does not read the whole queue.
	sqltest.Enqueue(t, d, "sale", time.Hour, driver.Waiting)
	swept, before := false, read()
	testserver.Eventually(t, "a poll follows a sweep", func() bool {
		cost := read() - before
		if swept && cost >= 1000 {
			t.Errorf("the poll after a sweep read %d", cost)
		}
		polled := swept && cost > 0
		swept, before = swept || cost >= 4000, before+cost
		return polled
	})
}
