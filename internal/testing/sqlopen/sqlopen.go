// Package sqlopen opens a plain pool, for tests and benchmarks, from the URL of
// a store. It links all three SQL drivers, so a store's own tests do
// without it.
package sqlopen

import (
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/rawurl"
	"github.com/baton/baton/internal/storekit/pgurl"
	"github.com/baton/baton/internal/storekit/sqliteurl"
	"github.com/baton/baton/internal/testing/mysqlopen"
)

// A Kind is a family of databases that speak one dialect.
type Kind string

// The kinds.
const (
	SQLite   Kind = "sqlite"
	Postgres Kind = "postgres"
	MySQL    Kind = "mysql"
)

// Open returns a pool for the database at a URL, without connecting yet.
func Open(rawURL string) (*sql.DB, Kind, error) {
	switch rawurl.Split(rawURL).Scheme {
	case "sqlite":
		if u, ok := rawurl.Parse(strings.TrimSpace(rawURL)); ok {
			db, err := sqliteurl.Open(u, 30*time.Second)
			return db, SQLite, err
		}
	case "postgres", "postgresql":
		target, err := pgurl.Parse(rawURL)
		if err != nil {
			return nil, Postgres, fmt.Errorf("%w postgres URL: %w", driver.ErrInvalid, err)
		}
		return stdlib.OpenDB(*target.Config.ConnConfig), Postgres, nil
	case "mysql", "mariadb":
		db, err := mysqlopen.Open(rawURL)
		return db, MySQL, err
	}
	return nil, "", fmt.Errorf("%w database URL: write sqlite:///path/file.db, "+
		"postgres://user:password@host/database or mysql://user:password@host/database", driver.ErrInvalid)
}
