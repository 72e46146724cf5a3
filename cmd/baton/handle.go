package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/overview"
	"github.com/baton/baton/internal/holds"
)

// detachTimeout bounds the retries of the last renewal, which would otherwise go on
// for a lease that may be hours long.
const detachTimeout = 30 * time.Second

const pipelineExample = `  HANDLE=$(baton acquire --ttl 15m deploy)
  baton run --held "$HANDLE" -- ./migrate.sh
  baton renew "$HANDLE"
  baton release "$HANDLE"`

func newAcquire() *cobra.Command {
	flags := runFlags{detaches: true}
	cmd := &cobra.Command{
		Use:   "acquire --ttl D [flags] NAME",
		Short: "Take a lock for later commands, and print its handle",
		Long: `Wait for the lock NAME, print a handle, and exit with the lock still held.

Nothing renews the lock between commands, so it lapses --ttl after the last use
of the handle. Whoever has the handle has the hold, on any host.`,
		Example:           pipelineExample,
		Args:              oneName,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              action(func(cmd *cobra.Command, args []string) error { return acquire(cmd, &flags, args[0]) }),
	}
	flags.defineLock(cmd.Flags(), "how long the lock lasts after each use of the handle (required)")
	flags.defineLog(cmd.Flags())
	return cmd
}

func acquire(cmd *cobra.Command, flags *runFlags, name string) error {
	if !flags.set.Changed("ttl") {
		return usagef("acquire needs --ttl: the longest pause between two steps, after which the lock lapses")
	}
	r, err := newRunner(cmd, flags, name)
	if err != nil {
		return err
	}
	defer r.close()
	signal.Ignore(syscall.SIGPIPE) // a handle that nobody reads must be released
	h, err := r.await(cmd.Context(), r.reenter, r.lockAndDetach)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(cmd.OutOrStdout(), r.handle); err != nil {
		r.detaches = false
		_ = r.release(h, nil)
		return fmt.Errorf("print the handle: %w", err)
	}
	r.record(h, "detach", nil)
	return nil
}

func (r *runner) lockAndDetach(ctx context.Context, h *hold) error {
	name := r.names[0]
	if len(h.guests) > 0 {
		return usagef("lock %q: the enclosing run holds it, and its hold has no handle", name)
	}
	if err := r.connectToLock(ctx); err != nil {
		return err
	}
	if !r.locker.Driver().Features().Handles {
		return usagef("this store cannot keep a lock after its holder has exited; use one baton run around all the steps")
	}
	holds.CoreOf(r.locker).ForHandles()
	lock, err := r.locker.Lock(ctx, name, append(r.options(), r.observer())...)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx) // a signal must not strand the claim for its long lease
	if r.handle, err = detach(lock); err != nil {
		_ = lock.Unlock(ctx)
		return err
	}
	h.tokens[name] = lock.Token()
	h.add(ctx, func() error { return r.discard(ctx, baton.MinHold(0)) }) // no step has run
	return nil
}

// discard releases the claim of the handle, if the store still has it.
func (r *runner) discard(ctx context.Context, opts ...baton.Option) error {
	lock, err := r.locker.Attach(ctx, r.handle, append(opts, baton.MaxHold(0), baton.Wait(detachTimeout))...)
	if err != nil {
		return err
	}
	return lock.Unlock(ctx)
}

func detach(lock *baton.Lock) (handle string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), detachTimeout)
	defer cancel()
	return lock.Detach(ctx)
}

func newRenew() *cobra.Command {
	return newHandleCommand("renew", "Restart the lease of a lock that acquire took", runFlags{detaches: true})
}

func newRelease() *cobra.Command {
	return newHandleCommand("release", "Release a lock that acquire took", runFlags{})
}

// newHandleCommand makes a subcommand that attaches a handle and lets go of it.
func newHandleCommand(verb, short string, flags runFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:               verb + " HANDLE",
		Short:             short,
		Long:              short + ".\n\nThe exit code is 76 if the hold has lapsed, was broken or was released,\nand 69 if the store does not answer.",
		Example:           pipelineExample,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one handle, as printed by baton acquire")
			}
			return nil
		},
		RunE: action(func(cmd *cobra.Command, args []string) error {
			flags.handle = args[0]
			r, err := newRunner(cmd, &flags)
			if err != nil {
				return err
			}
			defer r.close()
			r.startsNoWork = true
			h, err := r.await(cmd.Context(), r.attach)
			if err != nil {
				return err
			}
			return r.release(h, nil)
		}),
	}
	durationVar(cmd.Flags(), &flags.wait, "wait", "w", "wait this long for a store that is unavailable")
	flags.defineLog(cmd.Flags())
	return cmd
}

// attach takes over the hold of a handle.
func (r *runner) attach(ctx context.Context, h *hold) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	wait := r.wait
	if !r.detaches {
		wait = r.releaseWait() // not the whole lease, which may be hours
	}
	lock, err := r.locker.Attach(ctx, r.handle, baton.Wait(wait), r.observer(), baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind == baton.EventAsked {
			r.names, r.mode = []string{e.Name}, e.Mode
		}
	}))
	if errors.Is(err, baton.ErrLost) && !r.detaches {
		_ = r.discard(ctx) // a hold that is past its --max-hold is still in the store
	}
	if err != nil {
		return err
	}
	h.tokens[r.names[0]] = lock.Token()
	h.add(lock.Context(), func() error {
		if !r.detaches {
			return r.unlockForSure(lock)
		}
		// Not even a loss is followed by a release: it may be this process's
		// alone, while another step renews the hold and works under it.
		_, err := detach(lock)
		return err
	})
	process := r.owner
	// The label serves the log, and nested runs that spell the store's URL in another way.
	holders, _ := r.locker.Holders(ctx, r.names[0])
	for _, c := range holders {
		if c.Token == lock.Token() {
			r.owner = c.Owner
		}
	}
	if !r.startsNoWork {
		running, end := context.WithCancel(context.Background())
		h.add(h.ctx, func() error {
			end()
			return nil
		})
		overview.ShowStep(running, r.locker, r.names[0], lock.Token(), process)
	}
	return nil
}

// releaseWait is how long "baton release" waits for a store that has gone down.
func (r *runner) releaseWait() time.Duration { return cmp.Or(r.wait, openTimeout) }

// unlockForSure fails unless the store answers. Unlock would leave that to retries in
// the background, which end with the process.
func (r *runner) unlockForSure(lock *baton.Lock) error {
	timeout := time.After(r.releaseWait())
	if err := lock.Unlock(context.Background()); err != nil {
		return err
	}
	released := r.locker.Driver().(*upkeep).released
	select {
	case <-released:
		return nil
	case sig := <-r.signals:
		return signalExit(sig)
	case <-timeout:
	}
	if len(released) > 0 {
		return nil
	}
	return fmt.Errorf("lock %q: %w: the release was not confirmed, so the lock may stay until it lapses; release it again", r.names[0], baton.ErrUnavailable)
}
