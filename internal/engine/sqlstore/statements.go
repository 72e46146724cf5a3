package sqlstore

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/driver"
)

// bucketCount bounds the locks that a database has to keep. Clients exclude
// each other only if they agree on a name's bucket, so it is part of the format.
const bucketCount = 1024

func bucket(name string) int { return int(crc32.ChecksumIEEE([]byte(name)) % bucketCount) }

var modes = [...]driver.Mode{driver.Exclusive, driver.Shared, driver.Counted}

// A part says which read returned a row.
type part int64

const (
	wholePart   part = iota // whole queues
	frontPart               // the first claims of one mode
	otherPart               // a claim asked for by its key, or the end of a queue
	removedPart             // a claim that the transaction removes
	valuePart               // a row of baton_responses: its key as the name, its size as the token and its value as the owner
)

const (
	stored = "name, id, token, mode, slots, released, owner, since, expires"

	// unlimited overrides any limit that the session has, such as MySQL's
	// sql_select_limit. A missing row could make a second holder.
	unlimited = " LIMIT 9223372036854775807"
)

// columns is what result.scan reads, but for the part.
func (d *Dialect) columns() string { return stored + ", " + d.Now + ", " + d.Replicated + ", " }

func (d *Dialect) selectClaims(p part, where string) string {
	return "SELECT " + d.columns() + strconv.Itoa(int(p)) + " FROM " + d.claims() + d.ByKey + " WHERE " + where
}

// ofMode follows FROM, for the claims of one name in one mode.
func (d *Dialect) ofMode(name string, mode driver.Mode) string {
	return d.claims() + d.ByMode + " WHERE mode = " + strconv.Itoa(int(mode)) + " AND name = " + d.bytes(name)
}

// union is one statement, so that its branches see the same moment. Each branch
// is what follows FROM.
func (d *Dialect) union(front, other []string) string {
	var branches []string
	for p, group := range [...][]string{frontPart: front, otherPart: other} {
		for _, branch := range group {
			branches = append(branches, "SELECT * FROM (SELECT "+stored+", "+strconv.Itoa(p)+" AS part FROM "+branch+") AS branch")
		}
	}
	return "SELECT " + d.columns() + "part FROM (" + strings.Join(branches, " UNION ALL ") + ") AS claims" + unlimited
}

// selectFront reads the first claims of each mode, and the last ones if v wants them.
func (d *Dialect) selectFront(name string, v *view) string {
	var front, tail []string
	for _, mode := range modes {
		from := d.ofMode(name, mode)
		front = append(front, from+" ORDER BY token LIMIT "+strconv.Itoa(v.depth(mode)))
		if v.tail > 0 {
			tail = append(tail, from+" ORDER BY token DESC LIMIT "+strconv.Itoa(v.tail))
		}
	}
	return d.union(front, tail)
}

// selectHolders reads the first live exclusive claim, and the claims before it.
func (d *Dialect) selectHolders(name string) string {
	writer := d.ofMode(name, driver.Exclusive) + " AND " + d.live() + " ORDER BY token LIMIT 1"
	before := " AND token < coalesce((SELECT token FROM " + writer + "), 9223372036854775807) ORDER BY token" + unlimited
	return d.union([]string{writer, d.ofMode(name, driver.Shared) + before, d.ofMode(name, driver.Counted) + before}, nil)
}

// countAhead counts the turns of one mode before a token, among the first farthest claims.
// Exclusive claims that joined together pass the lock on inside their process, and so are one turn.
func (d *Dialect) countAhead(name string, mode driver.Mode, token int64) string {
	turn := "token"
	if mode == driver.Exclusive {
		turn = "since"
	}
	return fmt.Sprintf("SELECT count(DISTINCT turn) FROM (SELECT %s AS turn FROM %s AND token < %s ORDER BY token LIMIT %d) AS ahead",
		turn, d.ofMode(name, mode), d.number(token), farthest)
}

// keys is the condition for the calls' own rows, which reads no others.
func (d *Dialect) keys(calls []*call) string {
	if d.Keys != nil && len(calls) > 1 {
		rows := make([][]string, len(calls))
		for i, c := range calls {
			rows[i] = []string{d.bytes(c.Name), d.id(c.ID)}
		}
		return d.Keys(d.table(rows))
	}
	ids := map[string][]string{}
	for _, c := range calls {
		ids[c.Name] = append(ids[c.Name], d.id(c.ID))
	}
	terms := make([]string, 0, len(ids))
	for name, group := range ids {
		terms = append(terms, "name = "+d.bytes(name)+" AND id IN ("+strings.Join(group, ", ")+")")
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// remove deletes rows and returns them.
func (d *Dialect) remove(keys string) []string {
	if d.Returning {
		return []string{d.Delete + " WHERE " + keys + " RETURNING " + d.columns() + strconv.Itoa(int(removedPart))}
	}
	return []string{d.selectClaims(removedPart, keys) + unlimited, d.Delete + " WHERE " + keys}
}

func (d *Dialect) delay(calls []*call, span time.Duration) string {
	return d.Update + " SET released = 1, expires = " + d.after(span) + " WHERE " + d.keys(calls) + " AND " + d.live()
}

// revoke sets released to 2 for the claims that must go at once, and then removes
// those. So the clock is read once for that choice, and the 2 is never committed.
func (d *Dialect) revoke(calls []*call, span time.Duration) []string {
	keys, end := d.keys(calls), d.after(span)
	update := d.Update + " SET expires = CASE WHEN released = 0 AND expires > " + end + " THEN " + end + " ELSE expires END, " +
		"released = CASE WHEN released = 1 AND expires > " + end + " THEN 2 ELSE 1 END WHERE " + keys + " AND " + d.live()
	return append([]string{update}, d.remove(keys+" AND released = 2")...)
}

func (d *Dialect) renew(calls []*call, ttl time.Duration) string {
	end := d.after(ttl)
	if d.Extend != nil {
		end = d.Extend(end)
	}
	return d.Update + " SET expires = " + end + " WHERE " + d.keys(calls) + " AND released = 0 AND " + d.live()
}

func (d *Dialect) insertInto() string {
	return "INSERT INTO " + d.claims() + " (name, id, mode, slots, owner, since, expires) "
}

func (d *Dialect) insert(source string) string {
	statement := d.insertInto() + source
	if d.Guard != nil {
		return d.Guard(statement)
	}
	return statement
}

func (d *Dialect) values(c *call) string {
	return strings.Join([]string{
		d.bytes(c.Name), d.id(c.ID), d.number(int64(c.Mode)), d.number(int64(c.Limit)), d.bytes(c.Owner), d.Now, d.after(c.TTL),
	}, ", ")
}

func (d *Dialect) join(calls []*call) string {
	rows, seen := make([]string, 0, len(calls)), make(map[[2]string]bool, len(calls))
	for _, c := range calls {
		if key := [2]string{c.Name, c.ID}; !seen[key] { // one statement may not change a row twice
			seen[key] = true
			rows = append(rows, "("+d.values(c)+")")
		}
	}
	return d.insert("VALUES " + strings.Join(rows, ", ") + " " + d.RenewExisting)
}

// try adds a claim only if it would hold. It is the queue rule for the end of a
// queue: there is no claim in another mode, and there is room in its own.
func (d *Dialect) try(c *call) string {
	free := []string{"NOT EXISTS (SELECT 1 FROM " + d.claims() + d.ByKey + " WHERE name = " + d.bytes(c.Name) + ")"}
	if c.Mode != driver.Exclusive {
		free = nil
		for _, mode := range modes {
			first := "(SELECT token FROM " + d.ofMode(c.Name, mode) + " ORDER BY token LIMIT 1"
			if mode != c.Mode {
				free = append(free, first+") IS NULL")
			} else if mode == driver.Counted {
				free = append(free, first+" OFFSET "+d.number(int64(c.Limit)-1)+") IS NULL")
			}
		}
	}
	return d.insert("SELECT " + d.values(c) + " FROM (SELECT " + strings.Join(free, " AND ") + " AS free) AS ahead WHERE free " + d.KeepExisting)
}
