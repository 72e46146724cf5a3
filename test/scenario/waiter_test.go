package scenario

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

func waiterLapses(t *testing.T, s *site) {
	other, waiter := s.client(t, endless), s.faultyClient(t)
	lock := other.lock()
	w := waiter.queue()
	waiter.cut()
	other.awaitClaims(1)
	unlock(t, lock)
	lock = other.lock()

	before := waiter.tap.blocked.Load()
	waiter.heal()
	testserver.Eventually(t, "the waiter queues again", func() bool {
		w.stillWaits()
		return waiter.tap.blocked.Load() > before
	})
	unlock(t, lock)
	late := w.granted()
	if late.Token() <= lock.Token() {
		t.Errorf("the waiter holds with token %d after %d", late.Token(), lock.Token())
	}
	unlock(t, late)
}

func wakeUpLost(t *testing.T, s *site) {
	lock := s.client(t, endless).lock()
	waiter := s.client(t)
	waiter.tap.deaf.Store(true)
	w := waiter.queue()
	unlock(t, lock)
	unlock(t, w.granted())
}

// releaseBeforeListening uses a new client, which has had no reason to listen,
// and leases too long for a renewal to come to the rescue.
func releaseBeforeListening(t *testing.T, s *site) {
	lock := s.client(t, endless).lock()
	waiter := s.client(t, endless)
	released := make(chan error, 1)
	waiter.tap.intercept(enqueues, func(ctx context.Context, send request) (driver.Status, error) {
		st, err := send(ctx)
		if err == nil && blocked(st) {
			waiter.tap.intercept(0, nil)
			released <- lock.Unlock(ctx)
		}
		return st, err
	})
	unlock(t, waiter.lock())
	check(t, await(t, "the first holder has released", released))
}

func longWait(t *testing.T, s *site) {
	holder := s.client(t, endless)
	lock := holder.lock()
	first := s.client(t).queue(baton.Wait(10*lease + hangLimit))
	queue := holder.tokens()
	time.Sleep(10 * lease)
	first.stillWaits()
	if !s.features.Fair { // there is no place to keep
		unlock(t, lock)
		unlock(t, first.granted())
		return
	}
	second := s.client(t).queue()
	unlock(t, lock)
	lock = first.granted()
	second.stillWaits()
	if !slices.Contains(queue, lock.Token()) {
		t.Errorf("the waiter holds with token %d, but the queue was %v", lock.Token(), queue)
	}
	unlock(t, lock)
	unlock(t, second.granted())
}

func longWaitNamesTheHolder(t *testing.T, s *site) {
	lock := s.client(t, endless, baton.Owner("web-2")).lock()
	_, err := s.client(t, endless).Lock(t.Context(), t.Name(), baton.Wait(12*time.Second))
	if busy, ok := errors.AsType[*baton.BusyError](err); !ok || busy.Holder != "web-2" {
		t.Errorf("Lock = %v", err)
	}
	unlock(t, lock)
}

// writerAmongReaders keeps the name read-locked without a gap: each reader stays
// until the next one holds or has been made to wait.
func writerAmongReaders(t *testing.T, s *site) {
	c, writer := s.client(t, endless), s.client(t, endless)
	var arrived, overtook atomic.Int64
	var written atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	arrive := func() {
		turn, before := arrived.Add(1), c.tap.blocked.Load()
		var in atomic.Bool
		wg.Go(func() {
			err := c.Do(t.Context(), t.Name(), func(context.Context) error {
				in.Store(true)
				if turn > 5 && !written.Load() {
					overtook.Add(1)
				}
				for arrived.Load() < turn+2 && !written.Load() && !t.Failed() {
					time.Sleep(5 * time.Millisecond)
				}
				return nil
			}, baton.Shared())
			if err != nil {
				t.Error(err)
			}
		})
		testserver.Eventually(t, "the reader holds or waits", func() bool { return in.Load() || c.tap.blocked.Load() > before })
	}
	for range 5 {
		arrive()
	}
	w := writer.queue()
	for range 10 {
		arrive()
	}
	lock := w.granted()
	written.Store(true)
	unlock(t, lock)
	if n := overtook.Load(); n > 0 {
		t.Errorf("%d later readers went before the writer", n)
	}
}
