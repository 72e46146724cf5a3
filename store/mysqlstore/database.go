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
	"github.com/baton/baton/internal/engine/sqlstore"
	"github.com/baton/baton/internal/storekit/password"
)

// NOW() and UNIX_TIMESTAMP(x) go through the session's time zone.
const now = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"

var dialect = sqlstore.Dialect{
	Now: now, Replicated: "@@log_bin", Parameter: "?",
	Bytes: sqlstore.Literal{Open: "x'", Close: "'"}, Text: sqlstore.Literal{Open: "'", Close: "'"},
	// A scan of a small table would wait for the rows of other names.
	ByKey: " FORCE INDEX (PRIMARY)", ByMode: " FORCE INDEX (baton_claims_modes)",
	Update:        "UPDATE baton_claims FORCE INDEX (PRIMARY)",
	Delete:        "DELETE baton_claims FROM baton_claims FORCE INDEX (PRIMARY)",
	KeepExisting:  "ON DUPLICATE KEY UPDATE id = id",
	RenewExisting: "ON DUPLICATE KEY UPDATE expires = IF(released = 0 AND expires >= " + now + ", " + extend("VALUES(expires)") + ", expires)",
	Extend:        extend,

	DeleteResponses: "DELETE baton_responses FROM baton_responses FORCE INDEX (PRIMARY)",
	RenewEqual:      "ON DUPLICATE KEY UPDATE expires = IF(response = VALUES(response), " + extend("VALUES(expires)") + ", expires)",
	Rows:            union,
}

// union stands for a VALUES list, which MySQL and MariaDB write differently.
func union(rows [][]string) string {
	named := make([]string, len(rows[0]))
	for i, value := range rows[0] {
		named[i] = fmt.Sprintf("%s AS column%d", value, i+1)
	}
	selects := []string{strings.Join(named, ", ")}
	for _, row := range rows[1:] {
		selects = append(selects, strings.Join(row, ", "))
	}
	return "SELECT " + strings.Join(selects, " UNION ALL SELECT ")
}

// extend adds a millisecond if need be, since a row that stays the same is not logged.
func extend(end string) string { return end + " + (expires = " + end + ")" }

// zeroIfWritable overflows on a read-only server. That would let an
// administrator's account write, and so grant what the primary has granted too.
const zeroIfWritable = "~0 * (CONCAT(@@read_only) NOT IN ('0', 'OFF')) * 2"

// A transaction that takes several messages keeps its locks while the client is
// paused or cut off. These make the server end such a session soon.
const (
	limitIdling   = "SET @baton_wait_timeout = @@wait_timeout, SESSION wait_timeout = 3"
	restoreIdling = "SET SESSION wait_timeout = @baton_wait_timeout"
)

// database implements sqlstore.Server and sqlstore.Remover.
type database struct {
	db *sql.DB
	// stepwise is set once the pool has refused several statements in one
	// message, as it does unless its DSN has multiStatements=true, and on Galera.
	stepwise atomic.Bool
	checked  atomic.Bool
	galera   atomic.Bool
	// readCommitted says that the sessions have that isolation already.
	readCommitted bool

	password *password.Source // or nil

	oneOfMany bool // the URL has other hosts
	alone     bool // commits count without a replica
	semiSync  atomic.Pointer[semiSync]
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
	if err := d.checkCluster(ctx); err != nil {
		return err
	}
	d.checked.Store(true)
	return nil
}

// session runs requests on one connection, and closes it if one fails. That rolls
// back whatever state it is in. After a failover, the next connection may also
// reach the new primary.
func (d *database) session(ctx context.Context, requests func(*sql.Conn) error) error {
	if err := d.check(ctx); err != nil {
		return err
	}
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err = requests(conn); err != nil {
		discard(conn)
	}
	return err
}

func discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return sqldriver.ErrBadConn }) }

// send makes as few requests as the pool allows.
func (d *database) send(ctx context.Context, conn *sql.Conn, statements []string, each sqlstore.Each) error {
	if !d.stepwise.Load() {
		statements = []string{strings.Join(statements, "; ")}
	}
	for _, message := range statements {
		if err := sqlstore.Query(ctx, conn, message, each); err != nil {
			return err
		}
	}
	return nil
}

func (d *database) Query(ctx context.Context, statement string, each sqlstore.Each, args ...any) error {
	return d.session(ctx, func(conn *sql.Conn) error {
		return d.caughtUp(ctx, conn, func() error { return sqlstore.Query(ctx, conn, statement, each, args...) })
	})
}

func (d *database) Transact(ctx context.Context, buckets []int, statements []string, each sqlstore.Each) error {
	return d.transact(ctx, zeroIfWritable, buckets, statements, each)
}

// TransactIf lets EXP overflow, since a plain statement cannot raise an error.
func (d *database) TransactIf(ctx context.Context, condition string, buckets []int, statements []string, each sqlstore.Each) error {
	err := d.transact(ctx, zeroIfWritable+" + FLOOR(LN(EXP(IF("+condition+", 0, 1000))))", buckets, statements, each)
	if number(err) == outOfRange && strings.Contains(err.Error(), "'exp(") {
		return sqlstore.ErrOtherServer
	}
	return err
}

// transact adds zero to a bucket. That is an expression, which can fail.
func (d *database) transact(ctx context.Context, zero string, buckets []int, statements []string, each sqlstore.Each) error {
	return d.session(ctx, func(conn *sql.Conn) error {
		if len(buckets) == 0 {
			return d.caughtUp(ctx, conn, func() error { return d.send(ctx, conn, statements, each) })
		}
		ids := strings.Trim(fmt.Sprint(buckets), "[]")
		// With VALUES, a subquery in zero would lock the rows that it reads.
		rows := "SELECT " + strings.ReplaceAll(ids, " ", " UNION ALL SELECT ") + " + " + zero
		script := slices.Concat([]string{
			"SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
			"START TRANSACTION",
			"INSERT INTO baton_buckets " + rows + " " + dialect.KeepExisting, // locks them, new or not
		}, d.certify(ids), statements, []string{"COMMIT AND NO CHAIN NO RELEASE"})
		if d.readCommitted {
			script = script[1:]
		}
		if d.stepwise.Load() {
			script = slices.Concat([]string{limitIdling}, script, []string{restoreIdling})
		}
		return d.confirm(ctx, conn, func() error { return d.send(ctx, conn, script, each) })
	})
}

// Remove declines where a commit has to be confirmed.
func (d *database) Remove(ctx context.Context, statement string) (removed bool, err error) {
	err = d.session(ctx, func(conn *sql.Conn) error {
		if role, err := d.semiSyncRole(ctx, conn); err != nil || role != "" || d.galera.Load() {
			return err
		}
		result, err := conn.ExecContext(ctx, statement+" AND "+zeroIfWritable+" = 0")
		if err != nil {
			return err
		}
		rows, err := result.RowsAffected()
		removed = rows > 0
		return err
	})
	return removed, err
}

// Writable adds and removes a bucket of no name where a replica has to confirm commits.
func (d *database) Writable(ctx context.Context) error {
	var role string
	err := d.session(ctx, func(conn *sql.Conn) (err error) {
		if _, err = conn.ExecContext(ctx, "SELECT "+zeroIfWritable); d.oneOfMany {
			// A right that a read-only host misses would also keep the primary from being chosen.
			if refusal := refuseReplica(ctx, conn); err == nil || errors.Is(refusal, driver.ErrRefused) {
				err = refusal
			}
		}
		if err == nil {
			role, err = d.semiSyncRole(ctx, conn)
		}
		if role == "" {
			return err
		}
		return d.confirm(ctx, conn, func() error { return nil }) // spares a deposed server the write
	})
	if err == nil && role != "" {
		if err = d.Transact(ctx, []int{32767}, []string{"DELETE FROM baton_buckets WHERE id = 32767"}, nil); number(err) == noSuchTable || number(err) == noRight {
			return nil
		}
	}
	return err
}

// Error numbers that MySQL and MariaDB share.
const (
	syntaxError     = 1064
	noRight         = 1142
	noSuchTable     = 1146
	hostNotAllowed  = 1130
	lockWaitTimeout = 1205
	deadlock        = 1213
	noPrivilege     = 1227
	unknownTimeZone = 1298
	statementBinlog = 1665
	optionPrevents  = 1290 // --read-only
	outOfRange      = 1690 // zeroIfWritable, and TransactIf
	readOnlySession = 1792
	readOnlyMode    = 1836
)

func number(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

func (d *database) Classify(err error) error {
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
	if err := d.turnedAway(e); err != nil {
		return err
	}
	switch e.Number {
	case deadlock, lockWaitTimeout:
		return fmt.Errorf("%w: %w", sqlstore.ErrAgain, e)
	case noSuchTable:
		return fmt.Errorf("%w: %w", sqlstore.ErrNoTables, e)
	case outOfRange:
		return sqlstore.ErrReadOnly
	case optionPrevents, readOnlySession, readOnlyMode:
		return fmt.Errorf("%w: %w", sqlstore.ErrReadOnly, e)
	case hostNotAllowed, unknownTimeZone, statementBinlog:
		return fmt.Errorf("%w: %w", driver.ErrRefused, e)
	}
	// Bad credentials, no database, missing rights, foreign tables.
	if class := string(e.SQLState[:2]); class == "28" || class == "3D" || class == "42" {
		return fmt.Errorf("%w: %w", driver.ErrRefused, e)
	}
	return err
}
