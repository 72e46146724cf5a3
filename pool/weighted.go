package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton"
)

// MaxWeight is the greatest weight that [Weighted] takes. Each place is a claim in the store.
const MaxWeight = 100

const (
	// gateWait is the time that the gate gets, however short the Wait is. A caller
	// that is passing it says nothing about whether there is room.
	gateWait = time.Second
	// firstAnswer is the time that [baton.Wait] promises the store for its first answer.
	firstAnswer = 500 * time.Millisecond
	// gateStem is as much of a name as its gate has. Names that share a gate lose nothing but time.
	gateStem = 500
)

// errDisorder ends an attempt whose claims may be mixed with another caller's.
var errDisorder = errors.New("the claims have lost their order")

// A weightKey finds, in a context, the weight that a hold stands for.
type weightKey struct {
	locker *baton.Locker
	name   string
	token  int64
}

// Weighted runs fn while it holds weight of the name's limit places. Callers with
// [baton.Limit] count as weight 1, and all are served in the order of their arrival.
// It is otherwise [baton.Locker.Do], and the loss of one place is the loss of all. If
// its claims lapse while it waits, it queues again, and its [baton.Wait] begins anew.
//
// While its claims join the queue, it holds the exclusive lock name + ".gate".
//
// If ctx carries a hold on the name, Weighted re-enters it, or fails with
// [baton.ErrInvalid] if that has fewer places. To get more places, use [baton.Disown].
func Weighted(ctx context.Context, l *baton.Locker, name string, weight, limit int, fn func(context.Context) error, opts ...baton.Option) error {
	if err := check(l, "Weighted", []string{name}, opts); err != nil {
		return err
	}
	if weight < 1 || weight > min(limit, MaxWeight) {
		return fmt.Errorf("baton: lock %q: %w weight %d: it must be from 1 to the limit, which is %d, and %d at most",
			name, baton.ErrInvalid, weight, limit, MaxWeight)
	}
	counted := with(opts, baton.Limit(limit))
	if weight == 1 {
		return l.Do(ctx, name, fn, counted...)
	}
	if reenters(ctx, l, name) {
		return l.Do(ctx, name, func(ctx context.Context) error {
			outer := baton.Held(ctx, name)
			if has, _ := ctx.Value(weightKey{l, name, outer.Token()}).(int); has < weight && !outer.Exclusive() {
				return fmt.Errorf("baton: lock %q: %w weight %d inside a hold of weight %d, which could wait for itself; unlock that first",
					name, baton.ErrInvalid, weight, max(has, 1))
			}
			return fn(ctx)
		}, counted...)
	}
	for {
		t := taker{locker: l, name: name, weight: weight, limit: limit, opts: opts, news: make(chan step, 2*weight)}
		if again, err := t.run(ctx, fn); !again {
			return err
		}
	}
}

// A taker is one attempt to take several places.
//
// Each place is a counted claim, so the store keeps the limit whatever else goes wrong.
// A gate, which is held only while the claims join the queue, keeps those of two takers
// apart. Otherwise each could hold a part, and wait for the other's.
type taker struct {
	locker        *baton.Locker
	name          string
	weight, limit int
	opts          []baton.Option

	news    chan step
	bids    []*bid
	granted int
}

// run reports whether the attempt must be made again. fn has not run then.
func (t *taker) run(ctx context.Context, fn func(context.Context) error) (again bool, err error) {
	all, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	if err := t.take(all, on(baton.EventLost, func(e baton.Event) { lose(e.Err) })); err != nil {
		_ = withdraw(t.bids...)
		if all.Err() != nil && ctx.Err() == nil {
			return false, context.Cause(all) // a loss, and no cancellation by the caller
		}
		return errors.Is(err, errDisorder), err
	}
	defer func() { err = join(err, withdraw(t.bids...)) }()
	counted := with(t.opts, baton.Limit(t.limit))
	for _, b := range t.bids[1:] { // re-entering gives each place the MinHold
		lock, err := t.locker.Lock(b.held, t.name, counted...)
		if err != nil {
			return false, err
		}
		defer func() { _ = lock.Unlock(ctx) }() // its bid reports a loss
	}
	return false, t.locker.Do(t.bids[0].held, t.name, func(ctx context.Context) error {
		return fn(context.WithValue(ctx, weightKey{t.locker, t.name, baton.Held(ctx, t.name).Token()}, t.weight))
	}, counted...)
}

// take returns nil when every place is held.
func (t *taker) take(ctx context.Context, onLoss baton.Option) error {
	// A Locker does not tell its Wait. So the first bid begins to wait now, and is kept
	// from the store until the gate is held. Its Wait is then that of the whole call.
	passed := make(chan struct{})
	pass := sync.OnceFunc(func() { close(passed) })
	defer pass()
	t.add(ctx, onLoss, on(baton.EventAsked, func(baton.Event) { <-passed }))
	gate, err := t.lockGate(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = gate.Unlock(ctx) }()
	pass()
	began := time.Now()
	err = t.await(t.bids[0])
	if errors.Is(err, baton.ErrUnavailable) && time.Since(began) < firstAnswer { // the gate used its time up
		err = withdraw(t.bids...)
		t.bids, t.opts = nil, with(t.opts, baton.Wait(time.Nanosecond)) // a try would sit through an outage
	}
	for err == nil && len(t.bids) < t.weight {
		err = t.await(t.add(ctx, onLoss))
	}
	if err == nil && errors.Is(gate.Unlock(ctx), baton.ErrLost) && t.granted < t.weight {
		return errDisorder
	}
	for err == nil && t.granted < t.weight {
		err = t.await(nil)
	}
	return err
}

// add bids for the next place. Its limit leaves room for the places that follow, so
// that all are granted together, and a MinHold or MaxHold counts from one moment.
func (t *taker) add(ctx context.Context, more ...baton.Option) *bid {
	following := t.weight - len(t.bids) - 1
	b := place(ctx, t.locker, t.name, t.news, with(t.opts, append(more, baton.Limit(t.limit-following))...))
	t.bids = append(t.bids, b)
	return b
}

// await reads the news up to the next step of b, or with nil of any bid.
func (t *taker) await(b *bid) error {
	for {
		s := <-t.news
		switch s.kind {
		case granted:
			t.granted++
		case requeued:
			return errDisorder
		case failed:
			return s.err
		}
		if b == nil || s.bid == b {
			return nil
		}
	}
}

func (t *taker) lockGate(ctx context.Context) (*baton.Lock, error) {
	name := strings.ToValidUTF8(t.name[:min(len(t.name), gateStem)], "") + ".gate"
	opts, began := with(t.opts, baton.MinHold(0), baton.MaxHold(0)), time.Now()
	gate, err := t.locker.Lock(ctx, name, opts...)
	if rest := gateWait - time.Since(began); errors.Is(err, baton.ErrBusy) && rest > 0 {
		return t.locker.Lock(ctx, name, with(opts, baton.Wait(rest))...)
	}
	return gate, err
}
