package scenario

import (
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testing/testserver"
)

func callsKeepTheirDeadlines(t *testing.T, s *site) {
	c := s.faultyClient(t)
	stall, resume := c.cut, c.heal
	if !network(s) { // another program has the file's write lock
		conn, err := testserver.DB(t, s.store).Conn(t.Context())
		check(t, err)
		defer func() { _ = conn.Close() }()
		run := func(statement string) func() {
			return func() {
				_, err := conn.ExecContext(t.Context(), statement)
				check(t, err)
			}
		}
		stall, resume = run("BEGIN IMMEDIATE"), run("ROLLBACK")
	}
	drivertest.RunDeadlines(t, c.tap.Driver, stall, resume)
}

func lossFoundAtRelease(t *testing.T, s *site) {
	holder, operator := s.client(t, endless), s.client(t)
	holder.tap.deaf.Store(true)
	lock := holder.lock()
	check(t, operator.Break(t.Context(), t.Name()))
	next := operator.lock()
	wantError(t, "Unlock", lock.Unlock(t.Context()), baton.ErrLost)
	operator.holdsAlone(next)
}

func handOffInsideAProcess(t *testing.T, s *site) {
	c := s.client(t, endless)
	first := c.lock()
	second := c.queue()
	c.awaitClaims(2)
	c.tap.intercept(releases, failing)
	unlock(t, first)
	next := second.granted()
	if got := c.tokens(); len(got) != 2 || got[1] != next.Token() {
		t.Errorf("token %d holds, and the queue has %v", next.Token(), got)
	}
	c.heal()
	c.awaitClaims(1)
	c.holdsAlone(next)
}
