// Package sqlitestore keeps locks in a SQLite file, for the processes of one
// machine. It needs no server and no cgo.
//
// Its URL is sqlite:///absolute/path.db. The file is made on first use, in a
// folder that must exist and be on a local disk.
package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/sqlstore"
	"github.com/baton/baton/internal/sqlurl/sqliteurl"
)

func init() { driver.Register("sqlite", open) }

// busyTimeout is short because SQLite's own wait ignores deadlines and its
// pauses grow long. A busy request is repeated until its deadline.
const busyTimeout = 5 * time.Millisecond

// A Store is a [driver.Driver], a [driver.Responses] and a [driver.Examiner].
type Store struct {
	*shared
	own *sql.DB // nil if borrowed
}

type shared = sqlstore.Store

// An Option changes a Store.
type Option func(*sqlstore.Config)

// Poll sets the longest pause between looks at the queues that have waiters,
// like the URL parameter "poll". The default, also for zero or less, is 100 ms.
func Poll(d time.Duration) Option { return func(c *sqlstore.Config) { c.Poll = d } }

// New returns a store in the database of a pool from modernc.org/sqlite. It
// makes its tables on first use, changes no setting, and never closes the pool.
func New(db *sql.DB, opts ...Option) *Store {
	return newStore(database{db, "the SQLite database"}, opts...)
}

func newStore(db database, opts ...Option) *Store {
	return &Store{shared: sqlstore.New(sqlstore.Config{Database: db, Dialect: dialect, Lanes: 1}, opts)}
}

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	u, poll, err := sqlstore.CutPoll(u)
	if err != nil {
		return nil, err
	}
	// A commit need not reach the disk: a power cut ends every holder too.
	db, err := sqliteurl.Open(u, busyTimeout, "journal_mode(wal)", "synchronous(normal)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	s := newStore(database{db, fmt.Sprintf("the file %q", u.Path)}, Poll(poll))
	s.own = db
	if err := sqlstore.Prepare(ctx, s.shared); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close stops the store's goroutines, and closes the file if a URL opened it.
func (s *Store) Close() error {
	err := s.shared.Close()
	if s.own != nil {
		err = errors.Join(err, s.own.Close())
	}
	return err
}

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	return sqlstore.Examine(ctx, s.shared, []sqlstore.Check{{
		Name: "journal", Query: "PRAGMA journal_mode", Shows: "journal_mode",
		Safe: func(mode string) bool { return mode == "wal" },
		Risk: "readers and writers block each other, which can delay renewals",
		Fix:  "run PRAGMA journal_mode = wal on the file, and keep it on a local disk",
	}, {
		Name: "integrity", Query: "SELECT * FROM pragma_quick_check LIMIT 1", Shows: "the result of quick_check",
		Safe: func(result string) bool { return result == "ok" },
		Risk: "claims can be lost",
		Fix:  "stop the programs that use the file and move it away",
	}})
}
