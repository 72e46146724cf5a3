package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/baton/baton/driver"
)

// A Database is one client of one SQLite file, PostgreSQL server or MySQL server.
type Database interface {
	// Inspect checks how the database is set up, adds the index on modes if it
	// is missing and may be made, and returns the SQL to use. The tables need
	// not exist.
	Inspect(ctx context.Context) (Dialect, error)

	// Query runs one statement and commits it. each may be nil.
	Query(ctx context.Context, statement string, each Each, args ...any) error

	// Transact runs statements in one transaction, in which each sees what
	// was committed before it began. It first excludes every other transaction
	// that has one of the buckets, which are sorted. It keeps the client from
	// holding them while it is paused or cut off, as far as the database can.
	// It fails if a replica that should have confirmed the commit did not.
	//
	// With no buckets the statements only read, and need not share a transaction.
	Transact(ctx context.Context, buckets []int, statements []string, each Each) error

	// Create makes the tables that are missing. Others may be doing the same.
	Create(ctx context.Context) error

	// Classify wraps an error of the other methods in one of this package's
	// errors or package driver's, or returns it as it is.
	Classify(err error) error
}

// A Server is a Database that may be a replica.
type Server interface {
	Database
	// Writable returns nil if the server would confirm a write now. It may hang
	// as that write would, and leaves nothing behind.
	Writable(ctx context.Context) error

	// TransactIf is Transact that fails with ErrOtherServer unless the condition
	// is true. That takes no further round trip.
	TransactIf(ctx context.Context, condition string, buckets []int, statements []string, each Each) error
}

// A Remover is a Database for which one statement alone is much cheaper than a
// transaction. Removing a claim needs no bucket if nobody has to be woken.
type Remover interface {
	// Remove runs a DELETE that ends with its conditions, and reports whether
	// it removed a row. It may decline, and report false.
	Remove(ctx context.Context, statement string) (bool, error)
}

// An urgentKey's value says whether the transaction only renews.
type urgentKey struct{}

// Renews reports whether the transaction with this context only renews holds, and so is
// repeated if it fails.
func Renews(ctx context.Context) bool { return ctx.Value(urgentKey{}) == true }

// Urgent reports whether a hold or a hand-off depends on the transaction with
// this context.
func Urgent(ctx context.Context) bool { return ctx.Value(urgentKey{}) != nil }

// Each is called for each row of a result, with a function that reads the row.
type Each func(scan func(dest ...any) error) error

// Classes of errors. A request that fails with one of them has changed nothing.
var (
	// ErrAgain marks a request that lost a race.
	ErrAgain = errors.New("the database is busy")
	// ErrNoTables marks a request that named a missing table.
	ErrNoTables = noTables{}
	// ErrReadOnly marks a write that went to a replica.
	ErrReadOnly = errors.New("the server is read-only, as a replica is; name the primary in the URL")
	// ErrBehind marks a new claim that would have passed an older one.
	ErrBehind = errors.New("the token counter has gone back behind a live claim")
	// ErrOtherServer marks a transaction whose condition was false.
	ErrOtherServer = errors.New("the server or its data has changed")
	// ErrFull marks a connection that was refused because there are too many.
	ErrFull = errors.New("no connection is free")
	// ErrLogin marks a login that was rejected. That is final only before the first has worked.
	ErrLogin = errors.New("the login was rejected")
)

type noTables struct{}

func (noTables) Error() string { return driver.ErrRefused.Error() + ": baton's tables are missing" }
func (noTables) Unwrap() error { return driver.ErrRefused }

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
