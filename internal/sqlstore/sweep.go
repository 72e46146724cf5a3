package sqlstore

import (
	"context"
	"fmt"
	"time"
)

// sweepEvery is how often a client looks for what nobody will come back to.
const sweepEvery = 10 * time.Second

func (s *Store) keepSweeping(ctx context.Context) {
	for sleep(ctx, sweepEvery) {
		for more := true; more; {
			more, _ = s.sweep(ctx) // the next round tries again
		}
	}
}

// sweep removes one batch of lapsed claims and one of expired responses, and
// reports whether there may be more. It writes only if it finds some.
func (s *Store) sweep(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	find := func(column, table string) (found []string, err error) {
		statement := fmt.Sprintf("SELECT %s FROM %s WHERE %s LIMIT %d", column, table, s.config.Dialect.lapsed(), batchSize)
		err = s.query(ctx, statement, collect(&found))
		return found, err
	}

	names, err := find("name", "baton_claims")
	if err == nil && len(names) > 0 {
		calls := make([]call, len(names))
		for i, name := range names {
			calls[i].verb, calls[i].Name = tidy, name
		}
		_, err = s.apply(ctx, calls)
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
