package scenario

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// holderCutOff reads the context and not Lock.Err, which would look at the clock
// and so hide a loss timer that is late.
func holderCutOff(cut func(*client)) func(*testing.T, *site) {
	return func(t *testing.T, s *site) {
		first, second := s.faultyClient(t), s.client(t)
		old := first.lock()
		cut(first)
		lock := second.lock()
		wantError(t, "the first holder's context at the second grant", context.Cause(old.Context()), baton.ErrLost)
		if lock.Token() <= old.Token() {
			t.Errorf("token %d came after %d", lock.Token(), old.Token())
		}
		first.heal()
		wantError(t, "the first Unlock", old.Unlock(t.Context()), baton.ErrLost)
		second.awaitRenewals(1, lock)
		second.holdsAlone(lock)
	}
}

func acquireReplyLostOnce(t *testing.T, s *site) {
	c := s.client(t, endless)
	c.tap.intercept(enqueues, once(losingReply))
	lock, err := c.TryLock(t.Context(), t.Name())
	check(t, err)
	c.holdsAlone(lock)
	c.awaitClaims(0)
}

// acquireReplyLostOnTheWire also meets the resends of the store's client library.
func acquireReplyLostOnTheWire(t *testing.T, s *site) {
	c, observer := s.faultyClient(t, endless), s.client(t)
	unlock(t, c.lock()) // opens connections, so that the next request is the acquire
	observer.awaitClaims(0)
	c.link.DropReplies()
	try := c.start(baton.Wait(0))
	// A store that needs a reply before it writes never shows the claim.
	for limit := time.Now().Add(time.Second); len(observer.tokens()) == 0 && time.Now().Before(limit); {
		time.Sleep(10 * time.Millisecond)
	}
	c.link.Reset()
	c.link.Heal()
	if await(t, "the try ends", try.done); !errors.Is(try.err, baton.ErrUnavailable) {
		observer.holdsAlone(try.granted())
	}
	observer.awaitClaims(0)
}

func acquireRepliesAllLost(t *testing.T, s *site) {
	c := s.client(t, endless)
	applied := make(chan struct{})
	announce := sync.OnceFunc(func() { close(applied) })
	c.tap.intercept(enqueues, func(ctx context.Context, send request) (driver.Status, error) {
		if st, err := send(ctx); err == nil && st.State == driver.Holding {
			announce()
		}
		return driver.Status{}, errInjected
	})
	_, err := c.Lock(t.Context(), t.Name(), baton.Wait(time.Second))
	wantError(t, "Lock", err, baton.ErrUnavailable)
	await(t, "the store has applied the acquire", applied)
	c.awaitClaims(0)
}

func releaseSentAgain(t *testing.T, s *site) {
	first, second := s.client(t, endless), s.client(t)
	old := first.lock()
	takenOver, resent := make(chan struct{}), make(chan error, 1)
	first.tap.intercept(releases, func(ctx context.Context, send request) (driver.Status, error) {
		first.tap.intercept(releases, once(func(_ context.Context, send request) (driver.Status, error) {
			<-takenOver
			st, err := send(t.Context())
			resent <- err
			return st, err
		}))
		return losingReply(ctx, send)
	})
	unlock(t, old)
	lock := second.lock()
	close(takenOver)
	check(t, await(t, "the release is sent again", resent))
	second.awaitRenewals(1, lock)
	second.holdsAlone(lock)
}

func unlockWithCancelledContext(t *testing.T, s *site) {
	lock := s.client(t, endless).lock()
	next := s.client(t, endless).queue()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	check(t, lock.Unlock(ctx))
	unlock(t, next.granted())
}

func unlockDuringOutage(t *testing.T, s *site) {
	first := s.faultyClient(t, endless)
	lock := first.lock()
	next := s.client(t, endless).queue()
	first.refuse()
	unlock(t, lock)
	time.Sleep(300 * time.Millisecond)
	next.stillWaits()
	first.heal()
	unlock(t, next.granted())
}

func lateRenewal(t *testing.T, s *site) {
	c, observer := s.client(t), s.client(t)
	delayed := make(chan request, 1)
	c.tap.intercept(renewals, func(ctx context.Context, send request) (driver.Status, error) {
		select {
		case delayed <- send:
		default:
		}
		return hanging(ctx, send)
	})
	lock := c.lock()
	send := await(t, "a renewal is on its way", delayed)
	observer.awaitClaims(0)
	testserver.Eventually(t, "the late renewal is answered", func() bool {
		st, err := send(t.Context())
		if err == nil && st.State != driver.Gone {
			t.Fatalf("the late renewal found the claim %v", st.State)
		}
		return err == nil
	})
	if tokens := observer.tokens(); len(tokens) > 0 {
		t.Errorf("the late renewal brought back %v", tokens)
	}
	wantError(t, "Unlock", lock.Unlock(t.Context()), baton.ErrLost)
}

// roomy is a lease with time for a second try, also on a busy machine.
var roomy = baton.TTL(2 * lease)

func oneBadRenewal(f fault) func(*testing.T, *site) {
	return func(t *testing.T, s *site) {
		c := s.client(t, roomy)
		c.tap.intercept(renewals, once(f))
		lock := c.lock()
		c.awaitRenewals(4, lock) // more than one lease
		c.holdsAlone(lock)
	}
}

func connectionsReset(t *testing.T, s *site) {
	c := s.faultyClient(t, roomy)
	lock := c.lock()
	c.link.Reset()
	c.awaitRenewals(4, lock)
	s.client(t).holdsAlone(lock)
}
