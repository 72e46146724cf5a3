package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/baton/baton/sqlguard"
)

type stock struct {
	Item    string `json:"item"`
	Units   int64  `json:"units"`
	version int64  // rises with every change of Units
}

type order struct {
	ID       string `json:"id"`
	User     string `json:"user"`
	Item     string `json:"item"`
	Quantity int64  `json:"quantity"`
	// requestKey is the same for every retry of a request, and empty if the
	// client sent no Idempotency-Key.
	requestKey string
}

type database struct {
	*sql.DB
	dialect sqlguard.Dialect
}

// A querier is the database or a transaction.
type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func openDatabase(rawURL string) (*database, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Opaque != "" { // err would show the password
		u = &url.URL{}
	}
	var db database
	switch {
	case u.Scheme == "sqlite" && u.Host == "" && u.Path != "":
		db.dialect = sqlguard.SQLite
		db.DB, err = sql.Open("sqlite", "file:"+u.EscapedPath()+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)")
	case u.Scheme == "postgres" || u.Scheme == "postgresql":
		db.dialect = sqlguard.Postgres
		db.DB, err = sql.Open("pgx", rawURL)
	case u.Scheme == "mysql":
		db.dialect = sqlguard.MySQL
		db.DB, err = openMySQL(u)
	default:
		err = errors.New("use sqlite:///abs/path.db, postgres://user:password@host/name or mysql://user:password@host/name")
	}
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return &db, nil
}

func openMySQL(u *url.URL) (*sql.DB, error) {
	c, err := mysql.ParseDSN(fmt.Sprintf("tcp(%s)%s?%s", u.Host, cmp.Or(u.EscapedPath(), "/"), u.RawQuery))
	if err != nil {
		return nil, err
	}
	c.User = u.User.Username()
	c.Passwd, _ = u.User.Password()
	return sql.Open("mysql", c.FormatDSN())
}

// bind turns a statement's question marks into PostgreSQL's $1, $2 and so on.
func (db *database) bind(query string) string {
	for n := 1; db.dialect == sqlguard.Postgres && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", fmt.Sprint("$", n), 1)
	}
	return query
}

// setUp makes the tables and the items that are missing.
func (db *database) setUp(ctx context.Context, items map[string]int64) error {
	text := "VARCHAR(255)"
	if db.dialect == sqlguard.MySQL {
		// Its text ignores case: "Phone" and "phone" would be two locks on one row.
		text = "VARBINARY(255)"
	}
	for _, table := range []string{
		`stock (item %[1]s PRIMARY KEY, units BIGINT NOT NULL, version BIGINT NOT NULL)`,
		`orders (id %[1]s PRIMARY KEY, buyer %[1]s NOT NULL, item %[1]s NOT NULL, quantity BIGINT NOT NULL, request_key %[1]s UNIQUE)`,
	} {
		if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS "+fmt.Sprintf(table, text)); err != nil {
			return err
		}
	}
	for item, units := range items {
		_, err := db.stock(ctx, db, item)
		if errors.Is(err, errUnknownItem) {
			_, err = db.ExecContext(ctx, db.bind(`INSERT INTO stock (item, units, version) VALUES (?, ?, 1)`), item, units)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (db *database) stock(ctx context.Context, q querier, item string) (stock, error) {
	st := stock{Item: item}
	if !validName(item) {
		return st, errUnknownItem
	}
	err := q.QueryRowContext(ctx, db.bind(`SELECT units, version FROM stock WHERE item = ?`), item).Scan(&st.Units, &st.version)
	if errors.Is(err, sql.ErrNoRows) {
		err = errUnknownItem
	}
	return st, err
}

// orders returns the orders with this value in a column. column must be a constant.
func (db *database) orders(ctx context.Context, q querier, column, value string) ([]order, error) {
	rows, err := q.QueryContext(ctx, db.bind(`SELECT id, buyer, item, quantity FROM orders WHERE `+column+` = ? ORDER BY id`), value)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	orders := []order{}
	for rows.Next() {
		var o order
		if err := rows.Scan(&o.ID, &o.User, &o.Item, &o.Quantity); err != nil {
			return nil, err
		}
		orders = append(orders, o)
	}
	return orders, rows.Err()
}

// record takes the order from the stock. It checks nothing, except that the
// unique column lets no request in twice.
func (db *database) record(ctx context.Context, tx *sql.Tx, o order) error {
	_, err := tx.ExecContext(ctx, db.bind(`UPDATE stock SET units = units - ?, version = version + 1 WHERE item = ?`), o.Quantity, o.Item)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, db.bind(`INSERT INTO orders (id, buyer, item, quantity, request_key) VALUES (?, ?, ?, ?, ?)`),
		o.ID, o.User, o.Item, o.Quantity, sql.NullString{String: o.requestKey, Valid: o.requestKey != ""})
	return err
}
