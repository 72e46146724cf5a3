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
