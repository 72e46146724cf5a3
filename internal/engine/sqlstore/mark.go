package sqlstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// The mark is a row of baton_claims that says which server last granted. No lock
// can have its name, which is not UTF-8, so no client lists it. It never lapses.
const (
	markName    = "\xffserver"
	markVersion = "1"             // in the column id
	never       = 253402300799000 // the end of the year 9999
)

// An Identity has the SQL expressions that tell one server from another.
type Identity struct {
	// Run is a number that differs between servers, and after each start of one.
	// Every transaction reads it, so it must be cheap.
	Run string
	// Row is a number that differs between marks, from the columns of one.
	Row string
	// Tables is a number that changes when baton_claims is made again.
	Tables string

	// Place is a text that a restart keeps, and a promotion or a move does not.
	// Its value is empty if that is not known.
	Place string
	// Started is when this run began, in the unit of [Dialect.Now].
	Started string
	// Promoted is 1 if the server may once have been a replica, and otherwise 0.
	Promoted string
	// Withheld, if set, recognises the error of a server that refuses those three.
	Withheld func(error) bool
}

type mark struct {
	token    int64 // greater than that of every earlier mark
	waitFrom int64 // when the last wait began on the server's clock, or zero

	run, tables, place string // the column owner
}

// A serverState is one reading of the stored mark and of the server's [Identity].
type serverState struct {
	stored             mark // zero if there is none
	run, tables, place string
	started, now       int64
	promoted           bool
	stamp              int64
}

// next returns the mark to store, unless the stored one is right. seen is the
// token of the latest mark that this client has read on any server.
func (st serverState) next(seen int64) (m mark, needed bool) {
	was := st.stored
	m = mark{token: max(st.now*1000, was.token+1, seen+1), waitFrom: st.now, run: st.run, tables: st.tables, place: st.place}
	switch {
	case was.token < seen: // the data has gone back, or another server has granted since
	case was.token == 0 && st.promoted: // the mark may not have been replicated
	case was.token == 0:
		m.waitFrom = 0
	case was.tables != st.tables: // restored from a dump
	case was.run == st.run:
		return was, false
	case was.place == st.place && st.place != "":
		// A restart looks the same as a snapshot that was put back. In both cases
		// the run that last granted had ended when this one began.
		m.waitFrom = max(was.waitFrom, min(st.started, st.now))
	}
	return m, true
}

// A checkedMark is a mark that was found right. It stands while the stamp is the same.
type checkedMark struct {
	token    int64
	stands   string // the condition for that
	waitEnds time.Time
}

// grace returns what is left of the wait, if anything.
func (c *checkedMark) grace() *driver.Grace {
	if c == nil {
		return nil
	}
	return storekit.GraceUntil(c.waitEnds, "the database server may have forgotten locks in a failover, restart or restore (see failover_grace)")
}

func (d *Dialect) markKey() string {
	return "name = " + d.bytes(markName) + " AND id = " + d.id(markVersion)
}

// stamp is a number that changes with the mark and with the server's run.
func (d *Dialect) stamp() string {
	return "coalesce((SELECT " + d.Identity.Row + " FROM " + d.claims() + " WHERE " + d.markKey() + "), 0) + " + d.Identity.Run
}

func (d *Dialect) hasStamp(stamp int64) string { return d.stamp() + " = " + d.number(stamp) }

// replaceMark yields to another client that has replaced the old mark first.
func (d *Dialect) replaceMark(old, m mark) []string {
	values := []string{
		d.bytes(markName), d.id(markVersion), d.number(m.token), "0, 0, 1",
		d.bytes(m.run + " " + m.tables + " " + m.place), d.number(m.waitFrom), d.number(never),
	}
	statements := []string{
		d.Delete + " WHERE " + d.markKey() + " AND token = " + d.number(old.token),
		"INSERT INTO " + d.claims() + " (" + stored + ") " + d.OwnToken + "VALUES (" + strings.Join(values, ", ") + ") " + d.KeepExisting,
	}
	if d.Raise != nil {
		statements = append(statements, d.Raise(d.number(m.token)))
	}
	return statements
}

// transact runs a transaction, but only on a server whose mark this client has
// checked. So no claim gets a token before the counter has been raised.
func (s *Store) transact(ctx context.Context, r *result, buckets []int, statements []string) (resent bool, err error) {
	if s.dialect.Identity == nil {
		return s.read(ctx, r, func(ctx context.Context, db Database) error { return db.Transact(ctx, buckets, statements, r.scan) })
	}
	for stale := (*checkedMark)(nil); ; {
		checked := s.mark.Load()
		if checked == stale {
			if err := s.checkMark(ctx); err != nil {
				return resent, err
			}
			continue
		}
		again, err := s.read(ctx, r, func(ctx context.Context, db Database) error {
			return db.(Server).TransactIf(ctx, checked.stands, buckets, statements, r.scan)
		})
		if resent, stale = resent || again, checked; !errors.Is(err, ErrOtherServer) {
			r.grace = checked.grace()
			return resent, err
		}
	}
}

// checkMark makes the mark name this server, and learns when the wait ends.
func (s *Store) checkMark(ctx context.Context) error {
	var last checkedMark
	before := s.mark.Load()
	if before != nil {
		last = *before
	}
	for {
		st, err := s.readServer(ctx)
		if err != nil {
			return err
		}
		m, needed := st.next(last.token)
		if !needed {
			waited := time.Duration(max(0, st.now-m.waitFrom-1)) * time.Millisecond
			checked := &checkedMark{token: m.token, stands: s.dialect.hasStamp(st.stamp)}
			if m.waitFrom != 0 {
				checked.waitEnds = time.Now().Add(s.config.Grace - waited)
			}
			if s.mark.CompareAndSwap(before, checked) && checked.token != last.token {
				s.waiters.announce(checked.grace())
			}
			return nil
		}
		if _, err := s.attempt(ctx, func(ctx context.Context, db Database) error {
			return db.(Server).TransactIf(ctx, s.dialect.hasStamp(st.stamp), []int{bucket(markName)}, s.dialect.replaceMark(st.stored, m), nil)
		}); err != nil && !errors.Is(err, ErrOtherServer) {
			return err
		}
	}
}

// readServer does without the place and the history of a server that will not tell them.
func (s *Store) readServer(ctx context.Context) (serverState, error) {
	id := *s.dialect.Identity
	st, err := s.readIdentity(ctx, id)
	if id.Withheld != nil && id.Withheld(err) {
		id.Place, id.Started, id.Promoted = "''", "0", "0"
		return s.readIdentity(ctx, id)
	}
	return st, err
}

// readIdentity takes a bucket, so that a proxy does not send it to a replica.
func (s *Store) readIdentity(ctx context.Context, id Identity) (st serverState, err error) {
	d := s.dialect
	statement := "SELECT " + strings.Join([]string{
		"coalesce(token, 0), coalesce(since, 0), owner", id.Run, id.Tables, id.Place, id.Started, id.Promoted, d.Now, d.stamp(),
	}, ", ") + " FROM (SELECT 1 AS one) AS one LEFT JOIN " + d.claims() + " ON " + d.markKey()
	var owner []byte
	var promoted int64
	_, err = s.attempt(ctx, func(ctx context.Context, db Database) error {
		return db.Transact(ctx, []int{bucket(markName)}, []string{statement},
			Into(&st.stored.token, &st.stored.waitFrom, &owner, &st.run, &st.tables, &st.place, &st.started, &promoted, &st.now, &st.stamp))
	})
	if fields := strings.Split(string(owner), " "); len(fields) >= 3 {
		st.stored.run, st.stored.tables, st.stored.place = fields[0], fields[1], fields[2]
	}
	if st.promoted = promoted != 0; st.place != "" {
		st.place = fmt.Sprintf("%.8x", sha256.Sum256([]byte(st.place)))
	}
	return st, err
}

// announce tells the waiters of a wait, so that none is handed a lock meanwhile.
func (w *waiters) announce(grace *driver.Grace) {
	if grace == nil {
		return
	}
	var ids []string
	for _, l := range w.All {
		for _, c := range l.Waiters {
			ids = append(ids, c.ID)
		}
	}
	for _, id := range ids {
		w.Notify(id, driver.Notice{Grace: grace})
	}
	w.HintAll() // a notice takes a claim out of its line, until it has asked again
}
