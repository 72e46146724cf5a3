package sqlstore

import (
	"encoding/hex"
	"strconv"
	"strings"
	"time"
)

// A Dialect is the SQL that differs between the databases.
//
// Values are written into the statements, since a message of several statements
// cannot have arguments. Only numbers and hex digits ever are.
type Dialect struct {
	// Now is the database's clock, in whole milliseconds since 1970 in UTC,
	// read no earlier than the statement begins.
	Now string
	// Replicated is 1 if the server may show a commit that its successor will
	// not have, although it would not confirm it, and otherwise 0.
	Replicated string

	// Bytes encloses hex digits, Text a claim's ID, and Number an integer.
	Bytes, Text, Number Literal
	// Parameter stands for a statement's only argument.
	Parameter string

	// Schema goes before the name of a table. It is empty or ends with a dot.
	Schema string
	// ByKey and ByMode follow baton_claims in a SELECT, to choose its index.
	ByKey, ByMode string
	// Update and Delete begin those statements for baton_claims.
	Update, Delete string
	// DeleteResponses begins that statement for baton_responses, by its key.
	DeleteResponses string
	// Returning says that DELETE can return its rows.
	Returning bool

	// KeepExisting ends an INSERT that yields to a row with the same key.
	KeepExisting string
	// RenewExisting ends an INSERT of claims, to give its expiry to a row with
	// the same key that is live and not released.
	RenewExisting string
	// RenewEqual ends an INSERT of responses, to give its expiry to a row with the
	// same key and value. So a repeat writes, and a replica has to confirm it.
	RenewEqual string

	// Extend, if set, returns what a renewal assigns for a lease that lasts
	// until end. The row must change, or no replica has anything to confirm.
	Extend func(end string) string
	// Guard, if set, makes an INSERT of claims fail with ErrBehind if one of them
	// would pass an older one. Other databases never let the counter go back.
	Guard func(insert string) string
	// Keys, if set, returns the condition for the claims whose names and IDs are the columns of a table.
	Keys func(table string) string
	// Rows, if set, replaces a VALUES list, whose columns are column1, column2 and so on.
	Rows func(rows [][]string) string
	// Among, if set, replaces IN for a list of more than two literals.
	Among func(literals []string) string

	// Identity is set for a [Server].
	Identity *Identity
	// OwnToken goes before VALUES in an INSERT that gives the token itself.
	OwnToken string
	// Raise returns a statement that moves the token counter up to floor, if the role
	// may. It is nil where such an INSERT does that.
	Raise func(floor string) string
}

// A Literal is what encloses a value.
type Literal struct{ Open, Close string }

func (d *Dialect) claims() string    { return d.Schema + "baton_claims" }
func (d *Dialect) responses() string { return d.Schema + "baton_responses" }

// table follows FROM, for rows of literals.
func (d *Dialect) table(rows [][]string) string {
	if d.Rows != nil {
		return "(" + d.Rows(rows) + ") AS given"
	}
	lists := make([]string, len(rows))
	for i, row := range rows {
		lists[i] = strings.Join(row, ", ")
	}
	return "(VALUES (" + strings.Join(lists, "), (") + ")) AS given"
}

func (d *Dialect) bytes(s string) string {
	literal := append(make([]byte, 0, 512), d.Bytes.Open...) // most fit on the stack
	return string(append(hex.AppendEncode(literal, []byte(s)), d.Bytes.Close...))
}

func (d *Dialect) id(id string) string { return d.Text.Open + id + d.Text.Close }

func (d *Dialect) number(n int64) string {
	return d.Number.Open + strconv.FormatInt(n, 10) + d.Number.Close
}

func (d *Dialect) in(column string, values []string) string {
	literals := make([]string, len(values))
	for i, value := range values {
		literals[i] = d.bytes(value)
	}
	if d.Among != nil && len(literals) > 2 {
		return column + " " + d.Among(literals)
	}
	return column + " IN (" + strings.Join(literals, ", ") + ")"
}

// A row lives through the whole of its last millisecond, so that the clock's
// rounding never shortens a lease.
func (d *Dialect) live() string   { return "expires >= " + d.Now }
func (d *Dialect) lapsed() string { return "expires < " + d.Now }

func (d *Dialect) after(span time.Duration) string { return d.Now + " + " + d.span(span) }

func (d *Dialect) span(span time.Duration) string {
	return d.number(span.Milliseconds() + min(1, int64(span%time.Millisecond)))
}
