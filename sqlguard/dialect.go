package sqlguard

import (
	"database/sql"
	"strings"

	"github.com/baton/baton/sqlguard/internal/guardsql"
)

// A Dialect is the kind of database that a [Guard] talks to.
type Dialect int

// The dialects. MySQL covers MariaDB.
const (
	Postgres Dialect = iota + 1
	MySQL
	SQLite
)

// A dialect is all that differs between the databases.
type dialect struct {
	guardsql.Dialect
	isolation sql.IsolationLevel
	quoteMark string

	// These are formats of a quoted table and column. lockRow takes the value;
	// lockAll goes before it where only the whole database can be locked.
	lockAll, lockRow string

	conflict func(error) bool

	// endsEarly says that the database may end a transaction and go on taking its
	// statements. With autocommit off, those begin another one, which can be rolled back.
	endsEarly                     bool
	autocommitOff, autocommitBack string
}

var dialects = map[Dialect]dialect{
	Postgres: {
		Dialect:   *guardsql.Postgres,
		isolation: sql.LevelReadCommitted,
		quoteMark: `"`,
		lockRow:   `SELECT 1 FROM %s AS t WHERE t.%s = $1 FOR UPDATE`,
		conflict:  guardsql.HasState("40001", "40P01"),
	},
	MySQL: {
		Dialect:   *guardsql.MySQL,
		isolation: sql.LevelReadCommitted,
		quoteMark: "`",
		lockRow:   `SELECT 1 FROM %s AS t WHERE t.%s = ? FOR UPDATE`,
		conflict:  guardsql.Says("Error 1213"),

		endsEarly:      true,
		autocommitOff:  `SET @baton_autocommit = @@autocommit, autocommit = 0`,
		autocommitBack: `SET autocommit = @baton_autocommit`,
	},
	SQLite: {
		Dialect: *guardsql.SQLite,
		// SQLite reads an unknown column in double quotes as a string.
		quoteMark: "`",
		lockAll:   `UPDATE %[1]s SET %[2]s = %[2]s WHERE 0`,
		lockRow:   `SELECT 1 FROM %s AS t WHERE t.%s = ?`,
		conflict:  guardsql.Says("database is locked"),
		endsEarly: true,
	},
}

func (d dialect) quote(identifier string) string {
	return d.quoteMark + strings.ReplaceAll(identifier, d.quoteMark, d.quoteMark+d.quoteMark) + d.quoteMark
}
