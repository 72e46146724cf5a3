package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/cmd/baton/internal/nestedrun"
	"github.com/baton/baton/cmd/baton/internal/watchdog"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// reconnectPause is the time between attempts to reach a store that is not up yet.
const reconnectPause = 500 * time.Millisecond

// A runner gets a hold for a subcommand.
type runner struct {
	*runFlags
	names        []string // as they were typed; with a handle, unknown until it is attached
	store        string
	signals      chan os.Signal
	log          *journal
	line         waitLine
	notice       graceNotice
	deadline     *deadline
	startsNoWork bool          // it only renews or releases
	locker       *baton.Locker // nil until it is needed
}

// A stage adds one part to a hold.
type stage func(context.Context, *hold) error

func newRunner(cmd *cobra.Command, flags *runFlags, names ...string) (r *runner, err error) {
	if err := flags.settle(); err != nil {
		return nil, err
	}
	r = &runner{runFlags: flags, signals: make(chan os.Signal, 8), deadline: newDeadline(flags.graceWithin)}
	r.notice.say = r.line.say
	for _, name := range names {
		if err := refuseStrayCharacters("the lock name", name); err != nil {
			return nil, err
		}
		if !slices.Contains(r.names, name) {
			r.names = append(r.names, name)
		}
	}
	if r.store, err = storeURL(cmd); err != nil {
		return nil, err
	}
	if err := refuseMemory(r.store); err != nil {
		return nil, err
	}
	if !flags.set.Changed("owner") && !flags.set.Changed("held") { // so that status sees a script as one owner
		r.owner = cmp.Or(nestedrun.OuterOwner(r.store), r.owner)
	}
	if flags.set.Changed("log") {
		r.log, err = openJournal(flags.logFile)
	}
	return r, err
}

// close lets the claim of an interrupted wait be removed.
func (r *runner) close() {
	if r.locker != nil {
		_ = r.locker.Close()
	}
}

// await takes a hold through its stages, unless a signal comes first.
func (r *runner) await(ctx context.Context, stages ...stage) (*hold, error) {
	watchdog.Notify(r.signals)
	h := newHold()
	r.record(h, "wait", nil)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(h.ctx, func() { cancel(context.Cause(h.ctx)) })()
	wipe := r.line.show(ctx, r.names)
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; i < len(stages) && err == nil; i++ {
			err = stages[i](ctx, h)
		}
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	select {
	case <-done:
	case sig := <-r.signals:
		cancel(nil)
		<-done
		err = signalExit(sig)
	}
	wipe()
	switch {
	case err == nil:
		r.record(h, "grant", nil)
		return h, nil
	case errors.Is(err, lastrun.ErrSkipped):
		r.record(h, "skip", nil)
	case errors.Is(err, baton.ErrLost):
		r.record(h, "loss", err)
	default:
		r.record(h, "give-up", err)
	}
	_ = h.release()
	return nil, r.explain(err)
}

func signalExit(sig os.Signal) error {
	return &exitError{code: exitSignal + int(sig.(syscall.Signal))}
}

// release ends a hold, and logs how. lost is a loss that is known already; the
// lock's own account of it is preferred.
func (r *runner) release(h *hold, lost error) error {
	err := h.release()
	if lost != nil && !errors.Is(err, baton.ErrLost) {
		err = lost
	}
	switch {
	case errors.Is(err, baton.ErrLost):
		r.record(h, "loss", err)
	case r.detaches:
		r.record(h, "detach", err)
	default:
		r.record(h, "release", err)
	}
	return err
}

// connect opens the store. Within --wait it tries again while the store is
// unavailable, and the time for that counts as waited.
func (r *runner) connect(ctx context.Context) error {
	if r.locker != nil {
		return nil
	}
	began := time.Now()
	var limit time.Time
	if r.limited() || r.handle != "" {
		limit = began.Add(cmp.Or(r.wait, openTimeout))
	}
	told := false
	say := func(why string) {
		if !told {
			r.line.say(why)
		}
		told = true
	}
	err := r.open(ctx, limit, say)
	if err == nil && told {
		r.spend(began)
	}
	if !errors.Is(err, baton.ErrUnavailable) || r.wait == 0 {
		return err
	}
	ctx, cancel := context.WithDeadline(ctx, began.Add(r.wait))
	defer cancel()
	for errors.Is(err, baton.ErrUnavailable) && !storekit.IsNotNow(err) { // that has been waited for
		if !storekit.Pause(ctx, reconnectPause) {
			return err
		}
		if next := r.open(ctx, limit, say); next == nil || ctx.Err() == nil {
			err = next
		}
	}
	r.spend(began)
	return err
}

// open returns when ctx ends, although a store's client may not. The attempt
// then ends with the process, having claimed nothing.
func (r *runner) open(ctx context.Context, limit time.Time, say func(string)) error {
	d, err := storekit.Await(ctx, nil, func() (driver.Driver, error) { return openWithin(ctx, r.store, limit, say) })
	switch {
	case errors.Is(err, storekit.ErrNoAnswer) && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return err
	case r.startsNoWork:
		d = newUpkeep(d)
	}
	r.locker, err = newLocker(d, append(r.defaults(), baton.Logger(slog.New(&r.notice)))...)
	return err
}

// lock takes the names that the hold still lacks, all or none.
func (r *runner) lock(ctx context.Context, h *hold) error {
	names := slices.DeleteFunc(slices.Clone(r.names), func(name string) bool { return h.tokens[name] != 0 })
	if len(names) == 0 {
		return nil
	}
	if err := r.connectToLock(ctx); err != nil {
		return err
	}
	if r.any || r.weight > 1 {
		return r.lockInPool(ctx, h)
	}
	inside, err := h.enter(ctx, func(ctx context.Context, work func(context.Context)) error {
		return r.locker.DoAll(ctx, names, func(ctx context.Context) error {
			work(ctx)
			return nil
		}, append(r.options(), r.observer())...)
	})
	if err != nil {
		return err
	}
	for _, name := range names {
		h.tokens[name] = baton.Held(inside, name).Token()
	}
	return nil
}

func (r *runner) observer() baton.Option {
	return baton.Observe(func(_ context.Context, e baton.Event) { r.follow(e) })
}

// follow keeps the wait line and the deadline up to date.
func (r *runner) follow(e baton.Event) {
	switch e.Kind {
	case baton.EventAsked, baton.EventQueued:
		r.line.place.Store(&place{r.locker, e.Name, e.Token})
	case baton.EventGranted, baton.EventRenewed:
		r.deadline.extend(e)
	case baton.EventLost, baton.EventRevoked:
		r.deadline.stopBy(e.Name, e.StopBy)
	}
}
