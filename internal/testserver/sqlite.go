package testserver

import (
	"net/url"
	"path/filepath"
	"testing"
)

// SQLite returns a store in a file that does not exist yet.
func SQLite(t testing.TB) *Store {
	t.Helper()
	file := url.URL{Scheme: "sqlite", Path: filepath.Join(Dir(t), "locks.db")}
	return sqlStore(nil, func([]string) string { return file.String() })
}
