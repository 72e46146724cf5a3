package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/baton/baton"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	defaultTTL = 10 * time.Second
	maxGrace   = 90 * 24 * time.Hour // its lease is within the library's limit
)

// runFlags are the flags of "baton run".
type runFlags struct {
	set *pflag.FlagSet

	noWait, shared               bool
	limit, busyCode              int
	wait                         time.Duration
	ttl, grace, minHold, maxHold time.Duration
	owner                        string
}

func (f *runFlags) define(set *pflag.FlagSet) {
	f.set = set
	set.SortFlags = false
	set.BoolVarP(&f.noWait, "no-wait", "n", false, "give up at once if the lock is busy")
	durationVar(set, &f.wait, "wait", "w", "give up after this long (default: wait without limit)")
	set.BoolVarP(&f.shared, "shared", "s", false, "take a read lock, which holds beside other read locks")
	set.IntVar(&f.limit, "limit", 0, "take one of `N` places of a semaphore")
	durationVar(set, &f.ttl, "ttl", "", "the lease: how long a dead holder blocks others (default 10s, or 4 times the grace)")
	durationVar(set, &f.minHold, "min-hold", "", "leave the name taken for this long after the grant; needs -n or -w")
	durationVar(set, &f.maxHold, "max-hold", "", "stop the command after this long")
	durationVar(set, &f.grace, "grace", "", "time from SIGTERM to SIGKILL when the lock is lost (default a tenth of the lease)")
	set.StringVar(&f.owner, "owner", "", "a `label` for people (default host:pid)")
	set.IntVarP(&f.busyCode, "busy-exit-code", "E", exitBusy, "exit with `N` if the lock is busy")
}

func runArgs(cmd *cobra.Command, args []string) error {
	if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
		return errors.New("write it as: baton run [flags] NAME -- COMMAND [ARG...]")
	}
	return nil
}

// settle checks the flags against each other, and fills in the defaults.
func (f *runFlags) settle() error {
	given := f.set.Changed
	if !given("ttl") {
		f.ttl = max(defaultTTL, 4*min(f.grace, maxGrace))
	}
	if !given("grace") {
		f.grace = f.ttl / 10
	}
	if !given("owner") {
		host, _ := os.Hostname()
		f.owner = fmt.Sprintf("%.60s:%d", host, os.Getpid())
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
	case f.grace > f.ttl/4:
		return usagef("--grace %v does not fit a lease of %v: it may be a quarter of --ttl at most", f.grace, f.ttl)
	}
	return nil
}

// defaults are the options for the Locker, which checks them before it connects.
func (f *runFlags) defaults() []baton.Option {
	// The margin must stay below a third of the lease. What it has beyond the
	// grace is the time for SIGKILL to work, and for the store's clock to be off.
	margin := max(f.ttl/5, f.grace+f.ttl/15)
	opts := []baton.Option{baton.TTL(f.ttl), baton.Margin(margin), baton.MaxHold(f.maxHold), baton.Owner(f.owner)}
	if f.noWait || f.set.Changed("wait") {
		opts = append(opts, baton.Wait(f.wait))
	}
	return opts
}

// options are those that only a single call takes.
func (f *runFlags) options() []baton.Option {
	opts := []baton.Option{baton.MinHold(f.minHold)}
	if f.shared {
		opts = append(opts, baton.Shared())
	}
	if f.set.Changed("limit") {
		opts = append(opts, baton.Limit(f.limit))
	}
	return opts
}

func (f *runFlags) mode() string {
	switch {
	case f.shared:
		return "shared"
	case f.limit > 0:
		return "counted"
	}
	return "exclusive"
}
