package drivertest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/baton/baton/driver"
)

func heldRenewal(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	holder.Held = true
	holder.renew(driver.Holding)
	b.release(driver.Release{Name: s.name, ID: b.expect(s.name, holder)[0].ID})
	b.claim(long).enqueue(driver.Holding)
	holder.awaitGone()
}

// awaitGone allows for a driver that learns of a removal from a watch.
func (c *claim) awaitGone() {
	c.by.s.Helper()
	for timeout := time.Now().Add(limit); c.renew(driver.Holding, driver.Gone).status.State != driver.Gone; {
		if time.Now().After(timeout) {
			c.by.s.Fatal("a claim that was removed still holds")
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func listOfHolders(s *suite) {
	a := s.client()
	mode, holders := driver.Exclusive, 1
	if s.has.Shared {
		mode, holders = driver.Shared, 3
	}
	var want, got []int64
	for range holders {
		want = append(want, a.claim(long).as(mode, 0).enqueue(driver.Holding).status.Token)
	}
	a.claim(long).enqueue(driver.Waiting, driver.Busy)
	for _, e := range s.client().list(driver.Query{Prefix: s.name, Exact: true, Holders: true}) {
		if e.State == driver.Holding {
			got = append(got, e.Token)
		}
	}
	if !slices.Equal(got, want) {
		s.Errorf("the holders' tokens are %v, want %v", got, want)
	}
}

func aheadIsRight(s *suite) {
	a, b := s.client(), s.client()
	expect := func(c, ahead *claim) {
		s.Helper()
		if got := c.status.Ahead; got != "" && got != ahead.ID {
			s.Errorf("Ahead is %q, want %q", got, ahead.ID)
		}
	}
	first := a.claim(long).enqueue(driver.Holding)
	second := a.claim(long).enqueue(driver.Waiting)
	third := b.claim(long).enqueue(driver.Waiting)
	fourth := a.claim(long).enqueue(driver.Waiting)
	expect(second, first)
	expect(third, second)
	expect(fourth, third)
	expect(fourth.renew(driver.Waiting), third)
}

func strictRelease(s *suite) {
	a, b := s.client(), s.client()
	expect := func(what string, c *claim, after time.Duration, want error) {
		s.Helper()
		err := a.Release(s.ctx(), driver.Release{Name: c.Name, ID: c.ID, After: after, Strict: true})
		if !errors.Is(err, want) {
			s.Errorf("a strict release of %s claim gave %v, want %v", what, err, want)
		}
	}
	broken := func() *claim {
		c := a.claim(long).enqueue(driver.Holding)
		b.release(driver.Release{Name: s.name, ID: b.expect(s.name, c)[0].ID})
		return c
	}
	expect("a live", a.claim(long).enqueue(driver.Holding), 0, nil)
	expect("a broken", broken(), 0, driver.ErrGone)
	if s.has.MinHold {
		expect("a broken", broken(), short, driver.ErrGone)
	}
	lapsed := a.claim(short).enqueue(driver.Holding)
	next := b.takeOver(lapsed.safe)
	expect("a lapsed", lapsed, 0, driver.ErrGone)
	b.expect(s.name, next.renew(driver.Holding))
	next.release(0)
	if s.has.MinHold {
		expect("a live", a.claim(long).enqueue(driver.Holding), short, nil)
	}
}

// detach passes the hold on, and closes its client.
func (c *claim) detach() {
	s := c.by.s
	s.Helper()
	call := c.by.Renew
	if m, ok := c.by.Driver.(driver.Mover); ok {
		call = m.Detach
	}
	c.Held = true
	c.ask("Detach", call, []driver.State{driver.Holding})
	if err := c.by.close(); err != nil {
		s.Fatal(err)
	}
}

// attach takes a detached hold up in a new client.
func (c *claim) attach(want driver.State) *claim {
	s := c.by.s
	s.Helper()
	c.by = s.client()
	call := c.by.Renew
	if m, ok := c.by.Driver.(driver.Mover); ok {
		call = func(ctx context.Context, dc driver.Claim) (driver.Status, error) {
			return m.Attach(ctx, dc, c.status.Token)
		}
	}
	return c.ask("Attach", call, []driver.State{want})
}

func holdPasses(s *suite) {
	const ttl = 5 * short // each step opens a client
	rival := s.client()
	holder := s.client().claim(ttl).enqueue(driver.Holding)
	for end := time.Now().Add(ttl + short); time.Now().Before(end); time.Sleep(ttl / 10) {
		holder.detach()
		rival.claim(long).try().enqueue(driver.Busy)
		holder.attach(driver.Holding).renew(driver.Holding)
	}
	rival.expect(s.name, holder)
	holder.release(0)
	rival.expect(s.name)
	holder.attach(driver.Gone)
	rival.expect(s.name)
}

func detachedHoldLapses(s *suite) {
	rival := s.client()
	holder := s.client().claim(2 * short).enqueue(driver.Holding)
	holder.detach()
	next := rival.takeOver(holder.safe)
	holder.attach(driver.Gone).release(0)
	rival.expect(s.name, next.renew(driver.Holding))
}

func startEnqueue(s *suite) {
	a := s.client()
	start := func(ctx context.Context, c driver.Claim) (st driver.Status, err error) {
		done := make(chan struct{})
		a.Driver.(driver.Starter).StartEnqueue(ctx, c, func(got driver.Status, failure error) {
			st, err = got, failure
			close(done)
		})
		<-done
		return st, err
	}
	holder := a.claim(long).ask("StartEnqueue", start, []driver.State{driver.Holding})
	a.claim(long).try().ask("StartEnqueue", start, []driver.State{driver.Busy})
	if !s.has.Fair {
		return
	}
	waiter := a.claim(long).ask("StartEnqueue", start, []driver.State{driver.Waiting})
	holder.release(0)
	waiter.await()
}
