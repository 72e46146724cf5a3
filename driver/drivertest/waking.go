package drivertest

import (
	"time"

	"github.com/baton/baton/driver"
)

func releaseWakes(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	quitter := a.claim(long).enqueue(driver.Waiting)
	next := b.claim(long).enqueue(driver.Waiting)
	last := b.claim(long).enqueue(driver.Waiting)
	quitter.release(0)
	holder.release(0)
	next.await()
	if last.renew(driver.Waiting); last.granted.Load() != 0 {
		s.Error("a notice granted the lock to a claim that has to wait")
	}
	next.release(0)
	last.await()
}

func waiterLearnsOfLapse(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(2 * short).enqueue(driver.Holding)
	// The claim just ahead leaves, so the waiter cannot go by that one's lease.
	quitter := b.claim(long).enqueue(driver.Waiting, driver.Holding)
	waiter := b.claim(long).enqueue(driver.Waiting)
	quitter.release(0)
	waiter.await()
	if early := time.Until(holder.safe); early > 0 {
		s.Errorf("the waiter held %v too early", early)
	}
}

func lapsedWaiterIsPassedOver(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	lapsed := b.claim(short).enqueue(driver.Waiting)
	waiter := a.claim(long).enqueue(driver.Waiting)
	for timeout := time.Now().Add(limit); len(a.list(driver.Query{Prefix: s.name, Exact: true})) > 2; {
		if time.Now().After(timeout) {
			s.Fatal("the waiting claim never lapsed")
		}
		time.Sleep(50 * time.Millisecond)
	}
	holder.release(0)
	waiter.await()
	if lapsed.renew(driver.Gone); lapsed.granted.Load() != 0 {
		s.Error("a notice granted the lock to a lapsed claim")
	}
}

func writerWakesReaders(s *suite) {
	a, b := s.client(), s.client()
	writer := a.claim(long).enqueue(driver.Holding)
	var readers []*claim
	for range 3 {
		readers = append(readers, b.claim(long).as(driver.Shared, 0).enqueue(driver.Waiting))
	}
	next := a.claim(long).enqueue(driver.Waiting)
	late := b.claim(long).as(driver.Shared, 0).enqueue(driver.Waiting)
	writer.release(0)
	for _, r := range readers {
		r.await()
	}
	late.renew(driver.Waiting)
	next.release(0) // a waiter that leaves can unblock others too
	late.await()
}

func countedHolderWakes(s *suite) {
	a, b := s.client(), s.client()
	var holders, waiters []*claim
	for range 3 {
		holders = append(holders, a.claim(long).as(driver.Counted, 3).enqueue(driver.Holding))
	}
	for range 3 {
		waiters = append(waiters, b.claim(long).as(driver.Counted, 3).enqueue(driver.Waiting))
	}
	for i, leaves := range []int{1, 0, 2} {
		holders[leaves].release(0)
		waiters[i].await()
	}
}
