package pool

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/storekit"
)

const (
	// A member that has less than its share looks for free shards, less often while it finds none.
	firstLook, slowestLook = 100 * time.Millisecond, 2 * time.Second
	// A function that has returned is run again, less often while it fails.
	firstRerun, slowestRerun = time.Second, time.Minute
	// regroup is the time for the other members to come back after an outage. The
	// first would otherwise take every shard, only to give most of them up.
	regroup = time.Second
)

// Spread shares the shards evenly among the group's live members, and runs fn for
// each that is this member's, until ctx ends. It goes on through outages, and ignores
// [baton.Wait] and [baton.MinHold]. It returns when every fn has, with an error that
// matches ctx.Err(), unless the Locker was closed or the store refused it first.
//
// fn runs under the exclusive lock group + "/" + shard, and should work until its
// context ends. A shard moves only after its fn has returned, or its hold is lost. If fn
// returns early, the member keeps the shard and runs fn again after a pause. An error
// or a panic is logged to [slog.Default], and makes the pause grow, up to a minute.
//
// The order of the shards does not matter, and one that is given twice counts once.
// While members have different lists, every shard still has one worker, but only
// members with the same list even out their shares.
func Spread(ctx context.Context, l *baton.Locker, group string, shards []string, fn func(ctx context.Context, shard string) error, opts ...baton.Option) error {
	shards = distinct(shards)
	if group == "" || len(shards) == 0 || shards[0] == "" {
		return fmt.Errorf("baton: %w call of Spread: it needs a group and at least one shard, and no name may be empty", baton.ErrInvalid)
	}
	m := &member{
		locker: l, prefix: group + "/", fn: fn, opts: with(opts, baton.MinHold(0)),
		workers: map[string]context.CancelFunc{}, leaving: map[string]bool{}, ended: make(chan ending, len(shards)),
	}
	for _, shard := range shards {
		m.names = append(m.names, m.prefix+shard)
	}
	list := sha256.Sum256(fmt.Appendf(nil, "%x", shards))
	m.roster = fmt.Sprintf("%s.members-%x", group, list[:8])
	if err := check(l, "Spread", append([]string{m.roster}, m.names...), m.opts); err != nil {
		return err
	}
	defer m.running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for pause := time.Duration(0); ; pause = regroup {
		if err := m.serve(ctx, pause); err != nil {
			return err
		}
		storekit.Pause(ctx, firstLook)
	}
}

// A member is one call of Spread.
//
// Members hold the roster's name as a shared lock, and watch its holders. A member's
// place among them says how many shards it should have, but not which. It gives up
// those that are too many, and takes free ones while it has too few. So no shard moves
// that need not, and at rest there is nothing to do but renew and watch.
type member struct {
	locker *baton.Locker
	roster string // it has a hash of the list, since shares add up only among members with one list
	prefix string
	names  []string // of the shards' locks
	fn     func(context.Context, string) error
	opts   []baton.Option

	workers map[string]context.CancelFunc // by name; they count towards the share
	leaving map[string]bool               // workers that were told to stop
	ended   chan ending
	running sync.WaitGroup
}

type ending struct {
	name string
	err  error
}

// A seat is a place among the members, the oldest first.
type seat struct{ rank, of int }

// share never grows when a member joins, and never shrinks when one leaves.
func (s seat) share(shards int) int { return (shards - s.rank + s.of - 1) / s.of }

func final(err error) bool { return storekit.IsFinal(err) || errors.Is(err, baton.ErrClosed) }

// serve joins the group, and keeps to its share after a pause. It returns nil when the
// membership has ended. The workers go on, since each has a hold of its own.
func (m *member) serve(ctx context.Context, pause time.Duration) error {
	membership, err := m.locker.Lock(ctx, m.roster, with(m.opts, baton.Shared(), baton.MaxHold(0), baton.Wait(math.MaxInt64))...)
	if err != nil {
		return err
	}
	defer func() { _ = membership.Unlock(ctx) }()
	term, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(membership.Context(), func() { end(nil) })()
	seats := make(chan seat)
	m.running.Go(func() {
		storekit.Pause(term, pause)
		end(m.watch(term, membership.Token(), seats))
	})

	var at seat
	var look <-chan time.Time
	for share, misses := 0, 0; ; {
		select {
		case at = <-seats:
			share, misses, look = at.share(len(m.names)), 0, time.After(0)
			m.shed(share)
		case <-look:
			look, misses = nil, misses+1
			if found, err := m.fill(ctx, term, at, share); final(err) {
				return err
			} else if found {
				misses = 0
			}
		case e := <-m.ended:
			delete(m.workers, e.name)
			delete(m.leaving, e.name)
			if final(e.err) {
				return e.err
			}
		case <-term.Done():
			if err := context.Cause(term); ctx.Err() == nil && final(err) {
				return err
			}
			return nil
		}
		if look == nil && len(m.workers) < share {
			look = time.After(storekit.Backoff(misses, firstLook, slowestLook))
		}
	}
}

// watch sends the seat of the member with this token, after each change of the group.
func (m *member) watch(ctx context.Context, token int64, seats chan<- seat) error {
	for members, err := range m.locker.Watch(ctx, m.roster) {
		if final(err) {
			return err
		}
		members = slices.DeleteFunc(members, func(c baton.Claim) bool { return c.Released })
		if rank := slices.IndexFunc(members, func(c baton.Claim) bool { return c.Token == token }); rank >= 0 {
			select {
			case seats <- seat{rank, len(members)}:
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// shed stops the workers that are above the share.
func (m *member) shed(share int) {
	for name, stop := range m.workers {
		if len(m.workers) <= share {
			return
		}
		stop()
		delete(m.workers, name)
		m.leaving[name] = true
	}
}

// fill starts workers on free shards, up to the share, and reports whether it found any.
func (m *member) fill(ctx, term context.Context, at seat, share int) (found bool, _ error) {
	if len(m.workers) >= share {
		return false, nil
	}
	claims, err := m.locker.List(term, m.prefix)
	if err != nil {
		return false, err
	}
	taken := map[string]bool{}
	for _, c := range claims {
		taken[c.Name] = true
	}
	free := slices.DeleteFunc(slices.Clone(m.names), func(name string) bool { return taken[name] || m.leaving[name] || m.workers[name] != nil })
	from := len(free) * at.rank / at.of // members that look at the same time try different shards
	for i := range min(len(free), share-len(m.workers)) {
		m.start(ctx, free[(from+i)%len(free)])
	}
	return len(free) > 0, nil
}

func (m *member) start(ctx context.Context, name string) {
	ctx, stop := context.WithCancel(ctx)
	m.workers[name] = stop
	m.running.Go(func() {
		e := ending{name: name}
		defer func() { m.ended <- e }()
		defer stop()
		e.err = m.locker.Do(ctx, name, func(ctx context.Context) error {
			m.work(ctx, name)
			return nil
		}, with(m.opts, baton.Wait(0))...)
	})
}

// work runs the function until ctx ends.
func (m *member) work(ctx context.Context, name string) {
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		err := m.call(ctx, name[len(m.prefix):])
		if err == nil || time.Since(began) > slowestRerun {
			failures = 0
		}
		pause := storekit.Backoff(failures, firstRerun, slowestRerun)
		if stopped := errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)); err != nil && !stopped {
			slog.ErrorContext(ctx, "baton: the function of a shard failed", "lock", name, "error", err)
			failures++
		}
		storekit.Pause(ctx, pause)
	}
}

// call turns a panic into an error. One bad shard would otherwise end each member in turn.
func (m *member) call(ctx context.Context, shard string) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return m.fn(ctx, shard)
}
