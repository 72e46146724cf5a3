package mysqlstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestSemiSynchronousReplica(t *testing.T) {
	t.Parallel()
	// As by default, others see a commit while it waits for the replica.
	p := mysqlserver.SemiSynchronous(t, "--rpl-semi-sync-master-wait-point=AFTER_COMMIT")
	primary := func() *testserver.Store { return p.At(p.Primary()) }
	sqltest.Finds(t, sqltest.ByURL(sqltest.BothHosts(p))(t))
	p.AwaitStandby(t)

	t.Run("ReplicaIsNamed", func(t *testing.T) {
		replica := p.At(p.Standby()).URL()
		sqltest.ReplicaIsNamed(t, replica)
		sqltest.ReplicaIsNamed(t, sqltest.As(replica, "operator", "secret")) // whom read_only does not stop
	})
	t.Run("CancelledCommitGrantsNothing", func(t *testing.T) {
		db := testserver.DB(t, primary())
		sqltest.CancelledCommitGrantsNothing(t, p, sqltest.ByURL(primary().URL())(t), func() bool {
			id := sqltest.Number(t, db, "SELECT coalesce(max(id), 0) FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync ACK%'")
			if id != 0 {
				sqltest.Exec(t, db, fmt.Sprint("KILL QUERY ", id))
			}
			return id != 0
		})
	})
	p.AwaitStandby(t)
	t.Run("DeposedPrimaryGrantsNothingAfterItsTimeOut", func(t *testing.T) {
		sqltest.DeposedPrimaryGrantsNothing(t, p, func(old *testserver.Store) {
			sqltest.Exec(t, testserver.DB(t, old), "SET GLOBAL rpl_semi_sync_master_timeout = 100")
		})
		old := p.At(p.Standby()).URL()
		sqltest.Warns(t, sqltest.ByURL(old)(t), "replication", "no replica confirms")
		alone := sqltest.ByURL(sqltest.With(old, "replicas=0"))(t)
		sqltest.Enqueue(t, alone, "alone", time.Hour, driver.Holding)
		sqltest.Warns(t, alone, "replication", "replicas=0")
	})
	p.Rejoin(t)
	t.Run("PrimaryHangs", func(t *testing.T) { sqltest.FollowsThePrimary(t, p, (*testserver.Process).Pause) })
	p.Rejoin(t)
	t.Run("PrimaryIsKilled", func(t *testing.T) { sqltest.FollowsThePrimary(t, p, (*testserver.Process).Kill) })
}

func TestAsynchronousReplica(t *testing.T) {
	t.Parallel()
	p := mysqlserver.Asynchronous(t)
	sqltest.Finds(t, sqltest.ByURL(p.URL())(t), "replication")
	p.AwaitStandby(t)
	replica := p.At(p.Standby())
	sqltest.Warns(t, sqltest.ByURL(replica.URL())(t), "replication", "is a replica")
	both := sqltest.BothHosts(p)
	sqltest.LaggingStandbyIsPromoted(t, p, func() string { return both })

	p.Rejoin(t)
	p.Promote(t)
	sqltest.RivalsAreRefused(t, both)
}

func TestMarkWasNotReplicated(t *testing.T) {
	t.Parallel()
	sqltest.MarkWasNotReplicated(t, mysqlserver.Asynchronous(t))
}

func TestSnapshotIsPutBack(t *testing.T) {
	t.Parallel()
	server := mysqlserver.Start(t)
	sqltest.SnapshotIsPutBack(t, server.Nodes[0], server)
}
