package redlock

import (
	"context"
	"slices"

	"github.com/baton/baton/driver"
)

// List implements [driver.Driver]. It shows each claim that a majority of the
// servers has, or may have if those that did not answer are counted in.
func (s *Store) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	limit := limitOf(ctx)
	v := s.ask(func(srv *server) ballot {
		return srv.try(limit, func(ctx context.Context) ballot {
			entries, err := srv.locks.List(ctx, q)
			return ballot{yes: true, entries: entries, err: err}
		})
	})
	if err := v.settle(ctx, never); err != nil {
		return nil, err
	}
	type key struct{ name, id string }
	copies := map[key][]driver.Entry{}
	for _, b := range v.yes {
		for _, e := range b.entries {
			copies[key{e.Name, e.ID}] = append(copies[key{e.Name, e.ID}], e)
		}
	}
	needed := max(1, s.majority()-(len(s.servers)-len(v.yes)))
	var entries []driver.Entry
	for _, found := range copies {
		if len(found) >= needed {
			entries = append(entries, s.merge(found))
		}
	}
	return entries, nil
}

// merge makes one entry of a claim's copies. The claim ends when its majority does.
func (s *Store) merge(copies []driver.Entry) driver.Entry {
	slices.SortFunc(copies, latestFirst)
	e := copies[min(s.majority(), len(copies))-1]
	for _, other := range copies {
		e.Token = max(e.Token, other.Token) // zero where it is not stored yet
	}
	return e
}

func latestFirst(a, b driver.Entry) int {
	order := b.Expires.Compare(a.Expires)
	if a.Expires.IsZero() || b.Expires.IsZero() { // which stands for never
		return -order
	}
	return order
}
