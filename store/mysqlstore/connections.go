package mysqlstore

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

// Limits needs no right: any user sees the number of sessions, and its own among them.
func (d *database) Limits(ctx context.Context) ([]sqlstore.Limit, error) {
	var server, user sqlstore.Limit
	err := d.session(ctx, func(conn *sql.Conn) error {
		if err := conn.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Threads_connected'").Scan(new(string), &server.Used); err != nil {
			return err
		}
		err := conn.QueryRowContext(ctx, "SELECT @@max_connections, @@max_user_connections").Scan(&server.Most, &user.Most)
		if err != nil || user.Most <= 0 {
			return err
		}
		return conn.QueryRowContext(ctx, "SELECT count(*) FROM information_schema.processlist WHERE user = SUBSTRING_INDEX(USER(), '@', 1)").Scan(&user.Used)
	})
	return []sqlstore.Limit{server, user}, err
}

func (d *database) CloseIdle(_ context.Context, keep int) {
	d.db.SetMaxIdleConns(keep)
	d.db.SetMaxIdleConns(connections)
}

// Errors that keep a client from connecting.
const (
	tooManyConnections = 1040
	accessDenied       = 1045
	clusterNotReady    = 1047
	tooManyForUser     = 1203
	userLimitReached   = 1226
	noPasswordDenied   = 1698
	offlineMode        = 3032
)

// turnedAway classifies such an error, and is nil for others.
func (d *database) turnedAway(e *mysql.MySQLError) error {
	switch e.Number {
	case tooManyConnections, tooManyForUser, userLimitReached:
		return fmt.Errorf("%w: %w", sqlstore.ErrFull, e)
	case clusterNotReady, offlineMode:
		return &driver.NotNow{Err: e}
	case accessDenied, noPasswordDenied:
		d.password.Rejected()
		return fmt.Errorf("%w: %w", sqlstore.ErrLogin, e)
	}
	return nil
}
