package sqlstore

import (
	"context"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/batch"
	"github.com/baton/baton/internal/storekit/queue"
)

// looksPerRequest is few, since a renewal may have to wait for the connection.
const looksPerRequest = 16

// List implements [driver.Driver].
func (s *Store) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	if err := Prepare(ctx, s); err != nil {
		return nil, err
	}
	if q.Exact && q.Holders {
		return s.looks.Do(ctx, q.Prefix)
	}
	r, d := newResult(), s.dialect
	where := "name = " + d.bytes(q.Prefix)
	if !q.Exact { // no UTF-8 text has the byte 0xff
		where = "name >= " + d.bytes(q.Prefix) + " AND name < " + d.bytes(q.Prefix+"\xff")
	}
	if _, err := s.read(ctx, r, func(ctx context.Context, db Database) error {
		return db.Query(ctx, d.selectClaims(wholePart, where)+unlimited, r.scan)
	}); err != nil {
		return nil, err
	}
	var entries []driver.Entry
	for name, v := range r.views {
		entries = v.appendEntries(entries, name)
	}
	return entries, nil
}

// sendLooks reads the holders of several names in one request, for a client that watches thousands.
func (s *Store) sendLooks(ctx context.Context, looks []*batch.Call[string, []driver.Entry]) error {
	r := newResult()
	var statements []string
	for _, look := range looks {
		if r.views[look.In] == nil {
			r.views[look.In], statements = &view{}, append(statements, s.dialect.selectHolders(look.In))
		}
	}
	if _, err := s.read(ctx, r, func(ctx context.Context, db Database) error { return db.Transact(ctx, nil, statements, r.scan) }); err != nil {
		return err
	}
	for _, look := range looks {
		look.Out = r.views[look.In].appendEntries(nil, look.In)
	}
	return nil
}

func (v *view) appendEntries(entries []driver.Entry, name string) []driver.Entry {
	var walk queue.Walk
	for _, c := range v.rows {
		if c.live() {
			entries = append(entries, driver.Entry{
				Name: name, ID: c.id, State: walk.Next(c.mode, c.limit), Mode: c.mode, Limit: c.limit, Token: c.token,
				Owner: c.owner, Since: time.UnixMilli(c.since), Expires: time.UnixMilli(c.expires), Released: c.released,
			})
		}
	}
	return entries
}
