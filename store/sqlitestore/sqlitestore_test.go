package sqlitestore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"modernc.org/sqlite"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/sqlitestore"
)

// TestMain lets the test binary act as another process: once its input ends, it
// appends its token to a file under the lock.
func TestMain(m *testing.M) {
	path := os.Getenv("SQLITESTORE_TEST_FILE")
	if path == "" {
		os.Exit(m.Run())
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	if err := appendToken(path); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func appendToken(path string) error {
	locker, err := baton.Open(context.Background(), fileURL(path), baton.TTL(time.Minute))
	if err != nil {
		return err
	}
	defer func() { _ = locker.Close() }()
	return locker.Do(context.Background(), "log", func(ctx context.Context) error {
		log, _ := os.ReadFile(path + ".log") // missing at first
		return os.WriteFile(path+".log", fmt.Appendln(log, baton.Held(ctx, "log").Token()), 0o600)
	})
}

func fileURL(path string) string { return (&url.URL{Scheme: "sqlite", Path: path}).String() }

func TestConformance(t *testing.T) {
	t.Parallel()
	sqltest.Conformance(t, sqltest.ByURL(sqliteserver.Start(t).URL()))
}

func TestBehaviour(t *testing.T) {
	t.Parallel()
	sqltest.Behaviour(t, sqliteserver.Start(t))
}

func TestTwentyProcessesStartAtOnceOnAnEmptyFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a b?c#d%20订单.db")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	gate, start, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = gate.Close() }()
	var processes []*exec.Cmd
	for range 20 {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), "SQLITESTORE_TEST_FILE="+path)
		cmd.Stdin, cmd.Stdout = gate, new(strings.Builder)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		processes = append(processes, cmd)
	}
	_ = start.Close()
	for _, cmd := range processes {
		if err := cmd.Wait(); err != nil {
			t.Errorf("%v: %s", err, cmd.Stdout)
		}
	}
	log, _ := os.ReadFile(path + ".log")
	tokens := strings.Fields(string(log))
	for i := range tokens {
		if len(tokens) != 20 || i > 0 && tokens[i] <= tokens[i-1] {
			t.Fatalf("want 20 rising tokens, got %v", tokens)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Size() == 0 || len(tokens) == 0 {
		t.Errorf("the file was not used: %v", err)
	}
}

func TestTokensRiseAfterTheFileIsDeleted(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "locks.db")
	var last int64
	for range 2 {
		d := sqltest.ByURL(fileURL(path))(t)
		token := sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding).Token
		if err := errors.Join(d.Close(), os.Remove(path)); err != nil || token <= last {
			t.Fatalf("token %d came after %d; %v", token, last, err)
		}
		last = token
		time.Sleep(2 * time.Millisecond) // the clock counts milliseconds
	}
}

func TestUnusableFilesAreRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sqltest.Fails(t, fileURL(filepath.Join(dir, "absent", "locks.db")), driver.ErrRefused, "must be writable")
	sqltest.Fails(t, fileURL(dir), driver.ErrRefused, dir)

	good := filepath.Join(dir, "good.db")
	_ = sqltest.ByURL(fileURL(good))(t).Close()
	whole, err := os.ReadFile(good)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"text":        strings.Repeat("not a database\n", 100),
		"cut":         string(whole[:len(whole)/2]),
		"overwritten": string(whole[:4096]) + strings.Repeat("\xff", len(whole)-4096),
	} {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		sqltest.Fails(t, fileURL(path), driver.ErrRefused, name+`" is corrupt`)
		if after, _ := os.ReadFile(path); string(after) != content {
			t.Errorf("the %s file was changed", name)
		}
	}
}

func TestReadOnlyFileIsRefused(t *testing.T) {
	t.Parallel()
	// Root may write to anything, so the file is used by an ordinary user.
	user := testserver.Process{Dir: testserver.Dir(t), Unprivileged: true}
	path, program := filepath.Join(user.Dir, "locks.db"), filepath.Join(user.Dir, "test")
	_ = sqltest.ByURL(fileURL(path))(t).Close()
	self, err := os.ReadFile(os.Args[0])
	if err := errors.Join(err, os.Chmod(path, 0o444), os.WriteFile(program, self, 0o755)); err != nil {
		t.Fatal(err)
	}
	var out []byte
	testserver.Eventually(t, "no other child has the copy open", func() bool {
		cmd := user.Command(t, program)
		cmd.Env = []string{"SQLITESTORE_TEST_FILE=" + path}
		out, err = cmd.Output()
		return cmd.ProcessState != nil
	})
	if err == nil || !strings.Contains(string(out), "store refused") || !strings.Contains(string(out), "must be writable") {
		t.Errorf("got %v and %q, want a refusal", err, out)
	}
}

func TestBadURLs(t *testing.T) {
	t.Parallel()
	good := sqliteserver.Start(t).URL()
	for _, bad := range []string{"sqlite://", "sqlite://locks.db", "sqlite://tmp/locks.db", good + "#x", good + "%00"} {
		sqltest.Fails(t, bad, driver.ErrInvalid, "three slashes")
	}
	sqltest.Fails(t, good+"?mode=memory", driver.ErrInvalid, `"mode"`)
	sqltest.Fails(t, good+"?poll=0", driver.ErrInvalid, "poll")
	sqltest.Fails(t, good+"?poll=%zz", driver.ErrInvalid, "parameters")
	sqltest.Finds(t, sqltest.ByURL(good+"?Poll=+20+MS")(t))
}

func TestAnotherWriterIsAnOutageThatEndsAtTheDeadline(t *testing.T) {
	t.Parallel()
	s := sqliteserver.Start(t)
	d := sqltest.ByURL(s.URL())(t)
	tx, err := testserver.DB(t, s).Begin()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := d.Enqueue(ctx, sqltest.NewClaim("a", time.Hour).Claim); err == nil || errors.Is(err, driver.ErrRefused) {
		t.Errorf("got %v, want an error that is worth a retry", err)
	}
	_ = tx.Rollback()
	sqltest.Enqueue(t, d, "a", time.Hour, driver.Holding)
}

func TestClockIsReadAfterTheLock(t *testing.T) {
	t.Parallel()
	sqltest.ReadsTheClockAfterTheLock(t, sqliteserver.Start(t), "UPDATE baton_format SET version = 1")
}

func TestNewcomerNeverPassesAfterTheCounterRestarts(t *testing.T) {
	t.Parallel()
	sqltest.NewcomerNeverPasses(t, sqliteserver.Start(t), "DELETE FROM sqlite_sequence")
}

func TestReadsLittleOfACrowdInAFileOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	s := sqliteserver.Start(t)
	_ = sqltest.ByURL(s.URL())(t).Close()
	db := testserver.DB(t, s)
	db.SetMaxOpenConns(1)
	sqltest.Exec(t, db, "DROP INDEX IF EXISTS baton_claims_modes")
	d := sqlitestore.New(db)
	defer func() { _ = d.Close() }()
	sqltest.ReadsLittleOfACrowd(t, s, d, func() (pages int) {
		conn, err := db.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		if err := conn.Raw(func(raw any) error {
			hits, _, hitsErr := raw.(sqlite.DBStatus).Status(sqlite.DBStatusCacheHit, false)
			misses, _, missesErr := raw.(sqlite.DBStatus).Status(sqlite.DBStatusCacheMiss, false)
			pages = hits + misses
			return errors.Join(hitsErr, missesErr)
		}); err != nil {
			t.Fatal(err)
		}
		return pages
	})
}

func TestNewFileHonoursTheUmask(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "locks.db")
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `umask 007; exec "$0"`, os.Args[0])
	cmd.Env = append(os.Environ(), "SQLITESTORE_TEST_FILE="+path)
	if out, err := cmd.Output(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	sqltest.ByURL(fileURL(path))(t)
	for _, name := range []string{path, path + "-wal", path + "-shm", path + "-turn"} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != 0o660 {
			t.Errorf("the group cannot share %s: %v, %v", name, info, err)
		}
	}
}

func TestPoolOfOneConnection(t *testing.T) {
	t.Parallel()
	s := sqliteserver.Start(t)
	db := testserver.DB(t, s)
	db.SetMaxOpenConns(1)
	d := sqlitestore.New(db, sqlitestore.Poll(time.Second))
	sqltest.Finds(t, d, "journal")
	sqltest.SharesOneConnection(t, d, sqltest.ByURL(s.URL())(t), db.PingContext)
}

func TestRenewalsGoFirstForAPoolOfOne(t *testing.T) {
	t.Parallel()
	db := testserver.DB(t, sqliteserver.Start(t))
	db.SetMaxOpenConns(1)
	sqltest.RenewalsGoFirst(t, sqlitestore.New(db))
}
