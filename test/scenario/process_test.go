package scenario

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
)

func pausedHolder(t *testing.T, s *site) {
	db := filepath.Join(t.TempDir(), "resource.db")
	first, second := s.child(t), s.client(t)
	first.do("lock", "ok")
	check(t, testserver.Signal(first.Process, syscall.SIGSTOP))
	lock := second.lock(endless)
	check(t, fencedWrite(t.Context(), db, t.Name(), lock.Token()))
	check(t, first.Process.Signal(syscall.SIGCONT))
	first.do("write "+db, "stale")
	first.do("unlock", "lost")
	second.holdsAlone(lock)
}

// fencedWrite goes by the token alone, as a holder does that was paused just
// after it last looked at its lock.
func fencedWrite(ctx context.Context, file, name string, token int64) error {
	db, err := sql.Open("sqlite", file)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	guard := sqlguard.New(db, sqlguard.SQLite)
	if _, err := db.ExecContext(ctx, guard.Schema()); err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := guard.Fence(ctx, tx, name, token); err != nil {
		return err
	}
	return tx.Commit()
}

func holderAndWaitersKilled(t *testing.T, s *site) {
	doomed := []*child{s.child(t), s.child(t), s.child(t)}
	doomed[0].do("lock", "ok")
	for i := range 20 {
		doomed[1+i%2].do("queue", "ok") // each on a Locker of its own
	}
	c := s.client(t)
	if s.features.Fair {
		c.awaitClaims(21)
	}
	w := c.queue()
	for _, child := range []*child{doomed[2], doomed[1], doomed[0]} {
		check(t, child.Process.Kill())
	}
	// Counting naps leaves out the time for which a busy machine ran nothing.
	const nap = 10 * time.Millisecond
	killed := time.Now()
	for napped := time.Duration(0); napped < lease+2*s.store.ClockStep+time.Second; napped += nap {
		select {
		case <-w.done:
			t.Logf("granted %v after the kill, with a lease of %v", time.Since(killed), lease)
			unlock(t, w.granted())
			return
		case <-time.After(nap):
		}
	}
	t.Fatalf("not granted %v after the kill; the queue is %v", time.Since(killed), c.tokens())
}

func coldStart(t *testing.T, s *site) {
	counter := filepath.Join(t.TempDir(), "counter")
	check(t, os.WriteFile(counter, []byte("0"), 0o600))
	children := make([]*child, 20)
	for i := range children {
		children[i] = s.child(t)
		children[i].do("ping", "ok")
	}
	for _, c := range children {
		c.send("count " + counter)
	}
	for _, c := range children {
		c.expect("ok")
	}
	if count, err := os.ReadFile(counter); string(count) != "20" {
		t.Errorf("twenty processes counted to %s, %v", count, err)
	}
}
