package sqlguard

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// A Row picks the rows of Table whose Column equals Value; the column should be
// a key. Table and Column are each quoted as one identifier, so they are spelled
// as the database has them, and a dot does not name a schema.
type Row struct {
	Table, Column string
	Value         any
}

// Pessimistic locks the rows, waiting for whoever has them, and then runs fn in
// the same transaction, at most once. It takes them in sorted order, so two calls
// cannot deadlock over them. On SQLite it locks the whole database for writing.
//
// A row that does not exist cannot be locked: the error then matches
// [sql.ErrNoRows], and fn does not run.
func (g *Guard) Pessimistic(ctx context.Context, rows []Row, fn TxFunc) error {
	if len(rows) == 0 {
		return invalid("call of Pessimistic: no rows")
	}
	for _, row := range rows {
		for _, name := range []string{row.Table, row.Column} {
			if name == "" || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
				return invalid("table or column name %q: it must be UTF-8, not empty, and without NUL", name)
			}
		}
	}
	rows = slices.SortedFunc(slices.Values(rows), func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Column, b.Column), cmp.Compare(sortKey(a), sortKey(b)))
	})
	return g.transact(ctx, func(ctx context.Context, tx *transaction) error {
		for _, row := range rows {
			if err := g.lockRow(ctx, tx.Tx, row); err != nil {
				return fmt.Errorf("sqlguard: lock a row of %q by %q: %w", row.Table, row.Column, err)
			}
		}
		return nil
	}, calling(fn))
}

// sortKey is the same for the Go forms of one SQL value, such as 7, int64(7), a
// pointer to it and "7", so that all callers agree on the order.
func sortKey(row Row) string {
	value, err := sqldriver.DefaultParameterConverter.ConvertValue(row.Value)
	if err != nil { // a type that only the program's driver knows
		value = row.Value
	}
	switch v := value.(type) {
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Sprint(value)
}

func (g *Guard) lockRow(ctx context.Context, tx *sql.Tx, row Row) error {
	table, column := g.dialect.quote(row.Table), g.dialect.quote(row.Column)
	if g.dialect.lockAll != "" {
		if _, err := tx.ExecContext(ctx, fmt.Sprintf(g.dialect.lockAll, table, column)); err != nil {
			return err
		}
	}
	matches, err := tx.QueryContext(ctx, fmt.Sprintf(g.dialect.lockRow, table, column), row.Value)
	if err != nil {
		return err
	}
	defer func() { _ = matches.Close() }()
	missing := sql.ErrNoRows
	for matches.Next() { // to the end, since rows are locked as they are sent
		missing = nil
	}
	return cmp.Or(matches.Err(), missing)
}
