package sqlstore

import (
	"context"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
)

// List implements [driver.Driver].
func (s *Store) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	if err := Prepare(ctx, s); err != nil {
		return nil, err
	}
	r, d := newResult(), s.dialect
	where := "name = " + d.bytes(q.Prefix)
	if !q.Exact { // no UTF-8 text has the byte 0xff
		where = "name >= " + d.bytes(q.Prefix) + " AND name < " + d.bytes(q.Prefix+"\xff")
	}
	if _, err := s.read(ctx, r, func(ctx context.Context, db Database) error {
		if q.Exact && q.Holders {
			return db.Transact(ctx, nil, []string{d.selectHolders(q.Prefix)}, r.scan)
		}
		return db.Query(ctx, d.selectClaims(wholePart, where)+unlimited, r.scan)
	}); err != nil {
		return nil, err
	}
	var entries []driver.Entry
	for name, v := range r.views {
		var walk queue.Walk
		for _, c := range v.rows {
			if c.live() {
				entries = append(entries, driver.Entry{
					Name: name, ID: c.id, State: walk.Next(c.mode, c.limit), Mode: c.mode, Limit: c.limit, Token: c.token,
					Owner: c.owner, Since: time.UnixMilli(c.since), Expires: time.UnixMilli(c.expires), Released: c.released,
				})
			}
		}
	}
	return entries, nil
}
