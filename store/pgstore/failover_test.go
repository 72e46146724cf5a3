package pgstore_test

import (
	"testing"

	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/pgstore"
)

func TestSynchronousStandby(t *testing.T) {
	t.Parallel()
	p := pgserver.Synchronous(t)
	primary := func() *testserver.Store { return p.At(p.Primary()) }
	sqltest.Finds(t, sqltest.ByURL(p.URL())(t))
	p.AwaitStandby(t)

	t.Run("ReplicaIsNamed", func(t *testing.T) { sqltest.ReplicaIsNamed(t, p.At(p.Standby()).URL()) })
	t.Run("CancelledCommitGrantsNothing", func(t *testing.T) {
		// The role's settings would neither wait for the standby nor show the warning.
		db := testserver.DB(t, primary())
		sqltest.Exec(t, db, "CREATE ROLE hasty LOGIN SUPERUSER PASSWORD 'secret'",
			"ALTER ROLE hasty SET synchronous_commit = local", "ALTER ROLE hasty SET client_min_messages = error")
		d := pgstore.New(newPool(t, sqltest.As(primary().URL(), "hasty", "secret"), nil))
		defer func() { _ = d.Close() }()
		cancel := func() bool {
			return sqltest.Number(t, db, "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = 'hasty'") > 0
		}
		sqltest.CancelledCommitGrantsNothing(t, p, d, cancel)
		t.Run("AndConfirmsNoResult", func(t *testing.T) { sqltest.CancelledCommitConfirmsNoResult(t, p, d, cancel) })
	})
	t.Run("ExamineFindsWhatAFailoverCanUndo", func(t *testing.T) {
		sqltest.Warns(t, sqltest.ByURL(sqltest.With(p.URL(), "synchronous_commit=local"))(t), "replication", "asynchronous")
		db := testserver.DB(t, primary())
		sqltest.Exec(t, db, "SELECT pg_create_physical_replication_slot(name) FROM unnest('{near,far}'::name[]) AS name")
		defer sqltest.Exec(t, db, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
		sqltest.Warns(t, sqltest.ByURL(p.URL())(t), "replication", "1 of 2 standbys")
	})
	t.Run("DeposedPrimaryGrantsNothing", func(t *testing.T) {
		sqltest.DeposedPrimaryGrantsNothing(t, p, func(*testserver.Store) {})
	})
	p.Rejoin(t)
	t.Run("PrimaryHangs", func(t *testing.T) { sqltest.FollowsThePrimary(t, p, (*testserver.Process).Pause) })
	p.Rejoin(t)
	t.Run("PrimaryIsKilled", func(t *testing.T) { sqltest.FollowsThePrimary(t, p, (*testserver.Process).Kill) })
}

func TestAsynchronousStandby(t *testing.T) {
	t.Parallel()
	p := pgserver.Asynchronous(t)
	sqltest.Finds(t, sqltest.ByURL(p.URL())(t), "replication")
	sqltest.LaggingStandbyIsPromoted(t, p, p.URL)

	p.Rejoin(t)
	d := sqltest.ByURL(p.URL())(t)
	p.Promote(t)
	sqltest.Warns(t, d, "primary", "several")
	sqltest.RivalsAreRefused(t, p.URL())
}

func TestMarkWasNotReplicated(t *testing.T) {
	t.Parallel()
	sqltest.MarkWasNotReplicated(t, pgserver.Asynchronous(t))
}

// The clients' connections to the pooler outlive the server.
func TestSnapshotIsPutBackBehindPgBouncer(t *testing.T) {
	t.Parallel()
	server := pgserver.Start(t)
	pooler := pgserver.Bouncer(t, server, "server_login_retry = 0.1")
	sqltest.SnapshotIsPutBack(t, server.Nodes[0], pooler)

	// Two ways to one server are not two primaries.
	sqltest.ByURL(server.URLFor([]string{pooler.Addrs[0], server.Addrs[0]}))(t)
}
