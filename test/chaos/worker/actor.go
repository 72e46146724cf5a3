package worker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/baton/baton"
)

// An actor is one goroutine that competes for locks.
type actor struct {
	*worker
	name string
	rand *rand.Rand
}

func (a *actor) run() {
	for !a.draining.Load() {
		a.step()
		select {
		case <-time.After(a.upTo(a.Rest)):
		case <-a.hurry:
		}
	}
}

func (a *actor) upTo(d time.Duration) time.Duration { return time.Duration(a.rand.Int64N(int64(d))) }

// step makes one random call.
func (a *actor) step() {
	first := a.rand.IntN(a.Names)
	names := []string{LockName(first)}
	features := a.locker.Driver().Features()
	switch n := a.rand.IntN(12); {
	case n < 2 && features.Shared:
		a.call("shared", names, baton.Shared())
	case n < 4 && features.Counted:
		a.call("counted", names, baton.Limit(Limit))
	case n == 4:
		a.call("exclusive", append(names, LockName((first+1)%a.Names)))
	case n == 5:
		a.withPatience(func(ctx context.Context, opts ...baton.Option) error {
			return a.take(ctx, "exclusive", names, func(ctx context.Context) error { return a.nest(ctx, first, opts) }, opts...)
		})
	case n == 6:
		a.crowd(names)
	case n == 7:
		a.withPatience(func(ctx context.Context, opts ...baton.Option) error { return a.takeToPass(ctx, names[0], opts) })
	case n < 10 && a.Steady:
		a.call("exclusive", []string{a.newID()})
	default:
		a.call("exclusive", names)
	}
}

func (a *actor) call(mode string, names []string, how ...baton.Option) {
	a.withPatience(func(ctx context.Context, opts ...baton.Option) error {
		return a.take(ctx, mode, names, nil, append(opts, how...)...)
	})
}

// withPatience gives a call a random limit on its wait. A quarter have none.
func (a *actor) withPatience(call func(context.Context, ...baton.Option) error) {
	switch ctx := context.Background(); a.rand.IntN(8) {
	case 0:
		a.expect(call(ctx, baton.Wait(0)), baton.ErrLost, baton.ErrBusy, baton.ErrUnavailable)
	case 1, 2:
		a.expect(call(ctx, baton.Wait(a.upTo(2*time.Second))), baton.ErrLost, baton.ErrBusy, baton.ErrUnavailable)
	case 3, 4, 5:
		ctx, cancel := context.WithTimeout(ctx, a.upTo(time.Millisecond<<a.rand.IntN(12)))
		defer cancel()
		a.expect(call(ctx), baton.ErrLost, context.DeadlineExceeded)
	default:
		a.expect(call(ctx), baton.ErrLost)
	}
}

// crowd has several goroutines ask at once, so that they are neighbours in the
// queue and the lock is handed off inside the process.
func (a *actor) crowd(names []string) {
	var all sync.WaitGroup
	for i := range 4 {
		member := a.newActor(fmt.Sprint(a.name, "/", i), a.rand.Uint64())
		all.Go(func() { member.call("exclusive", names) })
	}
	all.Wait()
}

// nest re-enters a hold, and takes the next name inside it. Names rise, so it
// cannot deadlock.
func (a *actor) nest(ctx context.Context, held int, opts []baton.Option) error {
	name := LockName(held)
	outer := baton.Held(ctx, name)
	return a.locker.Do(ctx, name, func(ctx context.Context) error {
		if token := baton.Held(ctx, name).Token(); token != outer.Token() {
			return fmt.Errorf("re-entry changed token %d to %d", outer.Token(), token)
		}
		if held+1 == a.Names {
			return nil
		}
		err := a.take(ctx, "exclusive", []string{LockName(held + 1)}, nil, opts...)
		if outer.Err() != nil && errors.Is(err, context.Canceled) {
			return outer.Err()
		}
		return err
	})
}

// take holds the names for a while.
func (a *actor) take(ctx context.Context, mode string, names []string, inner func(context.Context) error, opts ...baton.Option) error {
	var witnesses []*witness
	err := a.locker.DoAll(ctx, names, func(ctx context.Context) error {
		for _, name := range names {
			lock := baton.Held(ctx, name)
			w := a.watch(lock, a.newHold(lock, name, mode))
			defer w.stop()
			witnesses = append(witnesses, w)
		}
		lock := baton.Held(ctx, names[0])
		if mode == "exclusive" {
			defer a.increment(lock, names[0])()
		}
		a.work(lock)
		if inner != nil {
			return inner(ctx)
		}
		return nil
	}, opts...)
	for _, w := range witnesses {
		w.unlocked(err)
	}
	return err
}

// work goes on for a moment after a loss, as real work does.
func (a *actor) work(lock *baton.Lock) {
	length := a.upTo(20 * time.Millisecond)
	if a.rand.IntN(40) == 0 && !a.Steady && !a.draining.Load() {
		length = a.upTo(2 * time.Second)
	}
	for end := Now() + length; lock.Err() == nil; {
		rest := max(end, time.Duration(a.linger.Load())) - Now()
		if rest <= 0 {
			return
		}
		time.Sleep(min(rest, 100*time.Millisecond))
	}
}
