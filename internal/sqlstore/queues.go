package sqlstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/batch"
	"github.com/baton/baton/internal/queue"
)

// A row is a claim in the table. Times are in milliseconds.
type row struct {
	id, owner      string
	token          int64
	mode           driver.Mode
	limit          int
	released       bool
	since, expires int64
	now            int64 // the database's clock when the row was read
}

func (r row) live() bool { return r.expires >= r.now }

// queues holds rows by name, lapsed ones included.
type queues map[string][]row

func (q queues) scan(scan func(...any) error) error {
	var r row
	var name, owner []byte
	var mode, limit, released int64
	if err := scan(&name, &r.id, &r.token, &mode, &limit, &released, &owner, &r.since, &r.expires, &r.now); err != nil {
		return err
	}
	r.mode, r.limit, r.released, r.owner = driver.Mode(mode), int(limit), released != 0, string(owner)
	q[string(name)] = append(q[string(name)], r)
	return nil
}

// fetch makes a request that returns claims, and puts them in queue order.
func (s *Store) fetch(ctx context.Context, request func(Each) error) (queues, error) {
	q := queues{}
	err := s.attempt(ctx, func() error {
		clear(q)
		return request(q.scan)
	})
	for _, rows := range q {
		slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.token, b.token) })
	}
	return q, err
}

func (s *Store) read(ctx context.Context, where string) (queues, error) {
	statement := s.config.Dialect.selectClaims(where)
	return s.fetch(ctx, func(each Each) error { return s.config.Database.Query(ctx, statement, each) })
}

// send is the batcher's request.
func (s *Store) send(ctx context.Context, pending []*batch.Call[call, driver.Status]) error {
	calls := make([]call, len(pending))
	for i, p := range pending {
		calls[i] = p.In
	}
	q, err := s.apply(ctx, calls)
	if err != nil {
		return err
	}
	for _, p := range pending {
		if p.In.verb == release {
			continue
		}
		var ahead int
		if p.Out, ahead = answer(p.In, q[p.In.Name]); p.Out.State == driver.Waiting {
			s.await(p.In.Claim, ahead)
		}
	}
	return nil
}

// apply commits the calls and then wakes the claims that they concern.
func (s *Store) apply(ctx context.Context, calls []call) (queues, error) {
	locks, statements := buckets(calls), s.config.Dialect.transaction(calls)
	q, err := s.fetch(ctx, func(each Each) error { return s.config.Database.Transact(ctx, locks, statements, each) })
	if err != nil {
		return nil, err
	}
	var wakes []Wake
	for _, rows := range q {
		wakes = appendGrants(wakes, rows)
	}
	for _, c := range calls {
		if c.verb == release && c.TTL > 0 {
			wakes = appendFirstWaiter(wakes, q[c.Name])
		}
	}
	s.wake(ctx, wakes)
	return q, nil
}

// answer also returns how many claims are ahead of a waiting one.
func answer(c call, rows []row) (_ driver.Status, ahead int) {
	var walk queue.Walk
	var holder string
	soonest := int64(math.MaxInt64)
	for _, r := range rows {
		if r.id == c.ID && (r.released || !r.live()) {
			return driver.Status{State: driver.Gone}, 0
		}
		if !r.live() {
			continue
		}
		state := walk.Next(r.mode, r.limit)
		if r.id == c.ID {
			st := driver.Status{State: state, Token: r.token, Lease: c.TTL}
			if state == driver.Waiting {
				st.Holder, st.Recheck = holder, time.Duration(min(soonest, c.TTL.Milliseconds())+1)*time.Millisecond
			}
			return st, ahead
		}
		if ahead == 0 {
			holder = r.owner
		}
		soonest = min(soonest, r.expires-r.now)
		ahead++
	}
	if c.verb == enqueue && c.Try {
		return driver.Status{State: driver.Busy, Holder: holder}, 0
	}
	return driver.Status{State: driver.Gone}, 0
}

// appendGrants adds the claims that hold because the lapsed ones were removed.
func appendGrants(wakes []Wake, rows []row) []Wake {
	var before, after queue.Walk
	for _, r := range rows {
		waited := before.Next(r.mode, r.limit) == driver.Waiting
		if r.live() && after.Next(r.mode, r.limit) == driver.Holding && waited {
			wakes = append(wakes, Wake{ID: r.id, Token: r.token})
		}
	}
	return wakes
}

func appendFirstWaiter(wakes []Wake, rows []row) []Wake {
	var walk queue.Walk
	for _, r := range rows {
		if r.live() && walk.Next(r.mode, r.limit) == driver.Waiting {
			return append(wakes, Wake{ID: r.id})
		}
	}
	return wakes
}
