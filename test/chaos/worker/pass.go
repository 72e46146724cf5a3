package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/baton/baton"
)

// takeToPass takes a lock for another worker to finish with.
func (a *actor) takeToPass(ctx context.Context, name string, opts []baton.Option) error {
	lock, err := a.locker.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	return a.use(lock, a.newHold(lock, name, "exclusive"), true)
}

// attach goes on with another worker's hold, and sometimes passes it on again.
func (a *actor) attach(d Detached) {
	lock, err := a.locker.Attach(context.Background(), d.Handle)
	if err != nil {
		a.expect(err, baton.ErrLost, baton.ErrUnavailable)
		return
	}
	h := d.Hold
	if lock.Token() != h.Token {
		a.expect(fmt.Errorf("passing a hold changed token %d to %d", h.Token, lock.Token()))
	}
	h.Host, h.Actor, h.Passes = a.Host, h.Actor+", then "+a.name, h.Passes+1
	a.expect(a.use(lock, h, a.rand.IntN(4) == 0), baton.ErrLost)
}

// use works under an exclusive lock, and then detaches or unlocks it.
func (a *actor) use(lock *baton.Lock, h Hold, pass bool) error {
	mine := grant{h.Name, h.Token}
	if !a.grants.begin(mine) {
		return lock.Unlock(context.Background())
	}
	w := a.watch(lock, h)
	write := a.increment(lock, h.Name)
	a.work(lock)
	write()
	w.stop()
	a.grants.end(mine)
	if pass && !a.draining.Load() {
		handle, err := lock.Detach(context.Background())
		if err == nil {
			a.tell(Report{Detached: &Detached{w.hold, handle}})
			return nil
		}
		a.expect(err, baton.ErrLost, baton.ErrUnavailable, errors.ErrUnsupported)
	}
	err := lock.Unlock(context.Background())
	w.unlocked(err)
	return err
}
