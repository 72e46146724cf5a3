package sqlstore

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// A Wake is news for a waiting claim. Without a token it is a hint to ask again.
// With one it grants the lock, so it must be as durable as a reply to the waiter.
// Where a server can be deposed, that holds only for what this client's own
// confirmed write has read: a poll or a notice may show a commit that no replica has.
type Wake struct {
	ID    string // a claim's, or a queueID
	Token int64
}

// queueID stands for all the waiters of a name, and of the others in its bucket.
func queueID(name string) string { return queuePrefix + strconv.Itoa(bucket(name)) }

const queuePrefix = "queue"

// A Notifier is a Database that carries wakes between clients. It may lose them.
type Notifier interface {
	// Publish sends the wakes to every client that listens.
	Publish(ctx context.Context, wakes []Wake) error
	// Listen calls ready once it is sure to hear later wakes, and heard for
	// each wake, until it fails. It returns nil if it can never work.
	Listen(ctx context.Context, ready func(), heard func(Wake)) error
}

// wake uses the Notifier only for the claims of other clients.
func (s *Store) wake(ctx context.Context, wakes []Wake, replicated bool) {
	wakes = slices.DeleteFunc(wakes, s.waiters.deliver)
	if n, can := Primary(s).(Notifier); can && len(wakes) > 0 {
		for i := range wakes {
			if replicated {
				wakes[i].Token = 0
			}
		}
		_ = n.Publish(ctx, wakes) // polling makes up for a lost notice
	}
}

func (s *Store) keepListening(ctx context.Context) {
	w := &s.waiters
	for {
		h := s.hosts.current.Load()
		listening, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(h.chosen, cancel)
		err := h.Database.(Notifier).Listen(listening, func() {
			w.listening.Store(true)
			w.stir("") // for what was published before
		}, w.hear)
		stop()
		cancel()
		w.listening.Store(false)
		w.hurry()
		if err == nil || !storekit.Pause(ctx, quietPoll) {
			return
		}
	}
}

func (w *waiters) hear(k Wake) {
	if strings.HasPrefix(k.ID, queuePrefix) {
		w.stir(k.ID)
		return
	}
	w.mu.Lock()
	if c := w.byID[k.ID]; c != nil && (c.replicated || c.token == 0) { // earlier releases always send the token
		k.Token = 0
	}
	w.mu.Unlock()
	w.deliver(k)
}

// stir has the queues with this ID polled at once, or all if it is empty.
func (w *waiters) stir(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stirred = time.Now()
	for name, l := range w.lines {
		l.stirred = l.stirred || id == "" || id == queueID(name)
	}
	w.hurry()
}
