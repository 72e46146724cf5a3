// Package testserver runs real servers on loopback for tests, and stops them by
// process ID when the test ends. It imports no store's client: each server has
// a package of its own beside this one.
package testserver

import (
	"database/sql"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"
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

	// ClockStep is the precision of the store's clock, if it is a coarse one.
	// A dead client's claim can outlast its lease by two of these.
	ClockStep time.Duration

	// Connect returns a plain pool for a URL of a SQL store.
	Connect func(u *url.URL) (*sql.DB, error)

	// Fresh, if set, is how Database makes another database for a SQL store.
	Fresh func(t testing.TB) *Store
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

// CondaProgram returns the path of a program from conda-forge, which `make test`
// installs in .tools if it has micromamba. Without the program, the test is
// skipped, or under CI it fails.
func CondaProgram(t testing.TB, pkg, name string) string {
	t.Helper()
	path := filepath.Join(Root(), ".tools", pkg, "bin", name)
	if _, err := os.Stat(path); err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs %s; with micromamba on the PATH, `make test` installs it", name)
	}
	return Program(t, path)
}

// Root returns the top folder of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..", "..")
}
