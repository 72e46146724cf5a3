//go:build linux

package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/internal/testing/sqlopen"
)

// connections is what a workload's clients have between them: as many as leave
// room under PostgreSQL's default limit of 100.
const connections = 64

// A dialect is the plain way to lock in one database. Its table is an ordinary
// one, so a commit is as durable as the server makes baton's.
type dialect struct {
	params                 string // added to the URL
	create, insert, remove string // the lease table
	lock, unlock           string // advisory locks

	createOrders, startOrder, finishOrder string
}

var postgres = dialect{
	create: `CREATE TABLE IF NOT EXISTS leases (name text PRIMARY KEY, id text NOT NULL, expires timestamptz NOT NULL)`,
	insert: `INSERT INTO leases VALUES ($1, $2, now() + interval '10 seconds') ON CONFLICT DO NOTHING`,
	remove: `DELETE FROM leases WHERE name = $1 AND id = $2`,
	lock:   `SELECT pg_advisory_lock(hashtextextended($1, 0))`,
	unlock: `SELECT pg_advisory_unlock(hashtextextended($1, 0))`,

	createOrders: `CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, result bytea)`,
	startOrder:   `INSERT INTO orders (id) VALUES ($1) ON CONFLICT DO NOTHING`,
	finishOrder:  `UPDATE orders SET result = $1 WHERE id = $2`,
}

var mySQL = dialect{
	params: "?interpolateParams=true", // one request for a statement, not three
	create: `CREATE TABLE IF NOT EXISTS leases (name VARBINARY(512) PRIMARY KEY, id VARBINARY(32) NOT NULL, expires DATETIME(6) NOT NULL)`,
	insert: `INSERT IGNORE INTO leases VALUES (?, ?, NOW(6) + INTERVAL 10 SECOND)`,
	remove: `DELETE FROM leases WHERE name = ? AND id = ?`,
	lock:   `DO GET_LOCK(?, 3600)`,
	unlock: `DO RELEASE_LOCK(?)`,

	createOrders: `CREATE TABLE IF NOT EXISTS orders (id VARBINARY(512) PRIMARY KEY, result BLOB)`,
	startOrder:   `INSERT IGNORE INTO orders (id) VALUES (?)`,
	finishOrder:  `UPDATE orders SET result = ? WHERE id = ?`,
}

func (d dialect) pool(at endpoint, w workload) (*sql.DB, error) {
	db, _, err := sqlopen.Open(at.url + d.params)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections / w.clients)
	db.SetMaxIdleConns(connections / w.clients)
	return db, nil
}

// openLeaseTable leaves out the take-over of lapsed rows, which would only slow it.
func (d dialect) openLeaseTable(at endpoint, w workload, pause time.Duration) (client, error) {
	db, err := d.pool(at, w)
	if err != nil {
		return client{}, err
	}
	if _, err := db.Exec(d.create); err != nil {
		return client{}, errors.Join(err, db.Close())
	}
	return client{
		close: func() { _ = db.Close() },
		lock: func(ctx context.Context, name string) (func() error, error) {
			id := rand.Text()
			err := poll(pause, func() (bool, error) {
				if err := ctx.Err(); err != nil {
					return false, err
				}
				rows, err := execute(db, d.insert, name, id)
				return rows == 1, err
			})
			return func() error { _, err := execute(db, d.remove, name, id); return err }, err
		},
	}, nil
}

// execute repeats a statement that MySQL chose as the victim of a deadlock.
func execute(db *sql.DB, statement string, args ...any) (rows int64, err error) {
	for {
		result, err := db.Exec(statement, args...)
		if err == nil {
			return result.RowsAffected()
		}
		if !errors.Is(err, &mysql.MySQLError{Number: 1213}) {
			return 0, err
		}
	}
}

func (d dialect) openAdvisory(at endpoint, w workload) (client, error) {
	db, err := d.pool(at, w)
	if err != nil {
		return client{}, err
	}
	return client{
		close: func() { _ = db.Close() },
		lock: func(ctx context.Context, name string) (func() error, error) {
			conn, err := db.Conn(ctx)
			if err != nil {
				return nil, err
			}
			// A cancelled call would leave its session waiting in the server.
			ctx = context.WithoutCancel(ctx)
			if _, err := conn.ExecContext(ctx, d.lock, name); err != nil {
				return nil, errors.Join(err, conn.Close())
			}
			return func() error {
				_, err := conn.ExecContext(ctx, d.unlock, name)
				return errors.Join(err, conn.Close())
			}, nil
		},
	}, nil
}

// openOrders is the recipe that people write by hand. It leaves out the expiry of old
// rows, which would only slow it.
func (d dialect) openOrders(at endpoint, w workload) (client, error) {
	db, err := d.pool(at, w)
	if err != nil {
		return client{}, err
	}
	if _, err := db.Exec(d.createOrders); err != nil {
		return client{}, errors.Join(err, db.Close())
	}
	return till(func(_ context.Context, key string) error {
		if rows, err := execute(db, d.startOrder, key); rows != 1 {
			return cmp.Or(err, errDuplicate)
		}
		_, err := execute(db, d.finishOrder, orderResult, key)
		return err
	}).client(func() { _ = db.Close() }), nil
}
