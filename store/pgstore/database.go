package pgstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/sqlstore"
)

var dialect = sqlstore.Dialect{
	// now() is fixed before a wait for a lock. The subquery is run once a statement.
	Now:       "(SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint)",
	BytesOpen: `E'\\x`, BytesClose: "'::bytea", Parameter: "$1::bytea", KeepExisting: "ON CONFLICT DO NOTHING",
	Update: "UPDATE baton_claims", Delete: "DELETE FROM baton_claims",
}

const (
	// lockClass is the first half of the key of baton's advisory locks: "batn".
	lockClass = 0x6261746e
	// schemaBucket belongs to no name.
	schemaBucket = -1
)

// database implements sqlstore.Database. It leaves no state in a session, not
// even a prepared statement, so a pooler may change sessions between requests.
type database struct{ pool *pgxpool.Pool }

func (d database) Query(ctx context.Context, statement string, each sqlstore.Each, args ...any) error {
	rows, err := d.pool.Query(ctx, statement, append([]any{pgx.QueryExecModeExec}, args...)...)
	if err != nil {
		return err
	}
	return forEach(rows, each)
}

// Transact sends one message, which the server runs as one transaction.
func (d database) Transact(ctx context.Context, buckets []int, statements []string, each sqlstore.Each) error {
	// The table's size swings too fast for the planner's statistics.
	script := "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; " +
		fmt.Sprintf("SELECT count(pg_advisory_xact_lock(%d, bucket)) FROM unnest('{%s}'::int[]) AS bucket; ",
			lockClass, strings.ReplaceAll(strings.Trim(fmt.Sprint(buckets), "[]"), " ", ",")) +
		strings.Join(statements, "; ")
	const preamble = 3

	return d.pool.AcquireFunc(ctx, func(c *pgxpool.Conn) error {
		results := c.Conn().PgConn().Exec(ctx, script)
		var err error
		for i := 0; err == nil && results.NextResult(); i++ {
			if rows := pgx.RowsFromResultReader(c.Conn().TypeMap(), results.ResultReader()); i < preamble {
				err = forEach(rows, nil)
			} else {
				err = forEach(rows, each)
			}
		}
		if failure := results.Close(); failure != nil {
			err = failure
		}
		if code(err) == readOnly {
			// After a failover, a new connection may reach the new primary.
			_ = c.Conn().Close(ctx)
		}
		return err
	})
}

func forEach(rows pgx.Rows, each sqlstore.Each) error {
	defer rows.Close()
	for rows.Next() {
		if each == nil {
			continue
		}
		if err := each(rows.Scan); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (d database) Create(ctx context.Context) error {
	return d.Transact(ctx, []int{schemaBucket}, []string{schema}, nil)
}

// Codes from the appendix of PostgreSQL's manual.
const (
	readOnly        = "25006"
	uniqueViolation = "23505" // in the catalog, when a DBA makes the tables just then
	serialization   = "40001"
	deadlock        = "40P01"
	lockTimeout     = "55P03"
	duplicateTable  = "42P07"
	undefinedTable  = "42P01"
	undefinedObject = "42704" // when connecting: an unknown setting
	invalidValue    = "22023"
	protocol        = "08P01" // PgBouncer's code for all its errors
)

func code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

func (database) Classify(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		// pgx has no error value for a server without TLS.
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted ||
			strings.HasSuffix(err.Error(), "server refused TLS connection") && !strings.Contains(err.Error(), "\n") {
			return fmt.Errorf("%w: %w", driver.ErrRefused, err)
		}
		return err
	}
	switch e.Code {
	case serialization, deadlock, lockTimeout, uniqueViolation, duplicateTable:
		return fmt.Errorf("%w: %w", sqlstore.ErrAgain, e)
	case undefinedTable:
		return fmt.Errorf("%w: %w", sqlstore.ErrNoTables, e)
	case undefinedObject, invalidValue:
		return fmt.Errorf("%w PostgreSQL parameter: %w", driver.ErrInvalid, e)
	case protocol:
		for _, refusal := range []string{"authentication failed", "no such database", "no such user", "unsupported startup parameter"} {
			if strings.Contains(e.Message, refusal) {
				return fmt.Errorf("%w: %w", driver.ErrRefused, e)
			}
		}
	}
	// Bad credentials, a missing database or schema, missing rights, foreign tables.
	for _, class := range []string{"28", "3D", "3F", "42"} {
		if strings.HasPrefix(e.Code, class) {
			return fmt.Errorf("%w: %w", driver.ErrRefused, e)
		}
	}
	return err
}
