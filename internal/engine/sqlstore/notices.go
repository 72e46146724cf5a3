package sqlstore

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/wake"
)

// A Wake has the ID of a claim, or a queueID. One that grants the lock must be as
// durable as a reply to the waiter. Where a server can be deposed, that holds only
// for what this client's own confirmed write has read: a poll or a notice may show
// a commit that no replica has.
type Wake = wake.Wake

// queueID stands for all the waiters of a name, and of the others in its bucket.
func queueID(name string) string { return queuePrefix + strconv.Itoa(bucket(name)) }

const queuePrefix = "queue"

// A Notifier is a Database that carries wakes between clients. It may lose them.
type Notifier interface {
	Limited
	// Publish sends the wakes to every client that listens.
	Publish(ctx context.Context, wakes []Wake) error
	// Listen calls ready once it is sure to hear later wakes, and heard for
	// each wake, until it fails. It returns nil if it can never work.
	Listen(ctx context.Context, ready func(), heard func(Wake)) error
}

// wake uses the Notifier only for the claims of other clients.
func (s *Store) wake(ctx context.Context, wakes []Wake, replicated bool) {
	wakes = slices.DeleteFunc(wakes, func(k Wake) bool { return s.waiters.Notify(k.ID, k.Notice()) })
	if _, can := Primary(s).(Notifier); can && len(wakes) > 0 {
		for i := range wakes {
			if replicated {
				wakes[i].Token = 0
			}
		}
		// Polling makes up for a lost notice.
		_ = s.request(ctx, Primary(s), func(ctx context.Context, db Database) error { return db.(Notifier).Publish(ctx, wakes) })
	}
}

func (s *Store) keepListening(ctx context.Context) {
	w := &s.waiters
	for ; ctx.Err() == nil; storekit.Pause(ctx, quietPoll) {
		h := s.hosts.current.Load()
		if !s.mayListen(ctx, h.Database) {
			continue
		}
		listening, cancel := context.WithCancel(ctx)
		s.access[h.Database].listener.Store(&cancel)
		stop := context.AfterFunc(h.chosen, cancel)
		err := h.Database.(Notifier).Listen(listening, func() {
			w.listening.Store(true)
			w.stir("") // for what was published before
		}, w.hear)
		stop()
		cancel()
		s.access[h.Database].listener.Store(nil)
		w.listening.Store(false)
		w.hurry()
		if err == nil {
			return
		}
	}
}

func (w *waiters) hear(k Wake) {
	if strings.HasPrefix(k.ID, queuePrefix) {
		w.stir(k.ID)
	} else {
		w.Notify(k.ID, k.Notice())
	}
}

// stir has the queues with this ID polled at once, or all if it is empty.
func (w *waiters) stir(id string) {
	now := time.Now()
	w.stirred.Store(&now)
	for name, l := range w.All {
		l.State.stirred = l.State.stirred || id == "" || id == queueID(name)
	}
	w.hurry()
}
