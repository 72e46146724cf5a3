//go:build unix

package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
	_ "github.com/baton/baton/store/sqlitestore"
)

// In these tests the stock is 3, and two processes each want 2. A buyer reports
// each step with a file in its directory, and stops there until the test lets it
// go on, so the test alone decides how they interleave.

func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "buyer" {
		result := fmt.Sprint(buy(os.Args[2], os.Args[3], os.Args[4]))
		if os.WriteFile("partial", []byte(result), 0o600) != nil || os.Rename("partial", "done") != nil {
			os.Exit(1)
		}
		return
	}
	m.Run()
}

const sold = "<nil>"

// buy is the buyer's process.
func buy(style, dbURL, storeURL string) error {
	ctx := context.Background()
	db, err := open(dbURL)
	if err != nil {
		return err
	}
	sell := func(ctx context.Context, q querier) error {
		var units, version int
		if err := q.QueryRowContext(ctx, "SELECT units, version FROM stock WHERE id = 1").Scan(&units, &version); err != nil {
			return err
		}
		step("read")
		if units < 2 {
			return errSoldOut
		}
		update := "UPDATE stock SET units = units - 2, version = version + 1 WHERE id = 1"
		if style == "optimistic" {
			update += fmt.Sprint(" AND version = ", version)
		}
		return sqlguard.Changed(q.ExecContext(ctx, update))
	}
	inTx := func(ctx context.Context, tx *sql.Tx) error { return sell(ctx, tx) }
	switch style {
	case "unguarded":
		return sell(ctx, db)
	case "pessimistic":
		return db.Pessimistic(ctx, firstRow, inTx)
	case "optimistic":
		return db.Optimistic(ctx, inTx)
	}

	locker, err := baton.Open(ctx, storeURL, baton.TTL(4*time.Second))
	if err != nil {
		return err
	}
	defer func() { _ = locker.Close() }()
	lock, err := locker.Lock(ctx, "stock")
	if err != nil {
		return err
	}
	defer func() { _ = lock.Unlock(ctx) }()
	step("locked")
	switch style {
	case "fenced":
		return db.Fenced(lock.Context(), []string{"stock"}, inTx)
	case "lock only":
		return sell(ctx, db)
	}
	// This buyer never notices a loss, so the fence table alone must stop it.
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := db.Fence(ctx, tx, "stock", lock.Token()); err != nil {
		return err
	}
	if err := sell(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

type querier interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func step(name string) {
	if err := os.WriteFile(name, nil, 0o600); err != nil {
		panic(err)
	}
	for !exists(name + ".go") {
		time.Sleep(10 * time.Millisecond)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

type buyer struct {
	*testserver.Process
	t *testing.T
}

// startBuyer starts a buyer that stops only at the step with this name.
func startBuyer(t *testing.T, db *database, locks *testserver.Store, style, stop string) buyer {
	self, err := os.Executable()
	must(t, err)
	b := buyer{&testserver.Process{Args: []string{self, "buyer", style, db.store.URL(), locks.URL()}, Dir: testserver.Dir(t)}, t}
	for _, name := range []string{"locked", "read"} {
		if name != stop {
			b.allow(name)
		}
	}
	t.Cleanup(b.Kill)
	b.Launch(t)
	return b
}

func (b buyer) allow(step string) { must(b.t, os.WriteFile(b.file(step+".go"), nil, 0o600)) }

func (b buyer) file(name string) string { return filepath.Join(b.Dir, name) }

func (b buyer) reach(step string) {
	b.t.Helper()
	testserver.Eventually(b.t, "a buyer is at "+step, func() bool { return exists(b.file(step)) || exists(b.file("done")) })
	if !exists(b.file(step)) {
		b.t.Fatalf("a buyer ended before %s: %s", step, b.result())
	}
}

func (b buyer) result() string {
	b.t.Helper()
	b.reach("done")
	result, err := os.ReadFile(b.file("done"))
	must(b.t, err)
	return string(result)
}

func (b buyer) want(text string) {
	b.t.Helper()
	if got := b.result(); !strings.Contains(got, text) {
		b.t.Errorf("a buyer got %q, want %q", got, text)
	}
}

// overlap starts the second buyer when the first has read the stock, and lets
// the first write only when the second has read too, or is held up.
func overlap(style, second string, units int) func(*testing.T, *database) {
	return func(t *testing.T, db *database) {
		locks := sqliteserver.Start(t)
		a := startBuyer(t, db, locks, style, "read")
		a.reach("read")
		b := startBuyer(t, db, locks, style, "read")
		switch style {
		case "pessimistic":
			db.awaitBlocked(t)
		case "fenced":
			awaitWaiter(t, locks)
		default:
			b.reach("read")
		}
		a.allow("read")
		a.want(sold)
		b.allow("read")
		b.want(second)
		db.wantUnits(t, units)
	}
}

func awaitWaiter(t *testing.T, locks *testserver.Store) {
	locker, err := baton.Open(t.Context(), locks.URL())
	must(t, err)
	defer func() { _ = locker.Close() }()
	testserver.Eventually(t, "the second buyer waits for the lock", func() bool {
		claims, err := locker.List(t.Context(), "stock")
		return err == nil && len(claims) == 2
	})
}

// overtaken pauses the first buyer at a step, until its lease has lapsed and the
// second has bought.
func overtaken(style, step, first string, units int) func(*testing.T, *database) {
	return func(t *testing.T, db *database) {
		locks := sqliteserver.Start(t)
		a := startBuyer(t, db, locks, style, step)
		a.reach(step)
		a.pause(locks)
		startBuyer(t, db, locks, style, "").want(sold)
		a.allow(step)
		a.Resume()
		a.want(first)
		db.wantUnits(t, units)
	}
}

// pausedBehindTheFence pauses the first buyer after it has read. The second gets
// the lock, but must not read until the first one's transaction has ended.
func pausedBehindTheFence(style string) func(*testing.T, *database) {
	return func(t *testing.T, db *database) {
		db.exec(t, db.Schema())
		locks := sqliteserver.Start(t)
		a := startBuyer(t, db, locks, style, "read")
		a.reach("read")
		a.pause(locks)
		b := startBuyer(t, db, locks, style, "")
		b.reach("locked")
		db.awaitBlocked(t)
		a.allow("read")
		a.Resume()
		// The first may notice its loss during the commit, and then cannot know the outcome.
		first, second := a.result(), b.result()
		firstSold := (first == sold || strings.Contains(first, "may have taken effect")) && second == errSoldOut.Error()
		if secondSold := first != sold && second == sold; !firstSold && !secondSold {
			t.Errorf("the buyers got %q and %q, want one sale", first, second)
		}
		db.wantUnits(t, 1)
	}
}

// pause freezes the buyer outside a renewal: frozen in one, it would keep the
// whole SQLite file of locks from everyone.
func (b buyer) pause(locks *testserver.Store) {
	tx, err := testserver.DB(b.t, locks).Begin()
	must(b.t, err)
	b.Pause()
	var status syscall.WaitStatus
	_, err = syscall.Wait4(b.PID(), &status, syscall.WUNTRACED, nil)
	must(b.t, errors.Join(err, tx.Rollback()))
}

var twoBuyers = map[string]func(*testing.T, *database){
	"TwoBuyers/UnguardedOversells":   overlap("unguarded", sold, -1),
	"TwoBuyers/FencedSellsOnce":      overlap("fenced", "sold out", 1),
	"TwoBuyers/PessimisticSellsOnce": overlap("pessimistic", "sold out", 1),
	"TwoBuyers/OptimisticSellsOnce":  overlap("optimistic", "sold out", 1),

	"PausedBuyer/ALockAloneOversells": overtaken("lock only", "read", sold, -1),
	"PausedBuyer/FencedRefusesIt":     overtaken("fenced", "locked", "stale hold", 1),
	"PausedBuyer/FenceRefusesIt":      overtaken("fence", "locked", "has been here", 1),
	"PausedBuyer/InFencedSellsOnce":   pausedBehindTheFence("fenced"),
	"PausedBuyer/AfterFenceSellsOnce": pausedBehindTheFence("fence"),
}
