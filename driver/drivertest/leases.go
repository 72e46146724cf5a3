package drivertest

import (
	"time"

	"github.com/baton/baton/driver"
)

func claimLapses(s *suite) {
	a, b := s.client(), s.client()
	const ttl = 3 * short
	first := a.claim(ttl).enqueue(driver.Holding)

	// A session that another claim keeps alive must not keep this one alive.
	other := a.claim(ttl)
	other.Name += "/other"
	other.enqueue(driver.Holding)
	for timeout := time.Now().Add(limit); len(b.list(driver.Query{Prefix: s.name, Exact: true})) > 0; {
		if time.Now().After(timeout) {
			s.Fatal("the claim never lapsed")
		}
		other.renew(driver.Holding)
		time.Sleep(50 * time.Millisecond)
	}
	b.expect(other.Name, other.renew(driver.Holding))
	if early := time.Until(first.safe); early > 0 {
		s.Fatalf("the claim lapsed %v too early", early)
	}
	first.renew(driver.Gone)
	second := b.takeOver(first.safe)
	if second.status.Token <= first.status.Token {
		s.Errorf("token %d came after %d", second.status.Token, first.status.Token)
	}
	first.renew(driver.Gone).release(0)
	a.expect(s.name, second.renew(driver.Holding))
}

func renewalExtends(s *suite) {
	a, b := s.client(), s.client()
	const ttl = 3 * short
	holder := a.claim(ttl).enqueue(driver.Holding)
	queue := []*claim{holder}
	if s.has.Fair {
		queue = append(queue, a.claim(ttl).enqueue(driver.Waiting))
	}
	for end := time.Now().Add(ttl + short); time.Now().Before(end); time.Sleep(ttl / 10) {
		for _, c := range queue {
			c.renew(c.status.State)
		}
	}
	b.expect(s.name, queue...)
	b.takeOver(holder.safe)
}

func closeLeavesClaims(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(2 * short).enqueue(driver.Holding)
	if err := a.close(); err != nil {
		s.Fatal(err)
	}
	b.takeOver(holder.safe)
}

func delayOutlastsLease(s *suite) {
	a, b := s.client(), s.client()
	const ttl, after = 2 * short, 4 * short
	holder := a.claim(ttl).enqueue(driver.Holding)
	free := time.Now().Add(after)
	holder.release(after)
	holder.renew(driver.Gone)
	b.expect(s.name, holder)
	if err := a.close(); err != nil {
		s.Fatal(err)
	}
	b.takeOver(free)
}

func delayShortensLease(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	var waiter *claim
	if s.has.Fair {
		waiter = b.claim(long).enqueue(driver.Waiting)
	}
	free := time.Now().Add(short)
	holder.release(short)
	holder.renew(driver.Gone)
	if waiter == nil {
		b.takeOver(free)
		return
	}
	waiter.await()
	if early := time.Until(free); early > 0 {
		s.Errorf("the waiter held %v too early", early)
	}
}

func delayCanBeCutShort(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	holder.release(time.Hour)
	b.claim(long).try().enqueue(driver.Busy)
	b.release(driver.Release{Name: s.name, ID: b.expect(s.name, holder)[0].ID})
	holder.release(time.Hour) // a late copy brings nothing back
	b.expect(s.name)
	b.claim(long).try().enqueue(driver.Holding)
}
