//go:build linux || darwin || freebsd || netbsd || openbsd

package sqlitestore

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
)

func newTurnstile(t *testing.T, path string) *turnstile {
	turn := openTurnstile(path)
	t.Cleanup(func() { _ = turn.close() })
	return turn
}

func (t *turnstile) isQueued() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.queued
}

func TestWriterThatGivesUpDoesNotKeepTheTurnstile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "turn")
	first, quitter, last := newTurnstile(t, path), newTurnstile(t, path), newTurnstile(t, path)
	if !first.enter(t.Context(), time.Minute) || quitter.enter(t.Context(), time.Millisecond) {
		t.Fatal("want only the first writer to pass")
	}
	passed := make(chan bool)
	go func() { passed <- last.enter(t.Context(), time.Minute) }()
	testserver.Eventually(t, "the last writer sleeps", last.isQueued)
	first.leave()
	if !<-passed {
		t.Fatal("the last writer did not pass")
	}
	last.leave()
	if !quitter.enter(t.Context(), time.Minute) {
		t.Error("the writer that gave up cannot pass later")
	}
}

func TestWritersQueueAtTheTurnstileButAreNotStoppedByIt(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "locks.db")
	d := sqltest.ByURL("sqlite://" + path)(t)
	stuck := newTurnstile(t, path+"-turn")
	if !stuck.enter(t.Context(), time.Minute) {
		t.Fatal("an idle client keeps the turnstile")
	}
	defer stuck.leave()
	sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding).Release(t, d)
	if !sqlstore.Primary(d.(*Store).shared).(*database).file.turn.isQueued() {
		t.Error("the writer did not queue")
	}
}
