package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"sync"

	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/sqliteurl"
)

// A file is a pool of connections, and the file that they have open.
type file struct {
	db   *sql.DB
	turn *turnstile // nil for a borrowed pool

	path string
	info fs.FileInfo // nil if the path is not known
}

func openFile(u *url.URL) (file, error) {
	path := sqliteurl.Path(u)
	if err := refuseNetwork(path); err != nil {
		return file{}, err
	}
	// A commit need not reach the disk: a power cut ends every holder too.
	db, err := sqliteurl.Open(u, busyTimeout, "journal_mode(wal)", "synchronous(normal)")
	if err != nil {
		return file{}, err
	}
	createFile(path)
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	info, _ := os.Stat(path) // or SQLite names the fault
	return file{db: db, turn: openTurnstile(path + "-turn"), path: path, info: info}, nil
}

func (f *file) close() error { return errors.Join(f.db.Close(), f.turn.close()) }

// moved reports whether a process that started now would get another file.
func (f *file) moved() bool {
	if f.info == nil {
		return false
	}
	now, err := os.Stat(f.path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(f.info, now)
}

// creating keeps SQLite from locking a file that createFile still has open, since
// closing any descriptor of a file drops all of the process's locks on it.
var creating sync.Mutex

// createFile leaves a new file's permissions to the umask. SQLite would never let
// the group write, and gives the file's permissions to its -wal and -shm.
func createFile(path string) {
	creating.Lock()
	defer creating.Unlock()
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o666); err == nil { // or SQLite names the fault
		_ = f.Close()
	}
}

// use makes a request of the file that is at the path now. SQLite itself would go
// on with a deleted one, where its claims exclude no newcomer.
func (d *database) use(ctx context.Context, request func(*file) error) error {
	d.mu.RLock()
	if !d.stale && !d.file.moved() {
		defer d.mu.RUnlock()
		return request(&d.file)
	}
	d.mu.RUnlock()
	if err := d.follow(ctx); errors.Is(err, sqlstore.ErrAgain) || err != nil && ctx.Err() != nil {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %s was deleted or replaced while it was open: %w", sqlstore.ErrNoTables, d.name, storekit.Cause(err))
	}
	return d.use(ctx, request)
}

// follow closes a file that has moved, and opens or makes the one at its path.
func (d *database) follow(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.url == nil:
		return errors.New("open its pool again")
	case !d.stale && !d.file.moved():
		return nil
	}
	d.stale = true
	_ = d.file.close() // first, since both would use the -shm file of that path
	next, err := openFile(d.url)
	if err != nil {
		return err
	}
	d.file = next
	if err := next.write(ctx, []string{schema, modeIndex}, nil); err != nil {
		return d.Classify(err)
	}
	d.stale = false
	return nil
}

// locate learns which file a borrowed pool has open.
func (d *database) locate(ctx context.Context) error {
	var path string // empty for a database in memory
	if err := d.Query(ctx, "SELECT file FROM pragma_database_list WHERE name = 'main'", sqlstore.Into(&path)); err != nil || path == "" {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.file.path = path
	d.file.info, _ = os.Stat(path)
	return refuseNetwork(path)
}

func (d *database) close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.url = nil; d.stale {
		_ = d.file.close() // it may be closed already
		return nil
	}
	return d.file.close()
}
