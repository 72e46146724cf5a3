package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/internal/runonce/results"
)

const (
	defaultTTL = 10 * time.Second
	maxGrace   = 90 * 24 * time.Hour // its lease is within the library's limit
	maxNames   = 100                 // each takes a socket for nested runs

	ttlUsage = "the lease: how long a dead holder blocks others (default 10s, or 4 times the grace)"
)

// runFlags are the flags of "baton run". The other subcommands that hold a lock
// have some of them.
type runFlags struct {
	set *pflag.FlagSet

	noWait, shared, any          bool
	limit, weight, busyCode      int
	wait, once                   time.Duration
	ttl, grace, minHold, maxHold time.Duration
	owner, handle, logFile       string

	inherited time.Duration // the grace of an enclosing run, if no --grace is given
	mode      string        // as in baton.Claim
	detaches  bool          // the lock stays held when the process ends
}

// defineLock defines the flags that say which lock to take, and how long to wait.
func (f *runFlags) defineLock(set *pflag.FlagSet, ttlUsage string) {
	set.BoolVarP(&f.noWait, "no-wait", "n", false, "give up at once if the lock is busy")
	durationVar(set, &f.wait, "wait", "w", "give up after this long (default: wait without limit)")
	set.BoolVarP(&f.shared, "shared", "s", false, "take a read lock, which holds beside other read locks")
	set.IntVar(&f.limit, "limit", 0, "take one of `N` places of a semaphore")
	durationVar(set, &f.ttl, "ttl", "", ttlUsage)
	durationVar(set, &f.minHold, "min-hold", "", "leave the name taken for this long after the grant; needs -n or -w")
	durationVar(set, &f.maxHold, "max-hold", "", "treat the lock as lost this long after the grant")
	set.StringVar(&f.owner, "owner", "", "a `label` for people (default host:pid, or an enclosing run's)")
	set.IntVarP(&f.busyCode, "busy-exit-code", "E", exitBusy, "exit with `N` if the lock is busy")
}

// defineLog defines the flag that every such subcommand has.
func (f *runFlags) defineLog(set *pflag.FlagSet) {
	f.set = set
	set.SortFlags = false
	set.StringVar(&f.logFile, "log", "", "append a JSON line to this `file` for each wait, grant, loss and release; - is stderr")
}

func (f *runFlags) defineRun(set *pflag.FlagSet) {
	f.defineLock(set, ttlUsage)
	set.IntVar(&f.weight, "weight", 1, "take `W` of the places of --limit")
	set.BoolVar(&f.any, "any", false, "take whichever one of the names is free first")
	durationVar(set, &f.grace, "grace", "", "time from SIGTERM to SIGKILL when the lock is lost (default a tenth of the lease)")
	durationVar(set, &f.once, "once", "", "the job's period: exit 0 without running if a successful run began less than 95% of it ago")
	set.StringVar(&f.handle, "held", "", "run under the hold of this `handle` from acquire, and leave it held")
	f.defineLog(set)
}

func runArgs(cmd *cobra.Command, args []string) error {
	given, names := cmd.Flags().Changed, cmd.ArgsLenAtDash()
	switch {
	case given("held") && (names != 0 || len(args) == 0):
		return errors.New("write it as: baton run --held HANDLE -- COMMAND [ARG...]")
	case given("held"):
		for _, flag := range []string{"no-wait", "shared", "limit", "weight", "any", "ttl", "min-hold", "max-hold", "owner", "busy-exit-code", "once"} {
			if given(flag) {
				return fmt.Errorf("--%s does not go with --held, which uses the lock as acquire took it", flag)
			}
		}
	case names < 1 || names == len(args):
		return errors.New("write it as: baton run [flags] NAME -- COMMAND [ARG...]")
	case names > maxNames:
		return fmt.Errorf("%d names are given, and one run takes %d at most", names, maxNames)
	case given("weight") && names > 1:
		return errors.New("--weight takes places of one name")
	case given("once") && (names > 1 || given("shared") || given("limit")):
		return errors.New("--once needs an exclusive lock on one name")
	}
	return cmp.Or(refuseHandles(args[:names]), refuseCommandAsNames(args[:names]))
}

func oneName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("give one lock name, not %d arguments", len(args))
	}
	return refuseHandles(args)
}

// settle checks the flags against each other, and fills in the defaults.
func (f *runFlags) settle() error {
	given := f.set.Changed
	if !given("ttl") {
		f.ttl = max(defaultTTL, holds.LeaseFor(min(f.grace, maxGrace)))
	}
	if !given("grace") {
		f.grace = f.ttl / 10
	}
	if given("held") && !given("grace") {
		f.grace = maxGrace // the handle's lease decides
	}
	if !given("owner") {
		f.owner = ownerOf(os.Getpid())
	}
	f.mode = "exclusive"
	if f.shared {
		f.mode = "shared"
	} else if f.limit > 0 {
		f.mode = "counted"
	}
	switch {
	case f.noWait && given("wait"):
		return usagef("use --no-wait or --wait, not both")
	case f.shared && given("limit"):
		return usagef("use --shared or --limit, not both")
	case f.minHold > 0 && !f.noWait && !given("wait"):
		return usagef("--min-hold needs --no-wait or --wait: without a limit every host would run the command in turn")
	case f.busyCode < 0 || f.busyCode > 255:
		return usagef("--busy-exit-code must be from 0 to 255")
	case holds.LeaseFor(f.grace) > f.ttl && !given("held"):
		return usagef("--grace %v does not fit a lease of %v: it may be a quarter of --ttl at most", f.grace, f.ttl)
	case given("once") && (f.once < time.Millisecond || f.once > results.MaxDuration):
		return usagef("--once must be above zero, from 1ms to 366d")
	}
	return f.settlePool()
}

// ownMargin reports whether the grace needs more than the library's margin.
func (f *runFlags) ownMargin() bool {
	return f.set.Changed("grace") && f.margin() > 0 && !f.set.Changed("held")
}

// graceWithin is the grace for a lease with this margin. The rest of the margin
// is the time for SIGKILL to work, and for the store's clock to be off.
func (f *runFlags) graceWithin(margin time.Duration) time.Duration {
	if f.ownMargin() && margin >= f.margin() { // a provisional lease has less
		return f.grace
	}
	return min(max(f.grace, f.inherited), margin/2)
}

// margin is the one to ask for with ownMargin.
func (f *runFlags) margin() time.Duration { return holds.MarginFor(f.ttl, f.grace) }

// limited reports whether the wait has an end. It is a try if f.wait is zero.
func (f *runFlags) limited() bool { return f.noWait || f.set.Changed("wait") }

// spend counts the time since began as waited. It never turns a wait into a try,
// which would sit through an outage.
func (f *runFlags) spend(began time.Time) {
	if f.wait > 0 {
		f.wait = max(time.Nanosecond, f.wait-time.Since(began))
	}
}

// defaults are the options for the Locker.
func (f *runFlags) defaults() []baton.Option {
	opts := []baton.Option{baton.TTL(f.ttl), baton.MaxHold(f.maxHold), baton.Owner(f.owner)}
	if f.ownMargin() {
		opts = append(opts, baton.Margin(f.margin()))
	}
	return opts
}

// waitOptions are the options for taking the lock, without its mode.
func (f *runFlags) waitOptions() []baton.Option {
	opts := []baton.Option{baton.MinHold(f.minHold)}
	if f.limited() {
		opts = append(opts, baton.Wait(f.wait))
	}
	return opts
}

// options are those for taking the lock.
func (f *runFlags) options() []baton.Option {
	opts := f.waitOptions()
	if f.shared {
		opts = append(opts, baton.Shared())
	}
	if f.set.Changed("limit") {
		opts = append(opts, baton.Limit(f.limit))
	}
	return opts
}

// explain puts the end of a wait in terms of the flags.
func (f *runFlags) explain(err error) error {
	var grace *driver.Grace
	switch {
	case errors.Is(err, lastrun.ErrSkipped), errors.Is(err, baton.ErrBusy) && f.busyCode == 0:
		return &exitError{} // nothing is wrong, and cron would mail a message
	case errors.Is(err, baton.ErrBusy):
		return &exitError{f.busyCode, err}
	case errors.Is(err, baton.ErrInvalid) && f.ownMargin() && strings.Contains(err.Error(), "option Margin("):
		return usagef("--grace %v is too long for this store's leases: %s", f.grace, messageOf(err))
	case errors.Is(err, baton.ErrUnavailable) && errors.As(err, &grace): // a graceNotice has given the reason
		return &exitError{exitUnavailable, errors.New(strings.Replace(err.Error(), grace.Error(), "gave up waiting for it to grant locks", 1))}
	}
	return err
}

// ownerOf is the default label of a process on this host.
func ownerOf(pid int) string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%.60s:%d", host, pid)
}
