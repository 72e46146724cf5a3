//go:build unix

package command_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
)

// Not parallel: it fills the cores, and would starve other tests' leases.
func TestHundredsOfRunsLeaveTheApplicationItsDatabase(t *testing.T) {
	t.Run("PostgreSQL", func(t *testing.T) {
		crowdBesideAnApplication(t, pgserver.StartWith(t, "max_connections=100"), sqltest.PostgresRoles)
	})
	t.Run("MariaDB", func(t *testing.T) {
		crowdBesideAnApplication(t, mysqlserver.StartWith(t, "--max-connections=151"), sqltest.MySQLRoles)
	})
}

func crowdBesideAnApplication(t *testing.T, server *testserver.Store, roles sqltest.Roles) {
	const runs = 200
	h, app := newHost(t, roles.New(t, server, "jobs").URL()), roles.New(t, server, "app")
	// No client can know of the others before it has connected. So while all start at
	// once, the application may have to try again for a second, and later at most once.
	// The test's own count of the waiters has its connection from before.
	counter := testserver.DB(t, server)
	sqltest.Exec(t, counter, "SELECT 1")
	var retries atomic.Int32
	retries.Store(10)
	done, refusals := make(chan struct{}), make(chan []error)
	go func() {
		var failed []error
		for left := retries.Load(); ; {
			if err := app.Execute("SELECT 1"); err == nil {
				left = retries.Load()
			} else if left--; left < 0 {
				failed = append(failed, err)
			}
			select {
			case <-done:
				refusals <- failed
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	defer func() {
		close(done)
		if failed := <-refusals; len(failed) > 0 {
			t.Errorf("the application could not connect %d times: %v", len(failed), failed[0])
		}
	}()

	first := h.hold("--ttl", "10m", "sale")
	var crowd []*process
	for range runs {
		crowd = append(crowd, h.start(sh("set -C; : > inside && echo $BATON_TOKEN >> served && rm inside", "sale")...))
	}
	testserver.Eventually(t, "all are waiting", func() bool {
		time.Sleep(200 * time.Millisecond)
		return testserver.Claims(t, counter) == runs+1
	})
	retries.Store(1)
	time.Sleep(4 * time.Second) // a renewal of each
	first.finish(0)
	for _, p := range crowd {
		p.expect(0)
	}
	if served := strings.Count(h.read("served"), "\n"); served != runs {
		t.Errorf("%d of %d commands ran", served, runs)
	}
}
