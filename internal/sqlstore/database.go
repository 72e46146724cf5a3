package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/baton/baton/driver"
)

// A Database is one client of SQLite, PostgreSQL or MySQL.
type Database interface {
	// Query runs one statement and commits it. each may be nil.
	Query(ctx context.Context, statement string, each Each, args ...any) error

	// Transact runs statements in one transaction, in which each sees what
	// was committed before it began. It first excludes every other transaction
	// that has one of the buckets, which are sorted. It keeps the client from
	// holding them while it is paused or cut off, as far as the database can.
	Transact(ctx context.Context, buckets []int, statements []string, each Each) error

	// Create makes the tables that are missing. Others may be doing the same.
	Create(ctx context.Context) error

	// Classify wraps an error of the other methods in ErrAgain or ErrNoTables,
	// or in one of package driver's errors, or returns it as it is.
	Classify(err error) error
}

// Each is called for each row of a result, with a function that reads the row.
type Each func(scan func(dest ...any) error) error

// Classes of errors.
var (
	// ErrAgain marks a request that lost a race and changed nothing.
	ErrAgain = errors.New("the database is busy")
	// ErrNoTables marks a request that named a missing table.
	ErrNoTables = noTables{}
)

type noTables struct{}

func (noTables) Error() string { return driver.ErrRefused.Error() + ": baton's tables are missing" }
func (noTables) Unwrap() error { return driver.ErrRefused }

// A Dialect is the SQL that differs between the databases.
type Dialect struct {
	// Now is the database's clock, in whole milliseconds since 1970 in UTC,
	// read no earlier than the statement begins.
	Now string
	// BytesOpen and BytesClose enclose hex digits to make a string of bytes.
	BytesOpen, BytesClose string
	// Parameter stands for a statement's only argument.
	Parameter string
	// KeepExisting ends an INSERT that yields to a row with the same key.
	KeepExisting string
	// Update and Delete begin those statements for baton_claims.
	Update, Delete string
}

// A Querier is a pool or a connection of package database/sql.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Query implements [Database.Query] for package database/sql. It reads all the
// results of a request that has several.
func Query(ctx context.Context, q Querier, statement string, each Each, args ...any) (err error) {
	rows, err := q.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, rows.Close()) }()
	for more := true; more; more = rows.NextResultSet() {
		for rows.Next() {
			if each == nil {
				continue
			}
			if err := each(rows.Scan); err != nil {
				return err
			}
		}
		if err := rows.Err(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Into reads a result of one row.
func Into(dest ...any) Each {
	return func(scan func(...any) error) error { return scan(dest...) }
}

func collect(into *[]string) Each {
	return func(scan func(...any) error) error {
		var value []byte
		err := scan(&value)
		*into = append(*into, string(value))
		return err
	}
}
