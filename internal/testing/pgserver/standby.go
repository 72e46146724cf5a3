package pgserver

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// Synchronous starts a primary whose commits wait for its standby. The URL names
// both, and asks for the one that takes writes. The settings go to both.
func Synchronous(t testing.TB, settings ...string) *testserver.Pair {
	t.Helper()
	return pair(t, streaming{synchronous: true}, settings)
}

// Asynchronous is Synchronous with commits that do not wait.
func Asynchronous(t testing.TB, settings ...string) *testserver.Pair {
	t.Helper()
	return pair(t, streaming{}, settings)
}

func pair(t testing.TB, s streaming, settings []string) *testserver.Pair {
	t.Helper()
	// A standby that was away finds its log still there, and asks for it soon.
	settings = append([]string{"wal_keep_size=256MB", "wal_retrieve_retry_interval=100ms"}, settings...)
	store, standby := StartWith(t, settings...), node(t, settings)
	store.Nodes, store.Addrs = append(store.Nodes, standby), append(store.Addrs, standby.Addr)
	return testserver.NewPair(t, store, s)
}

type streaming struct{ synchronous bool }

func (streaming) Promote(t testing.TB, standby *testserver.Process) {
	t.Helper()
	waitFor(t, standby, "")
	var promoted bool
	if err := storeOn(standby).Row("SELECT pg_promote()", &promoted); !promoted {
		t.Fatalf("the standby was not promoted: %v", err)
	}
}

func (s streaming) Follow(t testing.TB, standby, primary *testserver.Process) {
	t.Helper()
	if err := os.RemoveAll(filepath.Join(standby.Dir, "data")); err != nil {
		t.Fatal(err)
	}
	standby.Initialize(t, program(t, "pg_basebackup"), "--pgdata=data", "--dbname="+storeOn(primary).URL(),
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	standby.Launch(t)
	standby.Await(t)
	if s.synchronous {
		waitFor(t, primary, "*")
	}
}

// waitFor names the standbys for which the server's commits wait.
func waitFor(t testing.TB, server *testserver.Process, standbys string) {
	t.Helper()
	for _, statement := range []string{"ALTER SYSTEM SET synchronous_standby_names = '" + standbys + "'", "SELECT pg_reload_conf()"} {
		if err := storeOn(server).Execute(statement); err != nil {
			t.Fatal(err)
		}
	}
}

func (s streaming) InStep(standby, primary *testserver.Process) bool {
	var written string
	err := storeOn(primary).Row(fmt.Sprintf(`SELECT pg_current_wal_flush_lsn()::text FROM pg_stat_replication
		WHERE state = 'streaming' AND (sync_state = 'sync') = %t`, s.synchronous), &written)
	var applied bool
	return err == nil && storeOn(standby).Row("SELECT pg_last_wal_replay_lsn() >= '"+written+"'", &applied) == nil && applied
}
