package pgstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/baton/baton/internal/engine/sqlstore"
)

// now() is fixed before a wait for a lock. The subquery is run once a statement.
const now = "(SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint)"

// dialect is for the tables in a schema, whose name is quoted.
func dialect(schema string) sqlstore.Dialect {
	claims := schema + ".baton_claims"
	return sqlstore.Dialect{
		Now: now, Replicated: "(current_setting('synchronous_standby_names') <> '')::int", Parameter: "$1::bytea",
		Bytes:  sqlstore.Literal{Open: `E'\\x`, Close: "'::bytea"},
		Text:   sqlstore.Literal{Open: "'", Close: "'::text"},
		Number: sqlstore.Literal{Open: "'", Close: "'::bigint"},
		Schema: schema + ".", Update: "UPDATE " + claims, Delete: "DELETE FROM " + claims, Returning: true,
		DeleteResponses: "DELETE FROM " + schema + ".baton_responses",
		KeepExisting:    "ON CONFLICT DO NOTHING",
		RenewEqual:      "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires WHERE baton_responses.response = excluded.response",
		RenewExisting: "ON CONFLICT (name, id) DO UPDATE SET expires = excluded.expires " +
			"WHERE baton_claims.released = 0 AND baton_claims.expires >= " + now,
		Guard: guard(claims), Identity: identity(claims), OwnToken: "OVERRIDING SYSTEM VALUE ",
		Raise: func(floor string) string {
			return "SELECT setval(counter, " + floor + ") FROM " + counter(claims) +
				" WHERE CASE WHEN has_sequence_privilege(counter, 'UPDATE') THEN nextval(counter) < " + floor + " END"
		},
		// A join would let the planner begin with the whole table.
		Keys: func(table string) string {
			return "ctid = ANY (ARRAY(SELECT (SELECT ctid FROM " + claims + " WHERE name = column1 AND id = column2) FROM " + table + "))"
		},
		Rows: unnest, Among: func(literals []string) string { return "= ANY (" + array(literals) + ")" },
	}
}

// array makes one literal of several of one type. So a statement is the same for any
// number of calls, and is planned once.
func array(literals []string) string {
	var out strings.Builder
	out.Grow(len(literals) * len(literals[0]))
	separator, cast := "E'{", ""
	for _, literal := range literals {
		_, literal, _ = strings.Cut(literal, "'")
		literal, cast, _ = strings.Cut(literal, "'")
		out.WriteString(separator)
		if separator = ","; cast == "::bytea" {
			out.WriteString(`\\`) // an array's syntax takes backslashes away too
		}
		out.WriteString(literal)
	}
	out.WriteString("}'" + cast + "[]")
	return out.String()
}

// unnest passes each column as an array, unless there is only one row.
func unnest(rows [][]string) string {
	if len(rows) == 1 {
		return "VALUES (" + strings.Join(rows[0], ", ") + ")"
	}
	columns, literals := make([]string, len(rows[0])), make([]string, len(rows))
	for c := range columns {
		for r, row := range rows {
			literals[r] = row[c]
		}
		columns[c] = "unnest(" + array(literals) + ") AS column" + strconv.Itoa(c+1)
	}
	return "SELECT " + strings.Join(columns, ", ")
}

// timeline changes at a promotion. A standby has no current one.
const timeline = "CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END"

func identity(claims string) *sqlstore.Identity {
	return &sqlstore.Identity{
		Run: "(date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint",
		Row: "token + tableoid::bigint", Tables: tableID(claims),
		Place: "concat_ws(' ', " + timeline + ", (pg_control_system()).system_identifier, inet_server_addr(), current_setting('port'))",
		// A server that had to recover took no requests before its next checkpoint.
		Started: "ceil(date_part('epoch', greatest(pg_postmaster_start_time(), CASE WHEN pg_last_wal_replay_lsn() IS NOT NULL " +
			"THEN (pg_control_checkpoint()).checkpoint_time END)) * 1000)::bigint",
		Promoted: "coalesce(" + timeline + " <> '00000001', true)::int",
		Withheld: func(err error) bool { return slices.Contains([]string{noRight, notSupported, wrongState}, code(err)) },
	}
}

// tableID does without regclass, which cannot read every quoted name.
func tableID(table string) string {
	return "(SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::" + table + "))"
}

// counter follows FROM, for the name of the sequence that gives the tokens.
func counter(claims string) string {
	return "pg_get_serial_sequence(CAST(CAST(" + tableID(claims) + " AS regclass) AS text), 'token') AS counter"
}

// otherServer is in the message of the error with which TransactIf ends a transaction.
const otherServer = "baton: the server or its data has changed, so the client looks again"

// behind is in the message of the error with which guard ends a transaction.
const behind = "baton: an older claim has a token at or above "

// guard compares each new row, which has no xmax, with the last claims that were
// there before the statement. SQL has no RAISE, so a cast has to fail.
func guard(claims string) func(insert string) string {
	var last []string
	for mode := range 3 {
		last = append(last, fmt.Sprintf("(SELECT token FROM %s WHERE mode = %d AND name = added.name ORDER BY token DESC LIMIT 1)", claims, mode))
	}
	check := " RETURNING name, token, xmax = 0 AS fresh) SELECT FROM added WHERE CASE WHEN fresh AND token <= greatest(" +
		strings.Join(last, ", ") + ") THEN CAST('" + behind + "' || token AS boolean) END"
	return func(insert string) string { return "WITH added AS (" + insert + check }
}

// raiseCounter moves a counter that has gone back up to the clock in microseconds,
// which is also above the tokens of the names that have no claim now.
func (d *database) raiseCounter(ctx context.Context) error {
	claims := *d.found.Load() + ".baton_claims"
	raise := fmt.Sprintf("SELECT setval(counter, greatest(nextval(counter), (SELECT max(token) FROM %s), %s * 1000)) FROM %s",
		claims, now, counter(claims))
	if err := d.transact(ctx, []int{schemaBucket}, []string{raise}, nil); err != nil {
		return fmt.Errorf("%w, and could not be raised (%w); have the tables' owner run %s", sqlstore.ErrBehind, err, raise)
	}
	return fmt.Errorf("%w: the token counter had to be raised", sqlstore.ErrAgain)
}
