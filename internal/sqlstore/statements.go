package sqlstore

import (
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/driver"
)

// Values are written into the statements, since a message of several statements
// cannot have arguments. Only numbers and hex digits ever are.

// bucketCount bounds the locks that a database has to keep. Clients exclude
// each other only if they agree on a name's bucket, so it is part of the format.
const bucketCount = 1024

type verb int

const (
	enqueue verb = iota
	renew
	release // TTL is the delay
	tidy    // only remove the name's lapsed claims
)

type call struct {
	verb verb
	driver.Claim
}

func buckets(calls []call) []int {
	all := make([]int, len(calls))
	for i, c := range calls {
		all[i] = int(crc32.ChecksumIEEE([]byte(c.Name)) % bucketCount)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// transaction returns the statements that carry out the calls. One of them
// returns the queues, with the claims that are about to be removed.
func (d Dialect) transaction(calls []call) []string {
	renewals, releases := map[time.Duration][]call{}, map[time.Duration][]call{}
	var joins, tries []string
	for _, c := range calls {
		switch c.verb {
		case enqueue:
			if c.Try {
				tries = append(tries, d.try(c))
			} else {
				joins = append(joins, "("+d.values(c)+")")
			}
			fallthrough // it may be a repeat
		case renew:
			renewals[c.TTL] = append(renewals[c.TTL], c)
		case release:
			releases[c.TTL] = append(releases[c.TTL], c)
		case tidy:
		}
	}

	var statements []string
	for ttl, group := range renewals {
		statements = append(statements, d.update("expires = "+d.after(ttl), group)+" AND released = 0")
	}
	for delay, group := range releases {
		end := "0"
		if delay > 0 {
			end = d.after(delay)
		}
		statements = append(statements, d.update("released = 1, expires = "+end, group))
	}
	if len(joins) > 0 {
		statements = append(statements, insertClaims+"VALUES "+strings.Join(joins, ", ")+" "+d.KeepExisting)
	}
	names := d.ofNames(calls)
	return append(append(statements, tries...), d.selectClaims(names), d.Delete+" WHERE "+names+" AND "+d.lapsed())
}

const insertClaims = "INSERT INTO baton_claims (name, id, mode, slots, owner, since, expires) "

func (d Dialect) values(c call) string {
	return fmt.Sprintf("%s, '%s', %d, %d, %s, %s, %s", d.bytes(c.Name), c.ID, c.Mode, c.Limit, d.bytes(c.Owner), d.Now, d.after(c.TTL))
}

// try adds a claim only if it would hold. It is the queue rule as a sum: a
// claim in another mode takes up all the room, and one in the same mode takes
// one place, or none if they share.
func (d Dialect) try(c call) string {
	room, place := max(c.Limit, 1), 1
	if c.Mode == driver.Shared {
		place = 0
	}
	return fmt.Sprintf("%sSELECT %s FROM (SELECT coalesce(sum(CASE mode WHEN %d THEN %d ELSE %d END), 0) AS taken "+
		"FROM baton_claims WHERE name = %s AND %s) AS ahead WHERE taken < %d %s",
		insertClaims, d.values(c), c.Mode, place, room, d.bytes(c.Name), d.live(), room, d.KeepExisting)
}

// update changes the calls' live claims. For more than a few, TRIM keeps the
// database from probing its index with every pair of a name and an ID.
func (d Dialect) update(set string, calls []call) string {
	ids := make([]string, len(calls))
	for i, c := range calls {
		ids[i] = c.ID
	}
	id := "id"
	if len(calls) > 4 {
		id = "TRIM(id)"
	}
	return fmt.Sprintf("%s SET %s WHERE %s AND %s IN ('%s') AND %s",
		d.Update, set, d.ofNames(calls), id, strings.Join(ids, "', '"), d.live())
}

// selectClaims returns what queues.scan reads. A missing row could make a second
// holder, and the LIMIT overrides any that the session has, such as MySQL's
// sql_select_limit.
func (d Dialect) selectClaims(where string) string {
	return "SELECT name, id, token, mode, slots, released, owner, since, expires, " + d.Now + " FROM baton_claims WHERE " + where +
		" LIMIT 9223372036854775807"
}

func (d Dialect) ofNames(calls []call) string {
	names := make(map[string]bool, len(calls))
	for _, c := range calls {
		names[c.Name] = true
	}
	return d.in("name", slices.Collect(maps.Keys(names)))
}

func (d Dialect) in(column string, values []string) string {
	literals := make([]string, len(values))
	for i, value := range values {
		literals[i] = d.bytes(value)
	}
	return column + " IN (" + strings.Join(literals, ", ") + ")"
}

func (d Dialect) bytes(s string) string {
	return d.BytesOpen + hex.EncodeToString([]byte(s)) + d.BytesClose
}

// A row lives through the whole of its last millisecond, so that the clock's
// rounding never shortens a lease.
func (d Dialect) live() string   { return "expires >= " + d.Now }
func (d Dialect) lapsed() string { return "expires < " + d.Now }

func (d Dialect) after(span time.Duration) string {
	return fmt.Sprintf("%s + %d", d.Now, span.Milliseconds()+min(1, int64(span%time.Millisecond)))
}
