package scenario

import (
	"context"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/storekit"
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
	_, err := operator.Evict(t.Context(), t.Name(), 0)
	check(t, err)
	next := operator.lock()
	wantError(t, "Unlock", lock.Unlock(t.Context()), baton.ErrLost)
	operator.holdsAlone(next)
}

// brokenHolderStopsFirst has a holder that needs longer to stop than Break waits for a silent one.
func brokenHolderStopsFirst(t *testing.T, s *site) {
	holder, operator := s.client(t, endless), s.client(t)
	holder.tap.deaf.Store(true)
	lock, next := holder.lock(), operator.queue()
	broken := make(chan error, 1)
	go func() { broken <- operator.Break(t.Context(), t.Name()) }()
	await(t, "the holder is told", lock.Context().Done())
	time.Sleep(storekit.DefaultGrace)
	next.stillWaits()
	wantError(t, "Unlock", lock.Unlock(t.Context()), baton.ErrLost)
	check(t, <-broken)
	operator.holdsAlone(next.granted())
}

func deadHolderIsBroken(t *testing.T, s *site) {
	holder, operator := s.faultyClient(t, endless), s.client(t)
	holder.lock()
	holder.cut()
	ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
	defer cancel()
	check(t, operator.Break(ctx, t.Name()))
	operator.holdsAlone(operator.lock(baton.Wait(0)))
}

func minHoldOutlivesItsHolder(t *testing.T, s *site) {
	const minHold = 4 * lease
	holder, next := s.faultyClient(t), s.client(t)
	began := time.Now()
	holder.lock(baton.MinHold(minHold))
	holder.cut()
	lock := next.lock()
	if early := minHold - time.Since(began); early > 0 {
		t.Errorf("the name was free %v too early", early)
	}
	next.holdsAlone(lock)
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
