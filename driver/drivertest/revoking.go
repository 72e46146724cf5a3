package drivertest

import (
	"errors"
	"time"

	"github.com/baton/baton/driver"
)

// revoke revokes the one holder of the name by its listed ID, and returns a function
// that repeats the call and reports whether the claim was still there.
func (cl *client) revoke(holder *claim, after time.Duration) (again func() bool) {
	s := cl.s
	s.Helper()
	r := driver.Release{Name: s.name, ID: cl.list(driver.Query{Prefix: s.name, Exact: true})[0].ID, After: after, Revoke: true, Strict: true}
	cl.release(r)
	holder.Held = true
	holder.renew(driver.Gone)
	return func() bool {
		s.Helper()
		err := cl.Release(s.ctx(), r)
		if err != nil && !errors.Is(err, driver.ErrGone) {
			s.Fatalf("Release(%+v): %v", r, err)
		}
		return err == nil
	}
}

// awaitRemoval repeats a revocation until the claim has gone, which must not be before notBefore.
func (s *suite) awaitRemoval(again func() bool, notBefore time.Time) {
	s.Helper()
	for timeout := time.Now().Add(limit); again(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(timeout) {
			s.Fatal("the revoked claim never went")
		}
	}
	if early := time.Until(notBefore); early > 0 {
		s.Fatalf("the revoked claim went %v too early", early)
	}
}

func revokedClaimStays(s *suite) {
	const after = 4 * short
	holder, b := s.client().claim(long).enqueue(driver.Holding), s.client()
	var waiter *claim
	if s.has.Fair {
		waiter = s.client().claim(long).enqueue(driver.Waiting)
	}
	free := time.Now().Add(after)
	again := b.revoke(holder, after)
	b.claim(long).try().enqueue(driver.Busy)
	s.awaitRemoval(again, free)
	if waiter == nil {
		b.takeOver(free)
	} else {
		waiter.await()
	}
}

func revokedHolderAsksForTime(s *suite) {
	const after = 4 * short
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	again := b.revoke(holder, after)
	for end := time.Now().Add(2 * after); time.Now().Before(end); time.Sleep(after / 6) {
		a.release(driver.Release{Name: s.name, ID: holder.ID, After: after, Strict: true})
		if !again() {
			s.Fatal("the claim went while its holder asked for time")
		}
		b.claim(long).try().enqueue(driver.Busy)
	}
	holder.renew(driver.Gone).release(0)
	if again() {
		s.Error("the claim stayed after its holder let go")
	}
	b.claim(long).try().enqueue(driver.Holding)
}

func revokingRemovesFinished(s *suite) {
	holder, b := s.client().claim(long).enqueue(driver.Holding), s.client()
	holder.release(time.Hour)
	b.revoke(holder, long)
	next := b.claim(long).try().enqueue(driver.Holding)

	// A holder that has not been told yet may still release with its MinHold.
	again := s.client().revoke(next, long)
	next.release(time.Hour)
	again()
	b.claim(long).try().enqueue(driver.Holding)
}

func keepOutlastsLease(s *suite) {
	const ttl, keep = 2 * short, 7 * short
	a, b := s.client(), s.client()
	holder := a.claim(ttl).enqueue(driver.Holding)
	free := time.Now().Add(keep)
	for holder.Held = true; time.Until(free) > keep-ttl; time.Sleep(ttl / 6) {
		holder.Keep = time.Until(free).Truncate(time.Millisecond) + time.Millisecond
		holder.renew(driver.Holding)
	}
	if err := a.close(); err != nil {
		s.Fatal(err)
	}
	b.takeOver(free)
}

func keepCanBeCutShort(s *suite) {
	a, b := s.client(), s.client()
	hold := func() *claim {
		c := a.claim(long).try().enqueue(driver.Holding)
		c.Held, c.Keep = true, time.Hour
		return c.renew(driver.Holding)
	}
	hold().release(0)
	holder := hold()
	free := time.Now().Add(2 * short)
	s.awaitRemoval(b.revoke(holder, 2*short), free)
	b.takeOver(free)
}
