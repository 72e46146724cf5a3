package mysqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

const (
	addIndex   = "CREATE INDEX baton_claims_modes ON baton_claims (mode, name, token)"
	lacksIndex = `(SELECT count(*) > 0 AND sum(index_name = 'baton_claims_modes') = 0 FROM information_schema.statistics
		WHERE table_schema = DATABASE() AND table_name = 'baton_claims')`
)

func identity(version string, galera bool) *sqlstore.Identity {
	// In a cluster whose nodes agree on each commit, one node is as good as another.
	cluster := &sqlstore.Identity{Run: "0", Row: "token", Tables: "0", Place: "''", Started: "0", Promoted: "0"}
	if strings.Contains(version, "TiDB") {
		return cluster
	} else if galera {
		cluster.Run = "CRC32(@@wsrep_cluster_name)"
		return cluster
	}
	// No variable has the time of the start, but UUID_SHORT has, in seconds. It gains one in 16 million calls.
	id := &sqlstore.Identity{
		Row: "token", Started: "((UUID_SHORT() >> 24 & 0xffffffff) + 1) * 1000",
		// What no time zone changes of the time.
		Tables: `coalesce((SELECT TIME_TO_SEC(create_time) MOD 900 FROM information_schema.tables
			WHERE table_schema = DATABASE() AND table_name = 'baton_claims'), 0)`,
		Place: "CONCAT_WS(' ', @@server_id, @@hostname, @@port)", Promoted: "@@gtid_slave_pos <> ''",
	}
	if !strings.Contains(version, "MariaDB") {
		id.Place = "CONCAT_WS(' ', @@server_uuid, @@hostname, @@port)"
		// Without GTIDs, the only trace of replication is that the servers had to be given different IDs.
		id.Promoted = "IF(@@gtid_mode = 'ON', GTID_SUBTRACT(@@global.gtid_executed, CONCAT(@@server_uuid, ':1-9223372036854775806')) <> '', @@server_id <> 1)"
	}
	id.Run = "(UUID_SHORT() >> 24) + CRC32(" + id.Place + ")"
	return id
}

func (d *database) Inspect(ctx context.Context) (sqlstore.Dialect, error) {
	found := dialect
	var version string
	var unindexed bool
	if err := d.Query(ctx, "SELECT version(), "+lacksIndex, sqlstore.Into(&version, &unindexed)); err != nil {
		return found, err
	}
	if unindexed && d.addIndex(ctx) != nil { // locks work without it
		found.ByMode = found.ByKey
	}
	if found.Identity = identity(version, d.galera.Load()); d.galera.Load() {
		found.Replicated = "1"
	}
	if !strings.Contains(version, "TiDB") {
		return found, nil
	}
	var table, definition string
	err := d.Query(ctx, "SHOW CREATE TABLE baton_claims", sqlstore.Into(&table, &definition))
	if err == nil && !strings.Contains(definition, "AUTO_ID_CACHE=1 ") {
		err = fmt.Errorf("%w: without AUTO_ID_CACHE=1, TiDB can give a newcomer a lower token than the holder's; "+
			"drop baton's tables while no lock is held, and they are made again", driver.ErrRefused)
	}
	return found, err
}

// addIndex gives up soon, since other clients queue behind it for the table.
func (d *database) addIndex(ctx context.Context) error {
	return d.session(ctx, func(conn *sql.Conn) error {
		defer discard(conn)
		return d.send(ctx, conn, []string{"SELECT " + zeroIfWritable, "SET SESSION lock_wait_timeout = 1", addIndex}, nil)
	})
}

func (d *database) Create(ctx context.Context) error {
	statements := strings.Split(strings.TrimSuffix(strings.TrimSpace(schema), ";"), ";")
	return d.Transact(ctx, nil, append([]string{"SELECT " + zeroIfWritable}, statements...), nil)
}
