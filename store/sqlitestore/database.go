package sqlitestore

import (
	"context"
	sqldriver "database/sql/driver"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

//go:embed schema.sql
var schema string

const now = "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)"

// modeIndex lets a request read only the front of a long queue.
const modeIndex = "CREATE INDEX IF NOT EXISTS baton_claims_modes ON baton_claims (mode, name, token)"

var dialect = sqlstore.Dialect{
	Now: now, Replicated: "0", Parameter: "?",
	Bytes: sqlstore.Literal{Open: "x'", Close: "'"}, Text: sqlstore.Literal{Open: "'", Close: "'"},
	Update: "UPDATE baton_claims", Delete: "DELETE FROM baton_claims", Returning: true,
	DeleteResponses: "DELETE FROM baton_responses",
	KeepExisting:    "ON CONFLICT DO NOTHING",
	RenewEqual:      "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires WHERE response = excluded.response",
	RenewExisting:   "ON CONFLICT (name, id) DO UPDATE SET expires = excluded.expires WHERE released = 0 AND expires >= " + now,
}

// raiseTokens keeps tokens at or above the clock in microseconds, so that they
// still rise after a power cut has undone commits or the file was deleted.
const raiseTokens = "UPDATE sqlite_sequence SET seq = max(seq, " + now + " * 1000) WHERE name = 'baton_claims'"

// database implements sqlstore.Database.
type database struct {
	name     string // for errors
	borrowed bool

	mu    sync.RWMutex // held for reading during a request
	file  file
	url   *url.URL // nil unless the file may be opened again
	stale bool     // the file has moved, and its successor is not ready
}

func (d *database) Inspect(ctx context.Context) (sqlstore.Dialect, error) {
	if d.borrowed {
		if err := d.locate(ctx); err != nil {
			return dialect, err
		}
	}
	var found int64
	err := d.Query(ctx, "SELECT count(*) FROM sqlite_schema WHERE name IN ('baton_claims', 'baton_claims_modes')", sqlstore.Into(&found))
	if found == 1 {
		_ = d.write(ctx, []string{modeIndex}, nil) // locks work without it, and the next client tries again
	}
	return dialect, err
}

func (d *database) Query(ctx context.Context, statement string, each sqlstore.Each, args ...any) error {
	return d.use(ctx, func(f *file) error { return sqlstore.Query(ctx, f.db, statement, each, args...) })
}

// Transact needs no buckets: SQLite has one writer at a time.
func (d *database) Transact(ctx context.Context, buckets []int, statements []string, each sqlstore.Each) error {
	if len(buckets) > 0 {
		return d.write(ctx, append([]string{raiseTokens}, statements...), each)
	}
	for _, statement := range statements {
		if err := d.Query(ctx, statement, each); err != nil {
			return err
		}
	}
	return nil
}

func (d *database) Create(ctx context.Context) error {
	return d.write(ctx, []string{schema, modeIndex}, nil)
}

func (d *database) write(ctx context.Context, statements []string, each sqlstore.Each) error {
	return d.use(ctx, func(f *file) error { return f.write(ctx, statements, each) })
}

func (f *file) write(ctx context.Context, statements []string, each sqlstore.Each) error {
	conn, err := f.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	patience := regularPatience
	if sqlstore.Urgent(ctx) {
		patience = urgentPatience
	}
	if f.turn.enter(ctx, patience) {
		defer f.turn.leave()
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("other processes are writing: %w", err)
	}

	// Only BEGIN waits, and only for the busy time-out. Interrupting it would
	// leave in doubt whether the connection has the write lock.
	ctx = context.WithoutCancel(ctx)
	if _, err := conn.ExecContext(ctx, "BEGIN IMMEDIATE"); err != nil {
		return err
	}
	for _, statement := range append(statements, "COMMIT") {
		if strings.HasPrefix(statement, "SELECT") || strings.Contains(statement, " RETURNING ") {
			err = sqlstore.Query(ctx, conn, statement, each)
		} else {
			_, err = conn.ExecContext(ctx, statement)
		}
		if err != nil {
			// Closing the connection rolls back whatever state it is in.
			_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn })
			return err
		}
	}
	return nil
}

func (d *database) Classify(err error) error {
	e, ok := errors.AsType[*sqlite.Error](err)
	if !ok || errors.Is(err, sqlstore.ErrNoTables) || errors.Is(err, sqlstore.ErrAgain) {
		return err
	}
	switch e.Code() & 0xff {
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL:
		return fmt.Errorf("%w: another process is writing to %s: %w", sqlstore.ErrAgain, d.name, e)
	case sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM:
		return fmt.Errorf("%w: %s and its folder must be writable: %w", driver.ErrRefused, d.name, e)
	case sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT:
		return fmt.Errorf("%w: %s is corrupt or not SQLite's; move it away once no lock is held: %w", driver.ErrRefused, d.name, e)
	case sqlite3.SQLITE_ERROR:
		if strings.Contains(e.Error(), "no such table") {
			return fmt.Errorf("%w from %s: %w", sqlstore.ErrNoTables, d.name, e)
		}
		return fmt.Errorf("%w: %s: %w", driver.ErrRefused, d.name, e)
	}
	return fmt.Errorf("%s: %w", d.name, e)
}
