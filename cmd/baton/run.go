package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/watchdog"
	"github.com/spf13/cobra"
)

func newRun() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] NAME -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Wait for the lock NAME, run COMMAND, and release the lock when it ends.

The command gets BATON_NAME and the fencing token BATON_TOKEN. If the lock is
lost, or baton is killed or stopped, the command and its descendants get SIGTERM
and then SIGKILL before the lease can end. A duration is 1m30s or plain seconds.

The exit code is the command's own, or 128 plus its signal, or:
  64 usage   69 store unavailable or refusing   75 busy   76 lock lost
  126 cannot run the command   127 command not found`,
		Example: `  # One deploy at a time, first come first served.
  baton run deploy -- ./deploy.sh

  # A cron job on many hosts that must run on one.
  baton run -n -E 0 --min-hold 10m nightly -- ./report.sh

  # At most three at once; give up after five minutes.
  baton run --limit 3 -w 5m builds -- make`,
		Args: runArgs,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			err := run(cmd, &flags, args[0], args[1:])
			if errors.Is(err, baton.ErrBusy) {
				if flags.busyCode == 0 {
					return nil // nothing is wrong, and cron would mail a message
				}
				return &exitError{flags.busyCode, err}
			}
			return err
		}),
	}
	flags.define(cmd.Flags())
	return cmd
}

// A runner is one "baton run".
type runner struct {
	*runFlags
	name, store string
	signals     chan os.Signal
	dog         *watchdog.Watchdog
	locker      *baton.Locker // nil until it is needed
}

func run(cmd *cobra.Command, flags *runFlags, name string, argv []string) error {
	if err := flags.settle(); err != nil {
		return err
	}
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // a shell follows such a PATH too
		return cannotRun(argv[0], err)
	}
	r := &runner{runFlags: flags, name: name, signals: make(chan os.Signal, 8)}
	if r.store, err = storeURL(cmd); err != nil {
		return err
	}
	if strings.HasPrefix(strings.ToLower(r.store), "memory:") {
		return usagef(`a lock in memory would exclude no other process; use the store "local"`)
	}
	// It starts up while the store is asked.
	if r.dog, err = watchdog.Start(r.grace); err != nil {
		return &exitError{exitCannotRun, err}
	}
	watchdog.Notify(r.signals)
	defer func() {
		if r.locker != nil {
			_ = r.locker.Close() // lets the claim of an interrupted wait be removed
		}
	}()
	h, err := r.await(cmd.Context())
	if err != nil {
		r.dog.Close()
		return err
	}
	return r.supervise(h, watchdog.Command{Path: path, Args: argv, Env: environ(h)})
}

// await gets the hold, unless a signal comes first.
func (r *runner) await(ctx context.Context) (*hold, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var h *hold
	done := make(chan error, 1)
	go func() {
		var err error
		h, err = r.acquire(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return h, err
	case sig := <-r.signals:
		cancel()
		if <-done == nil {
			_ = h.release()
		}
		return nil, &exitError{code: exitSignal + int(sig.(syscall.Signal))}
	}
}

// supervise runs the command, and releases the hold when nothing uses it.
func (r *runner) supervise(h *hold, command watchdog.Command) error {
	ended := r.dog.Begin(command)
	var outcome watchdog.Outcome
	var unused <-chan struct{}
	for busy := true; busy; {
		select {
		case sig := <-r.signals:
			r.dog.Signal(sig)
		case outcome = <-ended:
			unused, busy = h.drain(), outcome.Err == nil
		case <-unused:
			busy = false
		case <-h.ctx.Done():
			r.dog.Stop()
			warn(context.Cause(h.ctx).Error()) // now, since it explains what the command prints next
			r.dog.Close()
			_ = h.release()
			return &exitError{code: exitLost}
		}
	}
	r.dog.Close()
	err := h.release()
	switch {
	case errors.Is(err, baton.ErrLost):
		return err
	case errors.Is(outcome.Err, watchdog.ErrStopped), errors.Is(outcome.Err, watchdog.ErrDied):
		return fmt.Errorf("lock %q: %w: %w", r.name, baton.ErrLost, outcome.Err)
	case outcome.Err != nil:
		return cannotRun(command.Args[0], outcome.Err)
	}
	// A release that the store refuses is worth a message, but the work is done.
	return &exitError{outcome.Code, err}
}

// environ replaces the variables of an enclosing run, since not every program
// takes the last of two values.
func environ(h *hold) []string {
	env := os.Environ()
	for _, entry := range append(h.env, "BATON_NAME="+h.name, "BATON_TOKEN="+strconv.FormatInt(h.token, 10)) {
		key, _, _ := strings.Cut(entry, "=")
		env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, key+"=") })
		env = append(env, entry)
	}
	return env
}

func cannotRun(program string, err error) error {
	code := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	for errors.Unwrap(err) != nil { // the wrappers repeat the name
		err = errors.Unwrap(err)
	}
	return &exitError{code, fmt.Errorf("cannot run %q: %w", program, err)}
}
