package worker

import (
	"errors"
	"sync"
	"time"

	"github.com/baton/baton"
)

// A witness reports for how long its worker believed in a hold.
type witness struct {
	*worker
	lock     *baton.Lock
	hold     Hold
	stopped  time.Duration
	quit     chan struct{}
	watching sync.WaitGroup
}

func (a *actor) newHold(lock *baton.Lock, name, mode string) Hold {
	return Hold{Span: Span{From: Now()}, ID: a.newID(), Host: a.Host, Actor: a.name, Name: name, Mode: mode, Token: lock.Token()}
}

// watch reports a hold again and again until stop, since the worker may be
// killed at any moment.
func (a *actor) watch(lock *baton.Lock, h Hold) *witness {
	w := &witness{worker: a.worker, lock: lock, hold: h, quit: make(chan struct{})}
	w.look()
	w.report()
	w.watching.Go(func() {
		for n := 1; !w.hold.Lost; n++ {
			select {
			case <-time.After(50 * time.Millisecond):
				if w.look(); n%2 == 0 || w.hold.Lost {
					w.report()
				}
			case <-w.quit:
				w.look()
				w.report()
				return
			}
		}
	})
	return w
}

func (w *witness) look() {
	at := Now()
	if w.hold.Lost = w.lock.Err() != nil; !w.hold.Lost {
		w.hold.To = at
	}
}

func (w *witness) report() {
	if w.hold.To > 0 {
		w.tell(Report{Hold: &w.hold})
	}
}

// stop marks the end of the work.
func (w *witness) stop() {
	close(w.quit)
	w.watching.Wait()
	w.stopped = Now()
}

// unlocked reports what the owner was told in the end. A loss counts only if it
// is this hold's, and the result has it too.
func (w *witness) unlocked(result error) {
	w.hold.Lost = errors.Is(result, baton.ErrLost) && errors.Is(w.lock.Err(), baton.ErrLost)
	if !w.hold.Lost {
		w.hold.Succeeded = w.stopped
	}
	w.report()
}
