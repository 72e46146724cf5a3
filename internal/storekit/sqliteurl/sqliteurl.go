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
	"github.com/baton/baton/internal/storekit/address"
)

// Path returns the file that a URL names.
func Path(u *url.URL) string {
	path := filepath.FromSlash(u.Path)
	if len(path) > 1 && filepath.VolumeName(path[1:]) != "" {
		return path[1:] // sqlite:///C:/locks.db
	}
	return path
}

// check refuses a URL that names anything but a file.
func check(u *url.URL) error {
	path := Path(u)
	if u.Host != "" || u.User != nil || u.Fragment != "" || !filepath.IsAbs(path) || strings.Contains(path, "\x00") {
		return fmt.Errorf("%w SQLite URL: write sqlite:///absolute/path.db, with three slashes, "+
			"and any of ? # %% in the path percent-encoded", driver.ErrInvalid)
	}
	return nil
}

// Params returns a URL's parameters.
func Params(u *url.URL) (address.Params, error) {
	if err := check(u); err != nil { // or a "parameter" may be part of a password
		return nil, err
	}
	params, err := address.Syntax{Known: []string{"poll"}, LastWins: true}.Read(u.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("%w SQLite URL: %w", driver.ErrInvalid, err)
	}
	return params, nil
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
