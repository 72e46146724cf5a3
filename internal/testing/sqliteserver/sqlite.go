// Package sqliteserver gives tests a SQLite file in the shape of a server.
package sqliteserver

import (
	"database/sql"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/baton/baton/internal/storekit/sqliteurl"
	"github.com/baton/baton/internal/testing/testserver"
)

// Start returns a store in a file that does not exist yet.
func Start(t testing.TB) *testserver.Store {
	t.Helper()
	file := url.URL{Scheme: "sqlite", Path: filepath.Join(testserver.Dir(t), "locks.db")}
	connect := func(u *url.URL) (*sql.DB, error) { return sqliteurl.Open(u, 30*time.Second) }
	s := testserver.SQLStore(nil, connect, func([]string) string { return file.String() })
	s.Fresh = Start
	return s
}
