package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/nestedrun"
	"github.com/baton/baton/cmd/baton/internal/watchdog"
	"github.com/baton/baton/internal/storekit/password"
)

func newRun() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] NAME... -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Wait for the lock NAME, run COMMAND, and release the lock when it ends.

The command gets BATON_NAME and the fencing token BATON_TOKEN. If the lock is
lost, or baton is killed or stopped, the command and its descendants get SIGTERM
and then SIGKILL before another holder can begin.

Several names are taken all or none, and BATON_TOKENS is a JSON object of their
tokens. With --any just one of them is taken, and BATON_NAME says which. With
--held there is no NAME. A duration is 1m30s, 7d, PT30S or seconds.

The exit code is the command's own, or 128 plus its signal, or:
  64 usage   69 store unavailable or refusing   75 busy   76 lock lost
  126 cannot run the command   127 command not found`,
		Example: `  # One deploy at a time, first come first served.
  baton run deploy -- ./deploy.sh

  # A cron job on many hosts that must run on one.
  baton run -n -E 0 --min-hold 10m nightly -- ./report.sh

  # At most three at once; give up after five minutes.
  baton run --limit 3 -w 5m builds -- make

  # Four of ten places.
  baton run --limit 10 --weight 4 memory -- make

  # Whichever test database is free.
  baton run --any db-1 db-2 db-3 -- sh -c './test.sh "$BATON_NAME"'

  # Two locks, with no deadlock.
  baton run database search-index -- ./reindex.sh`,
		Args: runArgs,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			return run(cmd, &flags, args[:cmd.ArgsLenAtDash()], args[cmd.ArgsLenAtDash():])
		}),
	}
	flags.defineRun(cmd.Flags())
	return cmd
}

func run(cmd *cobra.Command, flags *runFlags, names, argv []string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // a shell follows such a PATH too
		return cmp.Or(flags.settle(), cannotRun(argv[0], err))
	}
	r, err := newRunner(cmd, flags, names...)
	if err != nil {
		return err
	}
	defer r.close()
	stages := []stage{r.reenter, r.takeTurns, r.lock, r.offer}
	switch {
	case flags.set.Changed("held"):
		stages, r.detaches = []stage{r.attach, r.offer}, true
	case flags.once > 0:
		stages = []stage{r.reenter, r.skipIfDone, r.takeTurns, r.lock, r.guardOnce, r.offer}
	}
	dog, err := watchdog.Start() // it starts up while the store is asked
	if err != nil {
		return &exitError{exitCannotRun, err}
	}
	h, err := r.await(cmd.Context(), stages...)
	if err != nil {
		dog.Close()
		return err
	}
	if len(h.guests) > 0 {
		dog.Close()
		if dog, err = startNestedWatchdog(h.guests); err != nil {
			_ = r.release(h, nil)
			return &exitError{exitCannotRun, err}
		}
	}
	r.deadline.arm(dog)
	return r.supervise(h, dog, watchdog.Command{Path: path, Args: argv, Env: r.environ(h)})
}

// startNestedWatchdog starts one that inherits the connections to the enclosing
// runs. If this process is killed, their holds then last until the command is dead.
func startNestedWatchdog(guests []*nestedrun.Guest) (*watchdog.Watchdog, error) {
	var conns []syscall.Conn
	for _, guest := range guests {
		conns = append(conns, guest.Conn())
	}
	defer password.HoldOff()() // the store is open by now, and may connect again
	return watchdog.Start(conns...)
}

// supervise runs the command, and releases the hold when nothing uses it.
func (r *runner) supervise(h *hold, dog *watchdog.Watchdog, command watchdog.Command) error {
	ended := dog.Begin(command)
	var outcome watchdog.Outcome
	var unused <-chan struct{}
	for busy := true; busy; {
		select {
		case sig := <-r.signals:
			dog.Signal(sig)
		case outcome = <-ended:
			unused, busy = nestedrun.Drain(h.hosts), outcome.Err == nil
		case <-unused:
			busy = false
		case <-h.ctx.Done():
			dog.Stop()
			lost := context.Cause(h.ctx)
			warn(lost.Error()) // now, since it explains what the command prints next
			dog.Close()
			_ = r.release(h, lost)
			return &exitError{code: exitLost}
		}
	}
	dog.Close()
	if errors.Is(outcome.Err, watchdog.ErrStopped) || errors.Is(outcome.Err, watchdog.ErrDied) {
		return r.release(h, fmt.Errorf("lock %q: %w: %w", r.names[0], baton.ErrLost, outcome.Err))
	}
	if outcome.Err == nil {
		h.exit = &outcome.Code
	}
	err := r.release(h, nil)
	switch {
	case errors.Is(err, baton.ErrLost):
		return err
	case outcome.Err != nil:
		return cannotRun(command.Args[0], outcome.Err)
	}
	// A release that the store refuses is worth a message, but the work is done.
	return &exitError{outcome.Code, err}
}

// environ replaces the variables of an enclosing run, since not every program
// takes the last of two values.
func (r *runner) environ(h *hold) []string {
	tokens, _ := json.Marshal(h.tokens) // strings and numbers always encode
	env := os.Environ()
	for _, entry := range []string{
		nestedrun.Env(h.hosts),
		"BATON_NAME=" + r.names[0],
		"BATON_TOKEN=" + strconv.FormatInt(h.tokens[r.names[0]], 10),
		"BATON_TOKENS=" + string(tokens),
	} {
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
