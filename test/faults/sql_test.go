package faults_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqlopen"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/test/link"
)

// cutOffClientBlocksNobody loses the replies to a client's transaction, which
// the server must finish all the same.
func cutOffClientBlocksNobody(t *testing.T, s *testserver.Store) {
	network := link.New(t, s)
	cut, other := sqltest.ByURL(network.URL())(t), sqltest.ByURL(s.URL())(t)
	holder := sqltest.Enqueue(t, other, "a", time.Hour, driver.Holding)
	waiter := sqltest.Enqueue(t, other, "a", time.Hour, driver.Waiting)
	testserver.Eventually(t, "the cut-off client's release has committed", func() bool {
		// A connection that is new or has been idle gets other requests first.
		network.Heal()
		_ = cut.Release(t.Context(), driver.Release{Name: "a", ID: strings.Repeat("0", 32), After: time.Millisecond})
		network.DropReplies()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		// Without a delay, MySQL would need no transaction.
		if cut.Release(ctx, driver.Release{Name: "a", ID: holder.ID, After: time.Millisecond}) == nil {
			t.Fatal("a release was confirmed without a reply")
		}
		return s.Size(t) == 1
	})
	waiter.AwaitTurn(t, other)
	waiter.Release(t, other)
	network.Heal()
}

func unansweredCommitIsNotRetried(t *testing.T, s *testserver.Store, dialect sqlguard.Dialect) {
	db := testserver.DB(t, s)
	sqltest.Exec(t, db, "CREATE TABLE stock (units INT)", "INSERT INTO stock VALUES (3)")
	network := link.New(t, s)
	pool, _, err := sqlopen.Open(network.URL())
	locktest.Must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	far := sqlguard.New(pool, dialect)
	result := make(chan error, 1)
	go func() {
		result <- far.Optimistic(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
			defer network.DropRepliesFrom("COMMIT")
			_, err := tx.ExecContext(ctx, "UPDATE stock SET units = units - 1")
			return err
		})
	}()
	testserver.Eventually(t, "the commit is applied", func() bool {
		return sqltest.Number(t, db, "SELECT units FROM stock") == 2
	})
	network.Reset()
	network.Heal()
	if err := <-result; err == nil || !strings.Contains(err.Error(), "may have taken effect") {
		t.Errorf("got error %v, want one that says that the outcome is unknown", err)
	}
	if units := sqltest.Number(t, db, "SELECT units FROM stock"); units != 2 {
		t.Errorf("the stock is %d, want 2", units)
	}
}

func TestSQLOverABrokenLink(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]struct {
		start   func(testing.TB) *testserver.Store
		dialect sqlguard.Dialect
	}{"Postgres": {pgserver.Start, sqlguard.Postgres}, "MySQL": {mysqlserver.Start, sqlguard.MySQL}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := kind.start(t)
			t.Run("CutOffClientBlocksNobody", func(t *testing.T) { cutOffClientBlocksNobody(t, testserver.Database(t, server)) })
			t.Run("UnansweredCommitIsNotRetried", func(t *testing.T) {
				unansweredCommitIsNotRetried(t, testserver.Database(t, server), kind.dialect)
			})
		})
	}
}

func TestLaggingStandbyIsPromotedBehindAnAddressThatMoves(t *testing.T) {
	t.Parallel()
	p := pgserver.Asynchronous(t)
	address := p.Primary().Addr
	network := link.New(t, p.At(p.Primary()))
	sqltest.LaggingStandbyIsPromoted(t, p, func() string {
		network.Redirect(t, address, p.Primary().Addr)
		return network.URL()
	})
}
