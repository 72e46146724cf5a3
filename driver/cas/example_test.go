package cas_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/driver/drivertest"
)

// A table keeps records in SQLite, with one statement for each step.
type table struct{ db *sql.DB }

func newTable(db *sql.DB) (table, error) {
	_, err := db.Exec("CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, version TEXT, body BLOB)")
	return table{db}, err
}

func (t table) Load(ctx context.Context, key string) (r cas.Record, now cas.Clock, err error) {
	err = t.db.QueryRowContext(ctx, "SELECT version, body FROM records WHERE key = ?", key).Scan(&r.Version, &r.Body)
	if err == nil || errors.Is(err, sql.ErrNoRows) {
		now, err = t.clock(ctx)
	}
	return r, now, err
}

func (t table) Swap(ctx context.Context, w cas.Write) (version string, now cas.Clock, err error) {
	statement := "UPDATE records SET version = ?1, body = ?2 WHERE key = ?3 AND version = ?4"
	if w.Version == "" {
		statement = "INSERT OR IGNORE INTO records (version, body, key) SELECT ?1, ?2, ?3 WHERE ?4 = ''"
	}
	err = t.db.QueryRowContext(ctx, statement+" RETURNING version", rand.Text(), w.Body, w.Key, w.Version).Scan(&version)
	if errors.Is(err, sql.ErrNoRows) {
		return "", now, cas.ErrConflict
	}
	if err == nil {
		now, err = t.clock(ctx)
	}
	return version, now, err
}

func (t table) List(ctx context.Context, prefix string) (records []cas.Record, now cas.Clock, err error) {
	if now, err = t.clock(ctx); err != nil {
		return nil, now, err
	}
	rows, err := t.db.QueryContext(ctx, "SELECT key, length(body) FROM records WHERE key GLOB ?", prefix+"*")
	if err != nil {
		return nil, now, err
	}
	defer func() { _ = rows.Close() }()
	for err == nil && rows.Next() {
		var r cas.Record
		err = rows.Scan(&r.Key, &r.Size)
		records = append(records, r)
	}
	return records, now, errors.Join(err, rows.Err())
}

func (t table) Delete(ctx context.Context, key, version string) error {
	_, err := t.db.ExecContext(ctx, "DELETE FROM records WHERE key = ? AND version = ?", key, version)
	return err
}

func (t table) clock(ctx context.Context) (cas.Clock, error) {
	var seconds int64
	err := t.db.QueryRowContext(ctx, "SELECT unixepoch()").Scan(&seconds)
	return cas.Clock{Time: time.Unix(seconds, 0), Precision: time.Second}, err
}

func openTable(file string) table {
	db, err := sql.Open("sqlite", file+"?_pragma=synchronous(off)")
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(1)
	backend, err := newTable(db)
	if err != nil {
		log.Fatal(err)
	}
	return backend
}

func Example() {
	backend := openTable(":memory:")
	locker, err := baton.New(cas.New(backend, cas.Config{}))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()
	fmt.Println(locker.Do(context.Background(), "job", func(context.Context) error { return nil }))
	// Output: <nil>
}

func TestTheExampleConforms(t *testing.T) {
	t.Parallel()
	backend := openTable(filepath.Join(t.TempDir(), "records.db"))
	t.Cleanup(func() { _ = backend.db.Close() })
	open := func() *cas.Store { return cas.New(backend, cas.Config{Poll: 50 * time.Millisecond}) }
	drivertest.Run(t, func(*testing.T) driver.Driver { return open() })
}
