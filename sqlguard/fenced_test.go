//go:build unix

package sqlguard_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"math"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/store/memstore"
)

// longLease is not renewed during a test, so a broken holder never finds out.
const longLease = time.Hour

func fenceRefusesOnlyLowerTokens(t *testing.T, db *database) {
	for _, step := range []struct {
		token int64
		want  error
	}{
		{5, nil}, {5, nil}, {4, sqlguard.ErrStale}, {4, baton.ErrLost}, {6, nil}, {5, sqlguard.ErrStale},
		{math.MaxInt64, nil}, {math.MaxInt64 - 1, sqlguard.ErrStale},
	} {
		wantError(t, db.fence(t.Context(), "a", step.token), step.want)
	}
}

func fenceTellsNamesApart(t *testing.T, db *database) {
	long := strings.Repeat("x", 511)
	names := []string{"a", "A", "a ", "a\x00", "a/b", "%", `\x61`, "'; --", "订单", "🔒", long + "1", long + "2"}
	for i, name := range names { // each token is stale for all the names before
		must(t, db.fence(t.Context(), name, int64(100-i)))
	}
	for i, name := range names {
		wantError(t, db.fence(t.Context(), name, int64(99-i)), sqlguard.ErrStale)
	}
}

// This is also the first use, so making the table must not commit the caller's work.
func fenceRollsBack(t *testing.T, db *database) {
	tx, err := db.Begin()
	must(t, err)
	must(t, takeOne(t.Context(), tx))
	must(t, db.Fence(t.Context(), tx, "a", 9))
	must(t, tx.Rollback())
	must(t, db.fence(t.Context(), "a", 8))
	db.wantUnits(t, 3)
}

func fenceInTakesAnyTransaction(t *testing.T, db *database) {
	wantError(t, db.FenceIn(t.Context(), db.DB, "a", 9), driver.ErrInvalid)
	tx, err := db.Begin()
	must(t, err)
	must(t, db.FenceIn(t.Context(), struct{ sqlguard.Querier }{tx}, "a", 5))
	must(t, tx.Commit())
	wantError(t, db.fence(t.Context(), "a", 4), sqlguard.ErrStale)
}

// A service in another language runs the manual's statements.
func manualsSQLIsTheSameFence(t *testing.T, db *database) {
	page, err := os.ReadFile("../docs/sqlguard.md")
	must(t, err)
	heading := map[sqlguard.Dialect]string{sqlguard.Postgres: "PostgreSQL", sqlguard.MySQL: "MySQL", sqlguard.SQLite: "SQLite"}[db.dialect]
	_, block, _ := strings.Cut(string(page), "```sql\n-- "+heading+"\n")
	block, _, _ = strings.Cut(block, ";\n```")
	statements := strings.Split(block, ";\n")
	if got, want := strings.Fields(statements[0]+";"), strings.Fields(db.Schema()); !slices.Equal(got, want) {
		t.Fatalf("the manual makes the table with %s, want %s", got, want)
	}
	db.exec(t, statements[0])
	passes := func(token int64) bool {
		var greatest, format int64
		for i, statement := range statements[1:] {
			args := []any{"订单", token}[:strings.Count(statement, "?")+strings.Count(statement, "$")]
			if i < len(statements)-2 {
				_, err = db.Exec(statement, args...)
			} else {
				err = db.QueryRow(statement, args...).Scan(&greatest, &format)
			}
			must(t, err)
		}
		return greatest == token && format == 1
	}
	must(t, db.fence(t.Context(), "订单", 5))
	if got := fmt.Sprint(passes(4), passes(5), passes(7)); got != "false true true" {
		t.Errorf("after token 5, tokens 4, 5 and 7 pass: %s", got)
	}
	wantError(t, db.fence(t.Context(), "订单", 6), sqlguard.ErrStale)
}

func fenceRefusesAnUnknownFormat(t *testing.T, db *database) {
	must(t, db.fence(t.Context(), "a", 1))
	db.exec(t, "UPDATE baton_fences SET format = 2")
	wantError(t, db.fence(t.Context(), "a", 7), driver.ErrRefused)
	if token := db.number(t, "SELECT token FROM baton_fences"); token != 1 {
		t.Errorf("the row's token was changed to %d", token)
	}
}

func fencedRefusesABrokenHolder(t *testing.T, db *database) {
	store := memstore.New()
	first, second := newLocker(t, store), newLocker(t, store)
	names := []string{"b", "a", "b"}
	wantError(t, first.DoAll(t.Context(), names, func(ctx context.Context) error {
		must(t, db.Fenced(ctx, names, takeOne))
		_, err := second.Evict(t.Context(), "b", 0)
		must(t, err)
		must(t, db.Fenced(hold(t, second, "b"), []string{"b"}, takeOne))

		must(t, baton.Held(ctx, "b").Err()) // so only the table can refuse it
		wantError(t, db.Fenced(ctx, names, never(t)), sqlguard.ErrStale, baton.ErrLost)
		must(t, db.Fenced(ctx, []string{"a"}, takeOne))
		return nil
	}), baton.ErrLost) // the release reveals it
	db.wantUnits(t, 0)
}

func fencedRollsBackOnLoss(t *testing.T, db *database) {
	store := memstore.New()
	ctx := hold(t, newLocker(t, store), "a")
	wantError(t, db.Fenced(ctx, []string{"a"}, func(ctx context.Context, tx *sql.Tx) error {
		defer store.Lose("a")
		return takeOne(ctx, tx)
	}), baton.ErrLost)
	db.wantUnits(t, 3)
	wantError(t, db.Fenced(ctx, []string{"a"}, never(t)), sqlguard.ErrStale)
}

func fencedRefusesHoldsFromTwoLockers(t *testing.T, db *database) {
	outer, inner := newLocker(t, memstore.New()), newLocker(t, memstore.New())
	ctx := hold(t, outer, "a")
	must(t, inner.DoAll(ctx, []string{"a", "b"}, func(ctx context.Context) error {
		wantError(t, db.Fenced(ctx, []string{"a"}, never(t)), driver.ErrInvalid)
		return db.Fenced(ctx, []string{"b"}, takeOne)
	}))
	must(t, outer.Do(ctx, "a", func(ctx context.Context) error { return db.Fenced(ctx, []string{"a"}, takeOne) }))

	unlocked, err := inner.Lock(ctx, "a")
	must(t, err)
	must(t, unlocked.Unlock(ctx))
	must(t, db.Fenced(context.WithoutCancel(unlocked.Context()), []string{"a"}, takeOne))
	db.wantUnits(t, 0)
}

// A lock store that was restored from a backup hands out old tokens again.
func staleErrorSaysHowToReset(t *testing.T, db *database) {
	must(t, db.fence(t.Context(), "a", math.MaxInt64))
	ctx := hold(t, newLocker(t, memstore.New()), "a")
	err := db.Fenced(ctx, []string{"a"}, never(t))
	wantError(t, err, sqlguard.ErrStale)
	_, remedy, found := strings.Cut(fmt.Sprint(err), "stop all holders and run ")
	if !found {
		t.Fatalf("the error names no remedy: %v", err)
	}
	db.exec(t, remedy)
	must(t, db.Fenced(ctx, []string{"a"}, takeOne))
}

func fencedStartsOnAPoolOfOne(t *testing.T, db *database) {
	db.SetMaxOpenConns(1)
	must(t, db.Fenced(hold(t, newLocker(t, memstore.New()), "a"), []string{"a"}, takeOne))
	db.wantUnits(t, 2)
}

func manyMakeTheTableAtOnce(t *testing.T, db *database) {
	const clients = 12
	locker := newLocker(t, memstore.New())
	start := make(chan struct{})
	var group errgroup.Group
	for i := range clients {
		name, own := fmt.Sprint(i), connect(t, db.store.URL())
		must(t, own.Ping())
		ctx := hold(t, locker, name)
		group.Go(func() error {
			<-start
			if i%2 == 0 {
				return own.fence(ctx, name, 1)
			}
			return own.Fenced(ctx, []string{name}, func(context.Context, *sql.Tx) error { return nil })
		})
	}
	close(start)
	must(t, group.Wait())
	if rows := db.number(t, "SELECT count(*) FROM baton_fences"); rows != clients {
		t.Errorf("the table has %d rows, want %d", rows, clients)
	}
}

func roleWithoutCreate(t *testing.T, dba *database) {
	role := "app_" + strings.ToLower(rand.Text()[:10])
	if dba.dialect == sqlguard.Postgres {
		dba.exec(t, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
		dba.exec(t, "CREATE USER "+role+" PASSWORD 'secret'")
	} else {
		dba.exec(t, "CREATE USER "+role+" IDENTIFIED BY 'secret'")
	}
	dba.exec(t, "GRANT SELECT, UPDATE ON stock TO "+role)
	u, err := url.Parse(dba.store.URL())
	must(t, err)
	u.User = url.UserPassword(role, "secret")
	app := connect(t, u.String())
	ctx := hold(t, newLocker(t, memstore.New()), "a")

	if err := app.Fenced(ctx, []string{"a"}, never(t)); err == nil || !strings.Contains(err.Error(), "baton_fences") {
		t.Errorf("got error %v, want one that names the table", err)
	}
	dba.exec(t, app.Schema())
	dba.exec(t, "GRANT SELECT, INSERT, UPDATE ON baton_fences TO "+role)
	must(t, app.Fenced(ctx, []string{"a"}, takeOne))
	must(t, app.fence(ctx, "b", 1))
	dba.wantUnits(t, 2)

	if _, _, err := app.Once(ctx, "k", nil, sell("")); err == nil || !strings.Contains(err.Error(), "baton_results") {
		t.Errorf("got error %v, want one that names the table", err)
	}
	dba.exec(t, app.OnceSchema())
	dba.exec(t, "GRANT SELECT, INSERT, UPDATE, DELETE ON baton_results TO "+role)
	deliver(t, app.Guard, "k", sell("sold"), "sold", false, nil)
}

func TestBadArgumentsAreRefusedBeforeAnyRequest(t *testing.T) {
	db := connect(t, "sqlite://"+t.TempDir()+"/unused.db")
	must(t, db.Close())
	locker := newLocker(t, memstore.New())
	ctx := hold(t, locker, "a")
	for name, err := range map[string]error{
		"no names":     db.Fenced(ctx, nil, never(t)),
		"not held":     db.Fenced(ctx, []string{"a", "b"}, never(t)),
		"disowned":     db.Fenced(baton.Disown(ctx), []string{"a"}, never(t)),
		"shared":       db.Fenced(hold(t, locker, "s", baton.Shared()), []string{"s"}, never(t)),
		"counted":      db.Fenced(hold(t, locker, "c", baton.Limit(2)), []string{"c"}, never(t)),
		"empty name":   db.Fence(ctx, new(sql.Tx), "", 1),
		"long name":    db.Fence(ctx, new(sql.Tx), strings.Repeat("x", 513), 1),
		"zero token":   db.Fence(ctx, new(sql.Tx), "a", 0),
		"no tx":        db.Fence(ctx, nil, "a", 1),
		"no querier":   db.FenceIn(ctx, nil, "a", 1),
		"no rows":      db.Pessimistic(ctx, nil, never(t)),
		"no table":     db.Pessimistic(ctx, []sqlguard.Row{{Column: "id"}}, never(t)),
		"NUL":          db.Pessimistic(ctx, []sqlguard.Row{{Table: "stock", Column: "id\x00"}}, never(t)),
		"not UTF-8":    db.Pessimistic(ctx, []sqlguard.Row{{Table: "\xbf", Column: "id"}}, never(t)),
		"zero dialect": sqlguard.New(db.DB, 0).Optimistic(ctx, never(t)),
		"nil database": sqlguard.New(nil, sqlguard.MySQL).Fence(ctx, nil, "a", 1),
	} {
		t.Run(name, func(t *testing.T) { wantError(t, err, driver.ErrInvalid) })
	}
}
