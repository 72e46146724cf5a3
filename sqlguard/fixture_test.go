//go:build unix

package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/sqlopen"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/store/memstore"
)

// behaviours are tested on every database. They share its server, which is the
// slow thing to start, and each gets a database of its own there.
var behaviours = map[string]func(*testing.T, *database){
	"FenceRefusesOnlyLowerTokens":         fenceRefusesOnlyLowerTokens,
	"FenceTellsNamesApartByteForByte":     fenceTellsNamesApart,
	"FenceRollsBackWithItsTransaction":    fenceRollsBack,
	"FenceRefusesAnUnknownFormat":         fenceRefusesAnUnknownFormat,
	"FencedRefusesABrokenHolder":          fencedRefusesABrokenHolder,
	"FencedRollsBackWhenTheHoldIsLost":    fencedRollsBackOnLoss,
	"FencedRefusesHoldsFromTwoLockers":    fencedRefusesHoldsFromTwoLockers,
	"StaleErrorSaysHowToResetTheFence":    staleErrorSaysHowToReset,
	"FencedStartsOnAPoolOfOne":            fencedStartsOnAPoolOfOne,
	"ManyMakeTheFenceTableAtOnce":         manyMakeTheTableAtOnce,
	"FenceInTakesAnyTransactionButNoPool": fenceInTakesAnyTransaction,
	"TheManualsSQLIsTheSameFence":         manualsSQLIsTheSameFence,
	"OnceReplaysItsResult":                onceReplaysItsResult,
	"OnceRollsBackErrorsAndPanics":        onceRollsBack,
	"OnceRunsOnceInACrowd":                onceRunsOnceInACrowd,
	"OnceDoesNotRunAgainForALargeResult":  onceWithALargeResult,
	"OnceRemovesExpiredResults":           onceRemovesExpiredResults,
	"OnceRemovesABacklog":                 onceRemovesABacklog,
	"OnceRefusesAnUnknownFormat":          onceRefusesAnUnknownFormat,
	"ATransactionThatHasEndedFails":       anEndedTransactionFails,
	"ConnectionsGoBackAsTheyCame":         connectionsGoBackAsTheyCame,
	"ACallInsideAnotherIsRefused":         aCallInsideAnotherIsRefused,
	"ErrorsAndPanicsRollBack":             errorsAndPanicsRollBack,
	"HostileNamesStayText":                hostileNamesStayText,
	"PessimisticRefusesWhatItCannotLock":  pessimisticRefusesWhatItCannotLock,
	"PessimisticTakesRowsInOneOrder":      pessimisticTakesRowsInOneOrder,
	"OptimisticLosesNoUpdate":             optimisticLosesNoUpdate,
	"OptimisticGivesUp":                   optimisticGivesUp,
}

// serverBehaviours need roles, row locks or a network, which SQLite lacks.
var serverBehaviours = map[string]func(*testing.T, *database){
	"ARoleWithoutCreateUsesTheSchema":   roleWithoutCreate,
	"OnceWaitsForNoOtherKey":            onceWaitsForNoOtherKey,
	"NothingIsWrittenAfterADeadlock":    nothingIsWrittenAfterADeadlock,
	"ADuplicateAloneRunsAfterADeadlock": aDuplicateAloneRunsAfterADeadlock,
	"OptimisticRetriesADeadlock":        optimisticRetriesADeadlock,
}

func TestSQLite(t *testing.T) {
	t.Parallel()
	run(t, sqliteserver.Start(t), behaviours, twoBuyers)
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	run(t, mysqlserver.Start(t), behaviours, twoBuyers, serverBehaviours)
}

// The server's default isolation is one that would break a read after a wait.
func TestPostgres(t *testing.T) {
	t.Parallel()
	server := pgserver.StartWith(t, "default_transaction_isolation=repeatable read")
	run(t, server, behaviours, twoBuyers, serverBehaviours)
	t.Run("OnceReadsNoMoreUnderAnOldSnapshot", func(t *testing.T) {
		t.Parallel()
		onceReadsNoMoreUnderAnOldSnapshot(t, server)
	})
}

func run(t *testing.T, server *testserver.Store, sets ...map[string]func(*testing.T, *database)) {
	for _, set := range sets {
		for name, test := range set {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				store := testserver.Database(t, server)
				db := connect(t, store.URL())
				db.store = store
				if db.dialect == sqlguard.SQLite {
					db.exec(t, "PRAGMA journal_mode = WAL")
				}
				db.exec(t, "CREATE TABLE stock (id INT PRIMARY KEY, units INT NOT NULL, version INT NOT NULL)")
				db.exec(t, "INSERT INTO stock VALUES (1, 3, 1), (2, 3, 1)")
				test(t, db)
			})
		}
	}
}

type database struct {
	*sql.DB
	*sqlguard.Guard
	dialect sqlguard.Dialect
	store   *testserver.Store
}

func open(url string) (db *database, err error) {
	db = &database{dialect: sqlguard.SQLite}
	if path, ok := strings.CutPrefix(url, "sqlite://"); ok {
		// Transactions are deferred, as by default: they exclude nobody.
		db.DB, err = sql.Open("sqlite", "file:"+path+"?_pragma=busy_timeout(60000)")
	} else {
		var kind sqlopen.Kind
		db.DB, kind, err = sqlopen.Open(url)
		db.dialect = map[sqlopen.Kind]sqlguard.Dialect{sqlopen.Postgres: sqlguard.Postgres, sqlopen.MySQL: sqlguard.MySQL}[kind]
	}
	db.Guard = sqlguard.New(db.DB, db.dialect)
	return db, err
}

func connect(t testing.TB, url string) *database {
	t.Helper()
	db, err := open(url)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (db *database) exec(t *testing.T, statement string) {
	t.Helper()
	_, err := db.Exec(statement)
	must(t, err)
}

func (db *database) number(t *testing.T, query string) (n int) {
	t.Helper()
	must(t, db.QueryRow(query).Scan(&n))
	return n
}

func (db *database) wantUnits(t *testing.T, want int) {
	t.Helper()
	if got := db.number(t, "SELECT units FROM stock WHERE id = 1"); got != want {
		t.Errorf("the stock is %d, want %d", got, want)
	}
}

// fence calls Fence in a transaction of its own. It commits even after a
// refusal, which must have changed nothing.
func (db *database) fence(ctx context.Context, name string, token int64) error {
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	return errors.Join(db.Fence(ctx, tx, name, token), tx.Commit())
}

var firstRow = []sqlguard.Row{{Table: "stock", Column: "id", Value: 1}}

func takeOne(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "UPDATE stock SET units = units - 1 WHERE id = 1")
	return err
}

func never(t *testing.T) sqlguard.TxFunc {
	return func(context.Context, *sql.Tx) error {
		t.Error("the function ran")
		return nil
	}
}

func newLocker(t *testing.T, store *memstore.Store) *baton.Locker {
	t.Helper()
	locker, err := baton.New(store, baton.TTL(longLease))
	must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func hold(t *testing.T, locker *baton.Locker, name string, opts ...baton.Option) context.Context {
	t.Helper()
	lock, err := locker.Lock(t.Context(), name, opts...)
	must(t, err)
	return lock.Context()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("got error %v, want one that matches %q", err, target)
		}
	}
}
