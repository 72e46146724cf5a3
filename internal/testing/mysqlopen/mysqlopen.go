// Package mysqlopen opens a plain MySQL pool from the address of a store.
package mysqlopen

import (
	"database/sql"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/mysqlurl"
)

// Open returns a pool for the address's first host, with its settings changed by adjust.
func Open(text string, adjust ...func(*mysql.Config)) (*sql.DB, error) {
	t, err := mysqlurl.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%w mysql URL: %w", driver.ErrInvalid, err)
	}
	connectors, err := t.Connectors(adjust...)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connectors[0]), nil
}
