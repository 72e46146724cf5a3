package testserver

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// DB returns a pool, with all rights, for a SQLite, PostgreSQL or MySQL store.
// It is closed when the test ends.
func DB(t testing.TB, s *Store) *sql.DB {
	t.Helper()
	db, err := s.open()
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
	if s.Fresh != nil {
		return s.Fresh(t)
	}
	name := "db_" + strings.ToLower(rand.Text())
	if err := s.Execute("CREATE DATABASE " + name); err != nil {
		t.Fatal(err)
	}
	return SQLStore(s.Nodes[0], s.Connect, func(addrs []string) string {
		u, _ := url.Parse(s.URLFor(addrs))
		u.Path = name
		return u.String()
	})
}

// SQLStore describes a SQL store on a server, which is nil for a file.
func SQLStore(server *Process, connect func(*url.URL) (*sql.DB, error), urlFor func(addrs []string) string) *Store {
	s := &Store{URLFor: urlFor, Connect: connect}
	if server != nil {
		s.Nodes, s.Addrs = []*Process{server}, []string{server.Addr}
	}
	s.Size = func(t testing.TB) int {
		t.Helper()
		db := DB(t, s)
		defer func() { _ = db.Close() }()
		return Claims(t, db)
	}
	return s
}

// Claims counts the claims in a SQL store.
func Claims(t testing.TB, db *sql.DB) (rows int) {
	t.Helper()
	err := db.QueryRow("SELECT count(*) FROM baton_claims WHERE id <> '1'").Scan(&rows) // without the server's mark
	if err != nil && !missingTable(err) {
		t.Fatal(err)
	}
	return rows
}

// missingTable recognises a store that no client has opened yet.
func missingTable(err error) bool {
	text := err.Error()
	return strings.Contains(text, "no such table") || strings.Contains(text, "42P01") || strings.Contains(text, "42S02")
}

func (s *Store) open() (*sql.DB, error) {
	u, err := url.Parse(s.URL())
	if err != nil {
		return nil, err
	}
	return s.Connect(u)
}

// Execute runs one SQL statement on a connection of its own.
func (s *Store) Execute(statement string) error {
	db, err := s.open()
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}

// Initialize runs a program that prepares the server's directory.
func (p *Process) Initialize(t testing.TB, args ...string) {
	t.Helper()
	if out, err := p.Command(t, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
}

// WriteFile puts a file where the server can read it, and returns its path.
func (p *Process) WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(p.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
