package mysqlstore

import (
	"context"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	findings := sqlstore.Examine(ctx, s.shared, now, []sqlstore.Check{{
		Name: "durability", Query: "SELECT @@innodb_flush_log_at_trx_commit", Shows: "innodb_flush_log_at_trx_commit",
		Safe: func(setting string) bool { return setting != "0" && setting != "2" },
		Risk: "a crash" + sqlstore.Undone, Fix: "set innodb_flush_log_at_trx_commit = 1",
	}, {
		Name: "binary log", Shows: "the binary log",
		Query: "SELECT IF(@@log_bin, IF(@@sync_binlog = 1, 'synced', 'not synced'), 'off')",
		Safe:  func(state string) bool { return state != "not synced" },
		Risk:  "a power cut" + sqlstore.Undone, Fix: "set sync_binlog = 1",
	}, {
		Name: "engine", Shows: "the number of baton's tables outside InnoDB",
		Query: `SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND engine <> 'InnoDB'
			AND table_name IN ('baton_claims', 'baton_buckets', 'baton_responses')`,
		Safe: func(count string) bool { return count == "0" },
		Risk: "without transactions, two clients can hold at once", Fix: "run ALTER TABLE with ENGINE = InnoDB on them",
	}, {
		Name: "index", Shows: "the index baton_claims_modes", Query: "SELECT IF(" + lacksIndex + ", 'missing', 'in place')",
		Safe: func(state string) bool { return state != "missing" },
		Risk: "requests slow down as a queue grows", Fix: "run " + addIndex,
	}})
	d := sqlstore.Primary(s.shared).(*database)
	f, err := d.examineReplication(ctx)
	findings = append(findings, sqlstore.Judge("replication", f, err))
	if d.stepwise.Load() && !d.galera.Load() { // on Galera there is no choice
		findings = append(findings, driver.Finding{
			Check: "round trips", Verdict: driver.Risk,
			Detail: "a transaction takes several, and a client paused between them blocks others for three seconds",
			Fix:    "give the store a pool with multiStatements=true",
		})
	}
	return findings
}
