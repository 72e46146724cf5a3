package sqlguard

import (
	"cmp"
	"context"
	"database/sql"
)

// A Querier is an open transaction of any library that is built on database/sql.
// In GORM it is tx.Statement.ConnPool.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// isPool knows the pools that are easily passed in place of a transaction. On one
// of them, a fence would be over before the work began.
func isPool(q Querier) bool {
	switch q.(type) {
	case interface{ Rollback() error }:
		return false
	case interface{ SetMaxOpenConns(int) }, interface{ GetDBConn() (*sql.DB, error) }:
		return true
	}
	return false
}

// A session makes a Querier a guardsql.Tx.
type session struct{ Querier }

func (s session) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	result, err := s.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s session) Scan(ctx context.Context, query string, args []any, into ...any) error {
	rows, err := s.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	if !rows.Next() {
		return cmp.Or(rows.Err(), sql.ErrNoRows)
	}
	if err := rows.Scan(into...); err != nil {
		return err
	}
	return rows.Close()
}
