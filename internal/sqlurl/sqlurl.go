// Package sqlurl opens a plain pool, for tests and benchmarks, from the URL of
// a store. It links all three SQL drivers, so a store imports only the
// package below this one that reads its own URLs.
package sqlurl

import (
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/sqlurl/mysqlurl"
	"github.com/baton/baton/internal/sqlurl/pgurl"
	"github.com/baton/baton/internal/sqlurl/sqliteurl"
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
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil {
		u = &url.URL{} // the parser's error would quote the password
	}
	switch u.Scheme {
	case "sqlite":
		db, err := sqliteurl.Open(u, 30*time.Second)
		return db, SQLite, err
	case "postgres", "postgresql":
		config, err := pgurl.Config(u)
		if err != nil {
			return nil, Postgres, err
		}
		return stdlib.OpenDB(*config.ConnConfig), Postgres, nil
	case "mysql", "mariadb":
		db, err := mysqlurl.Open(u)
		return db, MySQL, err
	}
	return nil, "", fmt.Errorf("%w database URL: write sqlite:///path/file.db, "+
		"postgres://user:password@host/database or mysql://user:password@host/database", driver.ErrInvalid)
}
