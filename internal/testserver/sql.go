package testserver

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/sqlurl"
)

// DB returns a pool, with all rights, for a SQLite, PostgreSQL or MySQL store.
// It is closed when the test ends.
func DB(t testing.TB, s *Store) *sql.DB {
	t.Helper()
	db, _, err := sqlurl.Open(s.URL())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Database returns a new, empty database on the server of a SQL store, which
// costs far less than another server. For SQLite it is another file.
func Database(t testing.TB, s *Store) *Store {
	t.Helper()
	if len(s.Nodes) == 0 {
		return SQLite(t)
	}
	name := "db_" + strings.ToLower(rand.Text())
	if err := execute(s.URL(), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return sqlStore(s.Nodes[0], func(addrs []string) string {
		u, _ := url.Parse(s.URLFor(addrs))
		u.Path = name
		return u.String()
	})
}

func sqlStore(server *Process, urlFor func(addrs []string) string) *Store {
	s := &Store{URLFor: urlFor}
	if server != nil {
		s.Nodes, s.Addrs = []*Process{server}, []string{server.Addr}
	}
	s.Size = func(t testing.TB) (rows int) {
		t.Helper()
		db := DB(t, s)
		defer func() { _ = db.Close() }()
		err := db.QueryRow("SELECT count(*) FROM baton_claims").Scan(&rows)
		if err != nil && !missingTable(err) {
			t.Fatal(err)
		}
		return rows
	}
	return s
}

// missingTable recognises a store that no client has opened yet.
func missingTable(err error) bool {
	text := err.Error()
	return strings.Contains(text, "no such table") || strings.Contains(text, "42P01") || strings.Contains(text, "42S02")
}

// execute runs one statement on a connection of its own.
func execute(rawURL, statement string) error {
	db, _, err := sqlurl.Open(rawURL)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}

// initialize runs a program that prepares the server's directory.
func initialize(t testing.TB, p *Process, args ...string) {
	t.Helper()
	if out, err := p.Command(t, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
}
