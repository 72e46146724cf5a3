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
	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/storekit/sqliteurl"
)

func init() { driver.Register("sqlite", open) }

// busyTimeout is short because SQLite's own wait ignores deadlines and its
// pauses grow long. A busy request is repeated until its deadline.
const busyTimeout = 5 * time.Millisecond

// A Store is a [driver.Driver], a [driver.Responses], a [driver.Carrier] and a [driver.Examiner].
type Store struct{ *shared }

type shared = sqlstore.Store

// An Option changes a Store.
type Option func(*settings)

type settings struct{ poll time.Duration }

// Poll sets the longest pause between looks at a queue while a waiter is near
// its front, like the URL parameter "poll". The default, also for zero or less,
// is 100 ms.
func Poll(d time.Duration) Option { return func(s *settings) { s.poll = d } }

// New returns a store in the database of a pool from modernc.org/sqlite. It
// makes its tables on first use, changes no setting, and never closes the pool.
func New(db *sql.DB, opts ...Option) *Store {
	return newStore(&database{file: file{db: db}, borrowed: true, name: "the SQLite database"}, opts...)
}

func newStore(db *database, opts ...Option) *Store {
	return &Store{shared: sqlstore.New(sqlstore.Config{
		Hosts: []sqlstore.Database{db}, Lanes: 1, Connections: db.file.db.Stats().MaxOpenConnections, Poll: sqlstore.Apply(settings{}, opts).poll,
	})}
}

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	params, err := sqliteurl.Params(u)
	if err != nil {
		return nil, err
	}
	poll, err := sqlstore.ReadPoll(params)
	if err != nil {
		return nil, err
	}
	f, err := openFile(u)
	if err != nil {
		return nil, err
	}
	own := &database{file: f, url: u, name: fmt.Sprintf("the file %q", u.Path)}
	s := newStore(own, Poll(poll))
	sqlstore.Own(s.shared, own.close)
	if err := sqlstore.Prepare(ctx, s.shared); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	return sqlstore.Examine(ctx, s.shared, now, []sqlstore.Check{{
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
