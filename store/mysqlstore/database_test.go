package mysqlstore

import (
	"context"
	"testing"
	"time"

	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestClientPausedBetweenStatementsLosesItsLocks(t *testing.T) {
	t.Parallel()
	s := New(testserver.DB(t, mysqlserver.Start(t)))
	defer func() { _ = s.Close() }()
	if err := sqlstore.Prepare(t.Context(), s.shared); err != nil {
		t.Fatal(err)
	}
	// Below the server's own 50 s limit on a wait for a lock.
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	defer cancel()
	d := sqlstore.Primary(s.shared).(*database)
	err := d.Transact(ctx, []int{7}, []string{"SELECT 1"}, func(func(...any) error) error {
		if _, err := d.db.ExecContext(ctx, "INSERT INTO baton_buckets VALUES (7)"); err != nil {
			t.Errorf("the paused client kept its lock: %v", err)
		}
		return nil
	})
	if err == nil {
		t.Error("the paused transaction committed")
	}
}
