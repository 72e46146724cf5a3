package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/watchdog"
	"github.com/baton/baton/internal/storekit"
)

// reconnectPause is the time between attempts to reach a store that is not up yet.
const reconnectPause = 500 * time.Millisecond

// A runner gets a hold for a subcommand.
type runner struct {
	*runFlags
	names    []string // as they were typed; with a handle, unknown until it is attached
	store    string
	signals  chan os.Signal
	log      *journal
	line     waitLine
	deadline deadline
	locker   *baton.Locker // nil until it is needed
}

// A stage adds one part to a hold.
type stage func(context.Context, *hold) error

func newRunner(cmd *cobra.Command, flags *runFlags, names ...string) (r *runner, err error) {
	if err := flags.settle(); err != nil {
		return nil, err
	}
	r = &runner{runFlags: flags, signals: make(chan os.Signal, 8), deadline: deadline{grace: flags.graceWithin}}
	for _, name := range names {
		if !slices.Contains(r.names, name) {
			r.names = append(r.names, name)
		}
	}
	if r.store, err = storeURL(cmd); err != nil {
		return nil, err
	}
	if strings.HasPrefix(strings.ToLower(r.store), "memory:") {
		return nil, usagef(`a lock in memory would exclude no other process; use the store "local"`)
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
	case errors.Is(err, errDoneAlready):
		r.record(h, "skip", nil)
	case errors.Is(err, baton.ErrLost):
		r.record(h, "loss", err)
	default:
		r.record(h, "give-up", err)
	}
	_ = h.release(false)
	return nil, r.explain(err)
}

func signalExit(sig os.Signal) error {
	return &exitError{code: exitSignal + int(sig.(syscall.Signal))}
}

// release ends a hold, and logs how. lost is a loss that is known already; the
// lock's own account of it is preferred.
func (r *runner) release(h *hold, succeeded bool, lost error) error {
	err := h.release(succeeded)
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
	err := r.open(ctx)
	if !errors.Is(err, baton.ErrUnavailable) || r.wait == 0 {
		return err
	}
	ctx, cancel := context.WithDeadline(ctx, began.Add(r.wait))
	defer cancel()
	for errors.Is(err, baton.ErrUnavailable) {
		if !storekit.Pause(ctx, reconnectPause) {
			return err
		}
		if next := r.open(ctx); next == nil || ctx.Err() == nil {
			err = next
		}
	}
	r.wait = max(0, r.wait-time.Since(began))
	return err
}

// open returns when ctx ends, although a store's client may not. The attempt
// then ends with the process, having claimed nothing.
func (r *runner) open(ctx context.Context) error {
	var locker *baton.Locker
	defaults := r.defaults()
	done := make(chan error, 1)
	go func() {
		var err error
		locker, err = open(ctx, r.store, defaults...)
		done <- err
	}()
	select {
	case err := <-done:
		r.locker = locker
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lock takes the names that the hold still lacks, all or none.
func (r *runner) lock(ctx context.Context, h *hold) error {
	names := slices.DeleteFunc(slices.Clone(r.names), func(name string) bool { return h.tokens[name] != 0 })
	if len(names) == 0 {
		return nil
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	inside, err := h.enter(ctx, func(ctx context.Context, work func(context.Context) bool) error {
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
	return baton.Observe(func(_ context.Context, e baton.Event) {
		switch e.Kind {
		case baton.EventAsked, baton.EventQueued:
			r.line.place.Store(&place{r.locker, e.Name, e.Token})
		case baton.EventGranted, baton.EventRenewed:
			r.deadline.extend(e)
		}
	})
}
