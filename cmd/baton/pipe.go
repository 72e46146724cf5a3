package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
)

// lastChance is how long a wait goes on after the input has closed, so that a
// free lock is still granted to a caller that gave no input at all.
const lastChance = 2 * time.Second

func newHoldCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "hold [flags] NAME",
		Short: "Hold a lock for another program, through a pipe",
		Long: `Wait for the lock NAME, print its token as a line, and hold it until the input
closes. A program in any language can start this with pipes for both streams.

If the lock is lost, hold closes its output at once, and exits with 76. The program
must then stop its work within the grace, and close the input. Nothing stops it
by force.`,
		Example: `  # Hold the lock until Ctrl-D.
  baton hold deploy`,
		Args:              oneName,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              action(func(cmd *cobra.Command, args []string) error { return holdForPipe(cmd, &flags, args[0]) }),
	}
	flags.defineLock(cmd.Flags(), ttlUsage)
	durationVar(cmd.Flags(), &flags.grace, "grace", "", "time that the program needs to stop when the lock is lost (default a tenth of the lease)")
	flags.defineLog(cmd.Flags())
	return cmd
}

func holdForPipe(cmd *cobra.Command, flags *runFlags, name string) error {
	r, err := newRunner(cmd, flags, name)
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // the lock of a parent that has died must be released
	input, closeInput := context.WithCancel(context.Background())
	go func() {
		defer closeInput()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	ctx, abandon := context.WithCancelCause(cmd.Context())
	defer abandon(nil)
	h, err := r.await(ctx, r.reenter, func(ctx context.Context, h *hold) error {
		if len(h.guests) == 0 {
			if err := r.connectToLock(ctx); err != nil {
				return err
			}
		}
		context.AfterFunc(input, func() {
			time.Sleep(lastChance)
			abandon(fmt.Errorf("lock %q: still %w when the input closed", name, baton.ErrBusy))
		})
		return nil
	}, r.takeTurns, r.lock)
	if err != nil {
		r.close()
		return err
	}
	if _, err := fmt.Println(h.tokens[name]); err != nil {
		closeInput()
	}

	// Unless the input closes, the parent may be at work. So the claim is left to
	// lapse, and the rest of its lease is the parent's time to stop.
	select {
	case <-input.Done():
	case <-h.ctx.Done():
		_ = os.Stdout.Close()
		if len(h.guests) == 0 && r.awaitStop(input) {
			break
		}
		r.record(h, "loss", context.Cause(h.ctx))
		return &exitError{exitLost, context.Cause(h.ctx)}
	case sig := <-r.signals:
		_ = os.Stdout.Close()
		select {
		case <-input.Done():
			_ = r.release(h, nil)
			r.close()
		case <-time.After(max(r.grace, r.inherited)):
			r.record(h, "loss", signalExit(sig))
		}
		return signalExit(sig)
	}
	defer r.close()
	return r.release(h, context.Cause(h.ctx))
}

// awaitStop keeps the process alive after a loss, while that keeps a broken claim in
// the way and the program's grace needs it. It reports whether the input has closed.
func (r *runner) awaitStop(input context.Context) bool {
	graceEnd := time.Now().Add(r.deadline.times().Grace)
	var tooLate <-chan time.Time
	for {
		select {
		case <-input.Done():
			return true
		case <-tooLate:
			return false
		case <-r.deadline.moved:
		}
		stopBy := r.deadline.times().StopBy
		if !stopBy.Before(graceEnd) {
			return false
		}
		tooLate = time.After(time.Until(stopBy))
	}
}
