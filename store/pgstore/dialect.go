package pgstore

import (
	"context"
	"fmt"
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
		KeepExisting: "ON CONFLICT DO NOTHING",
		RenewExisting: "ON CONFLICT (name, id) DO UPDATE SET expires = excluded.expires " +
			"WHERE baton_claims.released = 0 AND baton_claims.expires >= " + now,
		Guard: guard(claims),
		// A join would let the planner begin with the whole table.
		Keys: func(rows string) string {
			return "ctid = ANY (ARRAY(SELECT (SELECT ctid FROM " + claims + " WHERE name = wanted.n AND id = wanted.i) " +
				"FROM (VALUES " + rows + ") AS wanted (n, i)))"
		},
	}
}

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
	raise := fmt.Sprintf("SELECT setval(counter, greatest(nextval(counter), (SELECT max(token) FROM %s), %s * 1000)) "+
		"FROM pg_get_serial_sequence('%s', 'token') AS counter", claims, now, claims)
	if err := d.transact(ctx, []int{schemaBucket}, []string{raise}, nil); err != nil {
		return fmt.Errorf("%w, and could not be raised (%w); have the tables' owner run %s", sqlstore.ErrBehind, err, raise)
	}
	return fmt.Errorf("%w: the token counter had to be raised", sqlstore.ErrAgain)
}
