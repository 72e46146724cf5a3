package pool

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/baton/baton"
)

// stalled is how long Any goes without an answer before it asks for one more name,
// which may be on another server of the store.
const stalled = time.Second

// Any runs fn under whichever name is free, or comes free first. It is otherwise
// [baton.Locker.Do]: one [baton.Wait] bounds the call, and fn's context carries the
// hold and ends when that is lost. A name that is given twice counts once.
//
// If ctx carries a hold on one of the names, Any re-enters it. To get a second name,
// use [baton.Disown].
func Any(ctx context.Context, l *baton.Locker, names []string, fn func(ctx context.Context, name string) error, opts ...baton.Option) (err error) {
	names = distinct(names)
	if err := check(l, "Any", names, opts); err != nil {
		return err
	}
	run := func(ctx context.Context, name string) error {
		return l.Do(ctx, name, func(ctx context.Context) error { return fn(ctx, name) }, opts...)
	}
	for _, name := range names {
		if reenters(ctx, l, name) {
			return run(ctx, name)
		}
	}
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	won, err := first(ctx, l, names, opts)
	if err != nil {
		return err
	}
	defer func() { err = join(err, withdraw(won)) }()
	return run(won.held, won.name)
}

// first returns the bid that is granted first, and withdraws the others.
//
// It asks for one name, and for two more whenever it has to queue. So a free pool
// costs one claim, and a full one few round trips. A try goes through the names one
// by one, since a name that it won and gave back would look busy to another try.
func first(ctx context.Context, l *baton.Locker, names []string, opts []baton.Option) (won *bid, _ error) {
	var bids []*bid
	defer func() { _ = withdraw(slices.DeleteFunc(bids, func(b *bid) bool { return b == won })...) }()
	news := make(chan step, len(names))
	ask := func(n int) {
		for _, name := range names[len(bids):min(len(bids)+n, len(names))] {
			bids = append(bids, place(ctx, l, name, news, opts))
		}
	}
	ask(1)
	taken := map[*bid]bool{}
	var busy error // set once the earliest bid's Wait is over, which is the call's
	for busy == nil || len(taken) < len(names) {
		var silence <-chan time.Time
		if len(bids) < len(names) {
			silence = time.After(stalled)
		}
		select {
		case <-silence:
			ask(1)
		case s := <-news:
			switch {
			case s.kind == granted:
				return s.bid, nil
			case s.kind != failed:
				ask(2)
			case errors.Is(s.err, baton.ErrBusy):
				busy = s.err
				ask(1)
			default:
				return nil, s.err
			}
			taken[s.bid] = true
		}
	}
	if len(names) > 1 {
		busy = fmt.Errorf("%w; none of the %d names is free", busy, len(names))
	}
	return nil, busy
}
