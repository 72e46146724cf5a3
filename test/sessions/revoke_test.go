package sessions_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestRevocations(t *testing.T) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			server := store.one(t)
			var all sync.WaitGroup // they only sleep, so they need not take turns with other tests
			for name, run := range map[string]func(*testing.T, string){
				"WaiterPassesADeadHolderWithNoBreaker": waiterPassesADeadHolder,
				"TryPassesDeadReadersWithNoBreaker":    tryPassesDeadReaders,
				"HolderThatClosesStaysInTheWay":        holderThatClosesStays,
				"LockerBreaksItsOwnLongHold":           lockerBreaksItsOwnHold,
			} {
				all.Go(func() { t.Run(name, func(t *testing.T) { run(t, server.URL()) }) })
			}
			all.Wait()
		})
	}
}

// revoke makes the one request of a breaker that then dies, and returns the earliest end of the claim.
func (c *claim) revoke(t *testing.T, url string) time.Time {
	t.Helper()
	const after = 5 * time.Second
	breaker := newDriver(t, url)
	end := time.Now().Add(after)
	locktest.Must(t, breaker.Release(within(t), driver.Release{Name: c.Name, ID: c.ID, After: after, Revoke: true, Strict: true}))
	locktest.Must(t, breaker.Close())
	return end
}

func notBefore(t *testing.T, end time.Time) {
	t.Helper()
	if early := time.Until(end); early > 0 {
		t.Errorf("the name was free %v too early", early)
	}
}

func waiterPassesADeadHolder(t *testing.T, url string) {
	d, holder, rival, waiter := newDriver(t, url), newClaim(t.Name(), time.Hour), newDriver(t, url), newClaim(t.Name(), time.Hour)
	holder.ask(t, d.Enqueue, driver.Holding)
	locktest.Must(t, d.Close())
	waiter.ask(t, rival.Enqueue, driver.Waiting)
	end := holder.revoke(t, url)
	testserver.Eventually(t, "the waiter is woken", func() bool { return waiter.notices.Load() > 0 })
	waiter.ask(t, rival.Renew, driver.Holding)
	notBefore(t, end)
}

func tryPassesDeadReaders(t *testing.T, url string) {
	d, rival := newDriver(t, url), newLocker(t, url)
	var end time.Time
	for range 3 {
		reader := newClaim(t.Name(), time.Hour)
		reader.Mode = driver.Shared
		reader.ask(t, d.Enqueue, driver.Holding)
		end = reader.revoke(t, url)
	}
	locktest.Must(t, d.Close())
	testserver.Eventually(t, "a try succeeds", func() bool {
		_, err := rival.TryLock(t.Context(), t.Name())
		return err == nil
	})
	notBefore(t, end)
}

// A client that closes ends its session, unless that has claims.
func holderThatClosesStays(t *testing.T, url string) {
	d, holder := newDriver(t, url), newClaim(t.Name(), time.Hour)
	holder.ask(t, d.Enqueue, driver.Holding)
	end := holder.revoke(t, url)
	holder.ask(t, d.Renew, driver.Gone)
	locktest.Must(t, d.Close())
	awaitQueue(t, newDriver(t, url), t.Name(), 0)
	notBefore(t, end)
}

func lockerBreaksItsOwnHold(t *testing.T, url string) {
	locker := newLocker(t, url, baton.TTL(time.Hour))
	held, other := lock(t, locker, t.Name()), lock(t, locker, t.Name()+" other")
	waiter := locktest.QueueUp(t, locker, t.Name())
	broken := make(chan error)
	go func() { broken <- locker.Break(within(t), t.Name()) }()
	<-held.Context().Done()
	time.Sleep(10 * time.Second) // the revocation alone would be over
	waiter.MustStillWait(t)
	if err := held.Unlock(within(t)); !errors.Is(err, baton.ErrLost) {
		t.Errorf("Unlock gave %v", err)
	}
	next := waiter.Await(t)
	locktest.Must(t, errors.Join(<-broken, context.Cause(next.Context()), next.Unlock(within(t)), other.Unlock(within(t))))
}
