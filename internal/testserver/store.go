// Package testserver starts real stores on loopback for tests, and stops them
// by process ID when the test ends. It imports no store of baton's.
package testserver

import (
	"os"
	"os/exec"
	"testing"
)

// A Store is a running, empty store.
type Store struct {
	// Nodes are the servers that hold data or decide on failovers. A store
	// with no server has none.
	Nodes []*Process

	// Addrs are the host:port addresses that a client is given.
	Addrs []string

	// URLFor returns the store's URL for a client that reaches Addrs at
	// these other addresses, as through a proxy.
	URLFor func(addrs []string) string

	// Size counts what is kept for names and claims: keys, fields, rows or
	// nodes. Fixed overhead, such as a token counter, is left out.
	Size func(t testing.TB) int
}

// URL returns the store's URL.
func (s *Store) URL() string { return s.URLFor(s.Addrs) }

// Program returns the path of the first of these programs that is installed.
// It skips the test under -short, and otherwise fails it if there is none.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	if testing.Short() && os.Getenv("CI") == "" {
		t.Skipf("needs %s", names[0])
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not installed; `make test` installs it, and `go test -short` does without", names[0])
	return ""
}
