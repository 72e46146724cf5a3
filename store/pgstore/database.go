package pgstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/storekit/password"
)

const (
	// lockClass is the first half of the key of baton's advisory locks: "batn".
	lockClass = 0x6261746e
	// schemaBucket belongs to no name.
	schemaBucket = -1
)

// database implements sqlstore.Server and sqlstore.Notifier. Behind a pooler it
// leaves no state in a session, so that may change between requests.
type database struct {
	pool   *pgxpool.Pool
	schema string // from the URL or an option, if any
	// ownDurability says that the user has chosen synchronous_commit for this pool.
	ownDurability bool
	// forgetful is set once something has dropped a prepared statement.
	forgetful atomic.Bool
	found     *atomic.Pointer[string] // the schema in use, which all hosts share
	password  *password.Source        // or nil
}

func (d *database) Query(ctx context.Context, statement string, each sqlstore.Each, args ...any) error {
	return d.session(ctx, func(conn *pgx.Conn) error {
		rows, err := conn.Query(ctx, statement, append([]any{pgx.QueryExecModeExec}, args...)...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := deliver(rows.RawValues(), each); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

func (d *database) session(ctx context.Context, requests func(*pgx.Conn) error) error {
	return d.pool.AcquireFunc(ctx, func(c *pgxpool.Conn) error {
		err := requests(c.Conn())
		if code(err) == readOnly { // after a failover, a new connection may reach the new primary
			_ = c.Conn().Close(ctx)
		}
		return err
	})
}

// Transact sends one message, which the server runs as one transaction.
func (d *database) Transact(ctx context.Context, buckets []int, statements []string, each sqlstore.Each) error {
	err := d.transact(ctx, buckets, statements, each)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == invalidText && strings.Contains(e.Message, behind) {
		return d.raiseCounter(ctx)
	}
	return err
}

// TransactIf checks after the preamble, so that the check is planned like the rest.
func (d *database) TransactIf(ctx context.Context, condition string, buckets []int, statements []string, each sqlstore.Each) error {
	check := "SELECT WHERE CAST(CASE WHEN " + condition + " THEN 'false' ELSE '" + otherServer + "' END AS boolean)"
	err := d.Transact(ctx, buckets, append([]string{check}, statements...), each)
	if code(err) == invalidText && strings.Contains(err.Error(), otherServer) {
		return sqlstore.ErrOtherServer
	}
	return err
}

func (d *database) transact(ctx context.Context, buckets []int, statements []string, each sqlstore.Each) error {
	return d.session(ctx, func(conn *pgx.Conn) error {
		s, err := sessionOf(ctx, conn)
		if err != nil {
			return err
		}
		script := append([]string{"SET TRANSACTION ISOLATION LEVEL READ COMMITTED", d.preamble(s, buckets)}, statements...)
		for i := 1; i < len(script) && s.direct && s.modern && !d.forgetful.Load(); i++ {
			if script[i], err = s.prepared(ctx, conn, script[i]); err != nil {
				return err
			}
		}
		if err = exchange(ctx, conn.PgConn(), strings.Join(script, "; "), each); code(err) == noStatement {
			d.forgetful.Store(true)
		}
		return err
	})
}

// preamble takes the buckets and sets the transaction up. It returns no row.
//
// The table's size swings too fast for the planner's statistics, so the planner
// is left no choice but the index that has the order asked for.
func (d *database) preamble(s *session, buckets []int) string {
	settings := "set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), " +
		"set_config('enable_sort', 'off', true), set_config('client_min_messages', 'warning', true)"
	if s.modern {
		settings += ", set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)"
	}
	if !d.ownDurability {
		settings += ", CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END"
	}
	return fmt.Sprintf("SELECT FROM unnest('{%s}'::int[]) AS bucket HAVING concat(count(pg_advisory_xact_lock(%d, bucket)), %s) IS NULL",
		strings.ReplaceAll(strings.Trim(fmt.Sprint(buckets), "[]"), " ", ","), lockClass, settings)
}

// Writable makes and removes an empty large object where a standby has to confirm
// commits, since that needs no table.
func (d *database) Writable(ctx context.Context) error {
	var replica, synchronous bool
	err := d.Query(ctx, "SELECT current_setting('transaction_read_only') = 'on', current_setting('synchronous_standby_names') <> ''",
		sqlstore.Into(&replica, &synchronous))
	switch {
	case err == nil && replica:
		return sqlstore.ErrReadOnly
	case err == nil && synchronous:
		if err = d.transact(ctx, nil, []string{"SELECT lo_unlink(lo_create(0))"}, nil); code(err) == noRight {
			return nil
		}
	}
	return err
}

// Codes from the appendix of PostgreSQL's manual.
const (
	readOnly         = "25006"
	uniqueViolation  = "23505" // in the catalog, when a DBA makes the tables just then
	serialization    = "40001"
	deadlock         = "40P01"
	lockTimeout      = "55P03"
	duplicateTable   = "42P07"
	undefinedTable   = "42P01"
	undefinedObject  = "42704" // when connecting: an unknown setting
	invalidValue     = "22023"
	noRight          = "42501"
	invalidText      = "22P02"
	noStatement      = "26000"
	duplicateSchema  = "42P06"
	notSupported     = "0A000"
	wrongState       = "55000"
	tooManyClients   = "53300"
	cannotConnectNow = "57P03"
	protocol         = "08P01" // PgBouncer's code for all its errors
)

func code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

func (d *database) Classify(err error) error {
	if errors.Is(err, sqlstore.ErrBehind) {
		return err
	}
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if untrusted(err) || // pgx has no error value for a server without TLS
			strings.HasSuffix(err.Error(), "server refused TLS connection") && !strings.Contains(err.Error(), "\n") {
			return fmt.Errorf("%w: %w", driver.ErrRefused, err)
		}
		return err
	}
	if err := d.turnedAway(e); err != nil {
		return err
	}
	switch e.Code {
	case serialization, deadlock, lockTimeout, uniqueViolation, duplicateTable, duplicateSchema, noStatement:
		return fmt.Errorf("%w: %w", sqlstore.ErrAgain, e)
	case readOnly:
		return fmt.Errorf("%w: %w", sqlstore.ErrReadOnly, e)
	case undefinedTable:
		return fmt.Errorf("%w: %w", sqlstore.ErrNoTables, e)
	case undefinedObject, invalidValue:
		return fmt.Errorf("%w PostgreSQL parameter: %w", driver.ErrInvalid, e)
	case protocol:
		for _, refusal := range []string{"no such database", "unsupported startup parameter"} {
			if strings.Contains(e.Message, refusal) {
				return fmt.Errorf("%w: %w", driver.ErrRefused, e)
			}
		}
	}
	// A missing database or schema, missing rights, foreign tables.
	for _, class := range []string{"3D", "3F", "42"} {
		if strings.HasPrefix(e.Code, class) {
			return fmt.Errorf("%w: %w", driver.ErrRefused, e)
		}
	}
	return err
}

// untrusted also knows the errors of pgx's own check, which it makes for verify-ca.
func untrusted(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError)) ||
		errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.CertificateInvalidError))
}
