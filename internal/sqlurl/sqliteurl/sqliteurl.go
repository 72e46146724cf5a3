// Package sqliteurl reads sqlite:// URLs.
package sqliteurl

import (
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	_ "modernc.org/sqlite" // registers "sqlite"

	"github.com/baton/baton/driver"
)

// check refuses a URL that names anything but a file.
func check(u *url.URL) error {
	path := filepath.FromSlash(u.Path)
	if len(path) > 1 && filepath.VolumeName(path[1:]) != "" {
		path = path[1:] // sqlite:///C:/locks.db
	}
	if u.Host != "" || u.User != nil || u.Fragment != "" || !filepath.IsAbs(path) || strings.Contains(path, "\x00") {
		return fmt.Errorf("%w SQLite URL: write sqlite:///absolute/path.db, with three slashes, "+
			"and any of ? # %% in the path percent-encoded", driver.ErrInvalid)
	}
	for key := range u.Query() {
		return fmt.Errorf("%w SQLite URL: unknown parameter %q", driver.ErrInvalid, key)
	}
	return nil
}

// Open returns a pool whose statements wait as long as busy for another writer.
// Transactions take the write lock as they begin, since SQLite fails one that
// asks for it later without waiting.
func Open(u *url.URL, busy time.Duration, pragmas ...string) (*sql.DB, error) {
	if err := check(u); err != nil {
		return nil, err
	}
	query := url.Values{
		"_txlock": {"immediate"},
		"_pragma": append([]string{fmt.Sprintf("busy_timeout(%d)", busy.Milliseconds())}, pragmas...),
	}
	file := url.URL{Scheme: "file", Path: u.Path, RawQuery: query.Encode()}
	return sql.Open("sqlite", file.String())
}
