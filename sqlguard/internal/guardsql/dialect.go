// Package guardsql holds the statements of the fence and of Once, and their
// order. Packages sqlguard and pgxguard run them in their own kinds of transaction.
package guardsql

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Tx is a transaction.
type Tx interface {
	Exec(ctx context.Context, statement string, args ...any) (changed int64, err error)
	// Scan reads the first row of a query.
	Scan(ctx context.Context, query string, args []any, into ...any) error
}

// A Dialect is what differs between the databases.
type Dialect struct {
	Fences, Results Table
	noTable         func(error) bool

	// errorsAbort says that a failed statement ruins its transaction, and
	// createCommits that CREATE commits it.
	errorsAbort, createCommits bool

	// raise takes a name and a token, locks the name's row, and keeps the
	// greater token. It returns the row's token and format, unless read does.
	raise, read string

	// claim takes an ID and locks its row, which it makes without a record if
	// need be. look returns its record unless it has expired. keep takes a time
	// in milliseconds, a record and the ID.
	//
	// On a server, a new row expires far ahead: while an old snapshot is open, that
	// index entry stays, and must not lie in a sweep's way.
	claim, look, keep string

	// Both take an expiry, and pass over the rows before it. sweep removes some expired
	// rows, and waits for none. oldest returns the first expiry, or now if that is sooner.
	sweep, oldest string
}

// A Table is made on first use.
type Table struct {
	Schema string
	name   string
	method string // that gives a DBA the Schema
	create string // works also while others do the same
}

// Create makes the table if it is missing.
func (t Table) Create(ctx context.Context, db Tx) error {
	if _, err := db.Exec(ctx, t.create); err != nil {
		return fmt.Errorf("sqlguard: create table %s (a DBA can do so from %s): %w", t.name, t.method, err)
	}
	return nil
}

// The database's own clock, in milliseconds since 1970.
const (
	postgresNow = `(extract(epoch FROM statement_timestamp()) * 1000)::bigint`
	mysqlNow    = `(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)`
	sqliteNow   = `CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)`
)

func oldest(from, now string) string {
	return `SELECT coalesce(min(expires), ` + now + `) FROM baton_results WHERE expires BETWEEN ` + from + ` AND ` + now
}

// The dialects.
var (
	Postgres = &Dialect{
		Fences:      onPostgres(fences("postgres")),
		Results:     onPostgres(resultsTable("postgres")),
		noTable:     HasState("42P01"),
		errorsAbort: true,
		raise: `INSERT INTO baton_fences AS f (name, token, format) VALUES ($1, $2, 1) ON CONFLICT (name)
			DO UPDATE SET token = CASE f.format WHEN 1 THEN greatest(f.token, excluded.token) ELSE f.token END
			RETURNING token, format`,
		// Two new rows that were equal in the table's second unique key could deadlock.
		claim: `INSERT INTO baton_results (id, expires) VALUES ($1, 9000000000000000000 + pg_backend_pid())
			ON CONFLICT (id) DO UPDATE SET expires = 0 WHERE false`,
		look: `SELECT CASE WHEN expires > ` + postgresNow + ` THEN record END FROM baton_results WHERE id = $1`,
		keep: `UPDATE baton_results SET expires = ` + postgresNow + ` + $1, record = $2 WHERE id = $3`,
		sweep: `DELETE FROM baton_results WHERE id = ANY (ARRAY(SELECT id FROM baton_results
			WHERE expires BETWEEN $1 AND ` + postgresNow + ` ORDER BY expires LIMIT 16 FOR UPDATE SKIP LOCKED))`,
		oldest: oldest("$1", postgresNow),
	}
	MySQL = &Dialect{
		Fences:        fences("mysql"),
		Results:       resultsTable("mysql"),
		noTable:       Says("Error 1146"),
		createCommits: true,
		raise: `INSERT INTO baton_fences (name, token, format) VALUES (?, ?, 1)
			ON DUPLICATE KEY UPDATE token = IF(format = 1, GREATEST(token, VALUES(token)), token)`,
		read:  `SELECT token, format FROM baton_fences WHERE name = ? FOR UPDATE`,
		claim: `INSERT INTO baton_results (id, expires) VALUES (?, ` + mysqlNow + ` + 31622400000) ON DUPLICATE KEY UPDATE expires = expires`,
		look:  `SELECT CASE WHEN expires > ` + mysqlNow + ` THEN record END FROM baton_results WHERE id = ? FOR UPDATE`,
		keep:  `UPDATE baton_results SET expires = ` + mysqlNow + ` + ?, record = ? WHERE id = ?`,
		sweep: `DELETE r FROM (SELECT id FROM baton_results WHERE expires BETWEEN ? AND ` + mysqlNow + `
			ORDER BY expires LIMIT 16 FOR UPDATE SKIP LOCKED) AS old
			STRAIGHT_JOIN baton_results AS r FORCE INDEX (PRIMARY) ON r.id = old.id`,
		oldest: oldest("?", mysqlNow),
	}
	SQLite = &Dialect{
		Fences:  fences("sqlite"),
		Results: resultsTable("sqlite"),
		noTable: Says("no such table"),
		raise: `INSERT INTO baton_fences (name, token, format) VALUES (?, ?, 1) ON CONFLICT (name)
			DO UPDATE SET token = CASE format WHEN 1 THEN max(token, excluded.token) ELSE token END
			RETURNING token, format`,
		claim:  `INSERT INTO baton_results (id, expires) VALUES (?, 0) ON CONFLICT DO NOTHING`,
		look:   `SELECT CASE WHEN expires > ` + sqliteNow + ` THEN record END FROM baton_results WHERE id = ?`,
		keep:   `UPDATE baton_results SET expires = ` + sqliteNow + ` + ?, record = ? WHERE id = ?`,
		sweep:  `DELETE FROM baton_results WHERE id IN (SELECT id FROM baton_results WHERE expires BETWEEN ? AND ` + sqliteNow + ` LIMIT 16)`,
		oldest: oldest("?", sqliteNow),
	}
)

//go:embed schema
var schemas embed.FS

func fences(database string) Table       { return table("fences", database, "Guard.Schema") }
func resultsTable(database string) Table { return table("results", database, "Guard.OnceSchema") }

func table(name, database, method string) Table {
	text, err := schemas.ReadFile("schema/" + name + "_" + database + ".sql")
	if err != nil {
		panic(err)
	}
	return Table{Schema: string(text), name: "baton_" + name, method: method, create: string(text)}
}

// onPostgres looks and locks first. IF NOT EXISTS alone fails in a race, and needs
// the CREATE right even when the table is there.
func onPostgres(t Table) Table {
	t.create = fmt.Sprintf(`DO $$ BEGIN IF to_regclass('%[1]s') IS NULL THEN
		PERFORM pg_advisory_xact_lock(hashtext('%[1]s'));
		%[2]s END IF; END $$`, t.name, t.Schema)
	return t
}

// HasState knows a PostgreSQL error by its SQLSTATE.
func HasState(states ...string) func(error) bool {
	return func(err error) bool {
		var coded interface{ SQLState() string }
		return errors.As(err, &coded) && slices.Contains(states, coded.SQLState())
	}
}

// Says knows an error by its text: the MySQL and SQLite drivers give no common
// way to its code without importing them.
func Says(text string) func(error) bool {
	return func(err error) bool { return strings.Contains(err.Error(), text) }
}

// ErrNoTable marks the failure of a first step for want of its Table.
var ErrNoTable = errors.New("the table is missing")

func (d *Dialect) markNoTable(err error) error {
	if d.noTable(err) {
		return fmt.Errorf("%w: %w", ErrNoTable, err)
	}
	return err
}
