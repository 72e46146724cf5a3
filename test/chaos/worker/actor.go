package worker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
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
	switch n := a.rand.IntN(13); {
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
	case n == 8:
		mode, how := "exclusive", []baton.Option(nil)
		if features.Counted && a.rand.IntN(2) == 0 {
			mode, how = "counted", []baton.Option{baton.Limit(Limit)}
		}
		a.withPatience(func(ctx context.Context, opts ...baton.Option) error {
			return a.take(ctx, mode, names, func(ctx context.Context) error { return a.fanOut(ctx, names[0], how) }, append(opts, how...)...)
		})
	case n < 11 && a.Steady:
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
	ctx, opts, excused := a.waits(), []baton.Option(nil), []error{baton.ErrLost}
	waits := ctx
	switch a.rand.IntN(8) {
	case 0:
		opts, excused = append(opts, baton.Wait(0)), append(excused, baton.ErrBusy, baton.ErrUnavailable)
	case 1, 2:
		opts, excused = append(opts, baton.Wait(a.upTo(2*time.Second))), append(excused, baton.ErrBusy, baton.ErrUnavailable)
	case 3, 4, 5:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.upTo(time.Millisecond<<a.rand.IntN(12)))
		defer cancel()
		excused = append(excused, context.DeadlineExceeded)
	}
	err := call(ctx, opts...)
	a.expect(err, append(excused, waits.Err())...)
}

// crowd has several goroutines ask within a moment, so that they gather, are
// neighbours in the queue, and hand the lock off inside the process.
func (a *actor) crowd(names []string) {
	var all sync.WaitGroup
	for i := range 4 {
		member := a.newActor(fmt.Sprint(a.name, "/", i), a.rand.Uint64())
		all.Go(func() {
			time.Sleep(time.Duration(i/2) * member.upTo(GatherLimit))
			member.withPatience(func(ctx context.Context, opts ...baton.Option) error {
				if len(opts) == 0 { // a try may wait for leftovers before it asks
					opts = member.timedJoin()
				}
				return member.take(ctx, "exclusive", names, nil, opts...)
			})
		})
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

// fanOut has several goroutines re-enter a hold, each of them twice over.
func (a *actor) fanOut(ctx context.Context, name string, how []baton.Option) error {
	var all sync.WaitGroup
	var inside atomic.Int32
	errs := make([]error, 3)
	for i := range errs {
		all.Go(func() {
			errs[i] = a.locker.Do(context.WithoutCancel(ctx), name, func(ctx context.Context) error {
				defer inside.Add(-1)
				if inside.Add(1) > 1 && a.Turns {
					a.expect(fmt.Errorf("two goroutines had re-entered %q at the same time", name))
				}
				time.Sleep(2 * time.Millisecond)
				return a.locker.Do(context.WithoutCancel(ctx), name, func(context.Context) error { return nil }, how...)
			}, how...)
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

// take holds the names for a while.
func (a *actor) take(ctx context.Context, mode string, names []string, inner func(context.Context) error, opts ...baton.Option) error {
	var witnesses []*witness
	err := a.locker.DoAll(ctx, names, func(ctx context.Context) error {
		for _, name := range names {
			lock := baton.Held(ctx, name)
			mine := grant{name, lock.Token()}
			if !a.grants.begin(mine) {
				return nil
			}
			defer a.grants.end(mine)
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
