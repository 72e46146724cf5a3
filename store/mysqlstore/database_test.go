package mysqlstore

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/driver"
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

// A statement that ran after a rollback would add a claim without its bucket.
func TestNoStatementOutlivesARollbackByGalera(t *testing.T) {
	t.Parallel()
	first, second := mysqlserver.Galera(t)
	statements := append(slices.Repeat([]string{"DO 0"}, 40), "SELECT @@in_transaction")
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, node := range []*testserver.Store{first, second, first, second} {
		opened, err := driver.Open(t.Context(), node.URL())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = opened.Close() })
		d := sqlstore.Primary(opened.(*Store).shared)
		clients.Go(func() {
			for range 150 {
				inside := true
				err := d.Transact(t.Context(), []int{7}, statements, sqlstore.Into(&inside))
				if !inside || err != nil && number(err) != deadlock {
					t.Errorf("in the transaction: %v; error: %v", inside, err)
					return
				}
			}
		})
	}
}
