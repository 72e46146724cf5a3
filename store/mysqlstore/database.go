package mysqlstore

import (
	"context"
	"crypto/tls"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/sqlstore"
)

var dialect = sqlstore.Dialect{
	// NOW() and UNIX_TIMESTAMP(x) go through the session's time zone.
	Now:       "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
	BytesOpen: "x'", BytesClose: "'", Parameter: "?", KeepExisting: "ON DUPLICATE KEY UPDATE id = id",
	// A scan of a small table would wait for the rows of other names.
	Update: "UPDATE baton_claims FORCE INDEX (PRIMARY)",
	Delete: "DELETE baton_claims FROM baton_claims FORCE INDEX (PRIMARY)",
}

// A transaction that takes several messages keeps its locks while the client is
// paused or cut off. These make the server end such a session soon.
const (
	limitIdling   = "SET @baton_wait_timeout = @@wait_timeout, SESSION wait_timeout = 3"
	restoreIdling = "SET SESSION wait_timeout = @baton_wait_timeout"
)

// database implements sqlstore.Database.
type database struct {
	db *sql.DB
	// stepwise is set once the pool has refused several statements in one
	// message, as it does unless its DSN has multiStatements=true.
	stepwise atomic.Bool
	checked  atomic.Bool
}

// check learns how the pool is set up, before its first use.
func (d *database) check(ctx context.Context) error {
	if d.checked.Load() {
		return nil
	}
	var autocommit bool
	if err := d.db.QueryRowContext(ctx, "SELECT @@autocommit").Scan(&autocommit); err != nil {
		return err
	}
	if !autocommit {
		return fmt.Errorf("%w: the pool's sessions do not commit; add autocommit=1 to its DSN", driver.ErrRefused)
	}
	if _, err := d.db.ExecContext(ctx, "DO 0; DO 0"); number(err) == syntaxError {
		d.stepwise.Store(true)
	} else if err != nil {
		return err
	}
	d.checked.Store(true)
	return nil
}

func (d *database) Query(ctx context.Context, statement string, each sqlstore.Each, args ...any) error {
	if err := d.check(ctx); err != nil {
		return err
	}
	return sqlstore.Query(ctx, d.db, statement, each, args...)
}

func (d *database) Transact(ctx context.Context, buckets []int, statements []string, each sqlstore.Each) error {
	rows := "(" + strings.ReplaceAll(strings.Trim(fmt.Sprint(buckets), "[]"), " ", "), (") + ")"
	messages := slices.Concat([]string{
		"SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
		"START TRANSACTION",
		"INSERT INTO baton_buckets VALUES " + rows + " " + dialect.KeepExisting, // locks them, new or not
	}, statements, []string{"COMMIT AND NO CHAIN NO RELEASE"})
	if d.stepwise.Load() {
		messages = slices.Concat([]string{limitIdling}, messages, []string{restoreIdling})
	} else {
		messages = []string{strings.Join(messages, "; ")}
	}

	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	for _, message := range messages {
		if err := sqlstore.Query(ctx, conn, message, each); err != nil {
			// Closing the connection rolls back whatever state it is in. After
			// a failover, the next one may also reach the new primary.
			_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn })
			return err
		}
	}
	return nil
}

func (d *database) Create(ctx context.Context) error {
	for statement := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(schema), ";"), ";") {
		if err := d.Query(ctx, statement, nil); err != nil {
			return err
		}
	}
	return nil
}

// Error numbers that MySQL and MariaDB share.
const (
	syntaxError      = 1064
	noSuchTable      = 1146
	hostNotAllowed   = 1130
	lockWaitTimeout  = 1205
	deadlock         = 1213
	tooManyForUser   = 1203
	userLimitReached = 1226
	unknownTimeZone  = 1298
	statementBinlog  = 1665
)

func number(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

func (*database) Classify(err error) error {
	for _, mismatch := range []error{mysql.ErrNoTLS, mysql.ErrCleartextPassword, mysql.ErrNativePassword, mysql.ErrUnknownPlugin} {
		if errors.Is(err, mismatch) {
			return fmt.Errorf("%w: %w", driver.ErrRefused, err)
		}
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	e, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return err
	}
	switch e.Number {
	case deadlock, lockWaitTimeout:
		return fmt.Errorf("%w: %w", sqlstore.ErrAgain, e)
	case noSuchTable:
		return fmt.Errorf("%w: %w", sqlstore.ErrNoTables, e)
	case tooManyForUser, userLimitReached:
		return err // of class 42, but they pass
	case hostNotAllowed, unknownTimeZone, statementBinlog:
		return fmt.Errorf("%w: %w", driver.ErrRefused, e)
	}
	// Bad credentials, no database, missing rights, foreign tables.
	if class := string(e.SQLState[:2]); class == "28" || class == "3D" || class == "42" {
		return fmt.Errorf("%w: %w", driver.ErrRefused, e)
	}
	return err
}
