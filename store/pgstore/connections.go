package pgstore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

// limits has a row for the server, the role and the database. Any role may count
// the sessions. The function costs a new session less than the view pg_stat_activity.
const limits = `WITH sessions AS (SELECT datid, usesysid FROM pg_stat_get_activity(NULL) WHERE datid IS NOT NULL AND usesysid IS NOT NULL)
	SELECT current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
		- coalesce(current_setting('reserved_connections', true)::int, 0), count(*) FROM sessions
	UNION ALL SELECT rolconnlimit, (SELECT count(*) FROM sessions WHERE usesysid = r.oid) FROM pg_roles r WHERE rolname = session_user
	UNION ALL SELECT datconnlimit, (SELECT count(*) FROM sessions WHERE datid = d.oid) FROM pg_database d WHERE datname = current_database()`

// poolerClients is PgBouncer's default for max_client_conn, which a client cannot read.
const poolerClients = 100

func (d *database) Limits(ctx context.Context) (found []sqlstore.Limit, err error) {
	err = d.session(ctx, func(conn *pgx.Conn) error {
		if s, err := sessionOf(ctx, conn); err != nil {
			return err
		} else if !s.direct {
			found = []sqlstore.Limit{{Most: poolerClients, Used: sqlstore.Hidden}}
			return nil
		}
		return exchange(ctx, conn.PgConn(), limits, func(scan func(...any) error) error {
			var l sqlstore.Limit
			err := scan(&l.Most, &l.Used)
			found = append(found, l)
			return err
		})
	})
	return found, err
}

func (d *database) CloseIdle(ctx context.Context, keep int) {
	for i, conn := range d.pool.AcquireAllIdle(ctx) {
		if i < keep {
			conn.Release()
		} else {
			_ = conn.Hijack().Close(ctx) // it is closed even if the server does not hear of it
		}
	}
}

// connect opens a connection as the pool would, but outside it.
func (d *database) connect(ctx context.Context) (*pgx.Conn, error) {
	config := d.pool.Config()
	if config.BeforeConnect != nil {
		if err := config.BeforeConnect(ctx, config.ConnConfig); err != nil {
			return nil, err
		}
	}
	return pgx.ConnectConfig(ctx, config.ConnConfig)
}

// turnedAway classifies an error that keeps a client from connecting, and is nil for others.
func (d *database) turnedAway(e *pgconn.PgError) error {
	pooler := func(texts ...string) bool {
		return e.Code == protocol && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(e.Message, text) })
	}
	switch {
	case e.Code == tooManyClients, pooler("no more connections allowed", "connections exceeded", "too many"):
		return fmt.Errorf("%w: %w", sqlstore.ErrFull, e)
	case e.Code == cannotConnectNow, pooler("query_wait_timeout", "client_login_timeout", "server login has been failing", "cannot connect to server"):
		return &driver.NotNow{Err: e}
	case strings.HasPrefix(e.Code, "28"), pooler("authentication failed", "no such user"):
		d.password.Rejected()
		return fmt.Errorf("%w: %w", sqlstore.ErrLogin, e)
	}
	return nil
}
