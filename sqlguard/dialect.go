package sqlguard

import (
	"database/sql"
	_ "embed"
	"errors"
	"strings"
)

// A Dialect is the kind of database that a [Guard] talks to.
type Dialect int

// The dialects. MySQL covers MariaDB.
const (
	Postgres Dialect = iota + 1
	MySQL
	SQLite
)

var (
	//go:embed schema/postgres.sql
	postgresSchema string
	//go:embed schema/mysql.sql
	mysqlSchema string
	//go:embed schema/sqlite.sql
	sqliteSchema string
)

// A dialect is all that differs between the databases.
type dialect struct {
	isolation sql.IsolationLevel
	quoteMark string

	schema string
	// create makes the fence table, also while others do the same.
	create string
	// errorsAbort says that a failed statement ruins its transaction, and
	// createCommits that CREATE commits it.
	errorsAbort, createCommits bool

	// raise takes a name and a token, locks the name's row, and keeps the
	// greater token. It returns the row's token and format, unless read does.
	raise, read string

	// These are formats of a quoted table and column. lockRow takes the value;
	// lockAll goes before it where only the whole database can be locked.
	lockAll, lockRow string

	conflict, noTable func(error) bool
}

var dialects = map[Dialect]dialect{
	Postgres: {
		isolation: sql.LevelReadCommitted,
		quoteMark: `"`,
		schema:    postgresSchema,
		// IF NOT EXISTS alone fails in a race, and needs the CREATE right even
		// when the table is there.
		create: `DO $$ BEGIN IF to_regclass('baton_fences') IS NULL THEN
			PERFORM pg_advisory_xact_lock(hashtext('baton_fences'));
			` + postgresSchema + ` END IF; END $$`,
		errorsAbort: true,
		raise: `INSERT INTO baton_fences AS f (name, token, format) VALUES ($1, $2, 1) ON CONFLICT (name)
			DO UPDATE SET token = CASE f.format WHEN 1 THEN greatest(f.token, excluded.token) ELSE f.token END
			RETURNING token, format`,
		lockRow:  `SELECT 1 FROM %s AS t WHERE t.%s = $1 FOR UPDATE`,
		conflict: func(err error) bool { return sqlState(err) == "40001" || sqlState(err) == "40P01" },
		noTable:  func(err error) bool { return sqlState(err) == "42P01" },
	},
	MySQL: {
		isolation:     sql.LevelReadCommitted,
		quoteMark:     "`",
		schema:        mysqlSchema,
		create:        mysqlSchema,
		createCommits: true,
		raise: `INSERT INTO baton_fences (name, token, format) VALUES (?, ?, 1)
			ON DUPLICATE KEY UPDATE token = IF(format = 1, GREATEST(token, VALUES(token)), token)`,
		read:     `SELECT token, format FROM baton_fences WHERE name = ? FOR UPDATE`,
		lockRow:  `SELECT 1 FROM %s AS t WHERE t.%s = ? FOR UPDATE`,
		conflict: says("Error 1213"),
		noTable:  says("Error 1146"),
	},
	SQLite: {
		// SQLite reads an unknown column in double quotes as a string.
		quoteMark: "`",
		schema:    sqliteSchema,
		create:    sqliteSchema,
		raise: `INSERT INTO baton_fences (name, token, format) VALUES (?, ?, 1) ON CONFLICT (name)
			DO UPDATE SET token = CASE format WHEN 1 THEN max(token, excluded.token) ELSE token END
			RETURNING token, format`,
		lockAll:  `UPDATE %[1]s SET %[2]s = %[2]s WHERE 0`,
		lockRow:  `SELECT 1 FROM %s AS t WHERE t.%s = ?`,
		conflict: says("database is locked"),
		noTable:  says("no such table"),
	},
}

func (d dialect) quote(identifier string) string {
	return d.quoteMark + strings.ReplaceAll(identifier, d.quoteMark, d.quoteMark+d.quoteMark) + d.quoteMark
}

func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// says knows an error by its text: the MySQL and SQLite drivers give no common
// way to its code without importing them.
func says(text string) func(error) bool {
	return func(err error) bool { return strings.Contains(err.Error(), text) }
}
