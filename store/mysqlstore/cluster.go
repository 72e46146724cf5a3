package mysqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

// checkCluster finds out whether other servers take writes for the same tables.
func (d *database) checkCluster(ctx context.Context) error {
	state := map[string]string{}
	if err := sqlstore.Query(ctx, d.db, `SHOW GLOBAL VARIABLES WHERE Variable_name = 'wsrep_on' AND Value = 'ON'
		OR Variable_name = 'group_replication_single_primary_mode' AND Value = 'OFF'`, values(state)); err != nil {
		return err
	}
	if state["group_replication_single_primary_mode"] != "" {
		return fmt.Errorf("%w: with group_replication_single_primary_mode = OFF, each member can grant the same lock; "+
			"switch the group to a single primary", driver.ErrRefused)
	}
	if state["wsrep_on"] != "" {
		d.galera.Store(true)
		// When Galera rolls a transaction back between two statements of one message,
		// the server goes on with the rest, commits each alone, and reports no error.
		d.stepwise.Store(true)
	}
	return nil
}

// certify returns what makes a bucket exclude the clients of other Galera nodes.
// They do not see row locks, but of two transactions that change one row without
// having seen each other, Galera rolls one back.
func (d *database) certify(buckets string) []string {
	if !d.galera.Load() {
		return nil
	}
	return []string{"DELETE baton_buckets FROM baton_buckets FORCE INDEX (PRIMARY) WHERE id IN (" + strings.ReplaceAll(buckets, " ", ", ") + ")"}
}

// caughtUp keeps a Galera node that lags from answering with old rows, such as
// that a response is missing.
func (d *database) caughtUp(ctx context.Context, conn *sql.Conn, read func() error) error {
	if !d.galera.Load() {
		return read()
	}
	if _, err := conn.ExecContext(ctx, "SET @baton_sync_wait = @@wsrep_sync_wait, SESSION wsrep_sync_wait = 7"); err != nil {
		return err
	}
	if err := read(); err != nil {
		return err
	}
	_, err := conn.ExecContext(ctx, "SET SESSION wsrep_sync_wait = @baton_sync_wait")
	return err
}
