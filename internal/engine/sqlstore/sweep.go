package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// sweepEvery is how often a client looks for what nobody will come back to.
const sweepEvery = 10 * time.Second

func (s *Store) keepSweeping(ctx context.Context) {
	for storekit.Pause(ctx, sweepEvery) {
		s.forgetCrowds()
		s.recheckMark(ctx)
		for more := true; more; {
			more, _ = s.sweep(ctx) // the next round tries again
		}
	}
}

// recheckMark finds the tables that were restored on a running MySQL server, which
// costs too much to look for in each transaction.
func (s *Store) recheckMark(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	if s.mark.Load() != nil {
		_ = s.checkMark(ctx) // the next round tries again
	}
}

// forgetCrowds keeps only the names that are polled. To find such a queue long
// again, PostgreSQL may read all its index entries.
func (s *Store) forgetCrowds() {
	for key := range s.crowds.Range {
		if name, _ := key.(string); !s.waiters.Waits(name) {
			s.crowds.Delete(name)
		}
	}
}

// sweep removes one batch of lapsed claims and one of expired responses, and
// reports whether there may be more. It writes only if it finds some.
func (s *Store) sweep(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	find := func(column, table string) (found []string, err error) {
		statement := fmt.Sprintf("SELECT %s FROM %s WHERE %s LIMIT %d", column, s.dialect.Schema+table, s.dialect.lapsed(), batchSize)
		err = s.query(ctx, statement, collect(&found))
		return found, err
	}

	names, err := find("name", "baton_claims")
	if err == nil && len(names) > 0 {
		chores := map[string]chore{}
		for _, name := range names {
			chores[name] = chore{tidy: true}
		}
		err = s.settle(ctx, nil, chores)
	}
	if err != nil {
		return false, err
	}
	keys, err := find("id", "baton_responses")
	if err == nil && len(keys) > 0 {
		err = s.removeExpired(ctx, keys)
	}
	return err == nil && max(len(names), len(keys)) >= batchSize, err
}
