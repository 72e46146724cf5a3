package pgstore

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/sqlstore"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	const forgets = "a crash can undo a grant, which allows a second holder and a repeated token"
	notOff := func(setting string) bool { return setting != "off" }
	findings := sqlstore.Examine(ctx, s.shared, []sqlstore.Check{{
		Name: "fsync", Query: "SHOW fsync", Shows: "fsync", Safe: notOff,
		Risk: forgets, Fix: "set fsync = on",
	}, {
		Name: "durability", Query: "SHOW synchronous_commit", Shows: "synchronous_commit", Safe: notOff,
		Risk: forgets, Fix: "set synchronous_commit = on for baton's role",
	}, {
		Name: "replication", Shows: "replication",
		Query: `SELECT CASE
			WHEN NOT EXISTS (SELECT FROM pg_stat_replication) THEN 'not in use'
			WHEN current_setting('synchronous_standby_names') <> ''
				AND current_setting('synchronous_commit') NOT IN ('off', 'local') THEN 'synchronous'
			ELSE 'asynchronous' END`,
		Safe: func(kind string) bool { return kind != "asynchronous" },
		Risk: "a failover can undo a grant, which allows a second holder and a repeated token",
		Fix:  "set synchronous_standby_names, and promote only a standby named there",
	}, {
		Name: "vacuum", Query: "SHOW autovacuum", Shows: "autovacuum", Safe: notOff,
		Risk: "the tables grow with every lock", Fix: "set autovacuum = on",
	}, {
		Name: "old transactions", Shows: "the age in seconds of the oldest visible transaction",
		Query: `SELECT coalesce(max(date_part('epoch', now() - xact_start)), 0)::bigint::text
			FROM pg_stat_activity WHERE datname = current_database()`,
		Safe: func(age string) bool { n, _ := strconv.Atoi(age); return n < 600 },
		Risk: "dead rows cannot be removed until it ends, so locking slows down",
		Fix:  "end it, and set idle_in_transaction_session_timeout",
	}})
	return append(findings, s.examineWaking(ctx))
}

func (s *Store) examineWaking(ctx context.Context) driver.Finding {
	f := driver.Finding{Check: "wake-ups", Verdict: driver.OK, Detail: "waiters are woken by NOTIFY"}
	err := s.pool.AcquireFunc(ctx, func(c *pgxpool.Conn) error {
		direct, err := isDirect(ctx, c.Conn())
		if !direct {
			f.Detail = "a pooler is in between, so waiters are woken by polling"
		}
		return err
	})
	if err != nil {
		f.Verdict, f.Detail = driver.Unknown, err.Error()
	}
	return f
}
