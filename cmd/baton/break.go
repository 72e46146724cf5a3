package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// quietBreak is how long a break may take before it says what it waits for.
const quietBreak = 500 * time.Millisecond

type breakFlags struct {
	token int64 // zero for every holder
	force bool
}

func newBreak() *cobra.Command {
	var flags breakFlags
	cmd := &cobra.Command{
		Use:   "break NAME [--token N] [--force]",
		Short: "Take a lock away from its holders",
		Long: `Revoke the claims that hold NAME, whoever made them, and wait until they have gone.
Waiters keep their places. With the --token that ls showed, a holder that has
come since then is spared.

A holder that is alive is told within a few seconds, and nobody else gets the
lock until it has stopped. The claim of a dead holder goes after ten seconds.

With --force the claims go at once, so a live holder overlaps its successor.`,
		Example: `  baton break deploy --token 42
  baton break deploy`,
		Args:              oneName,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("token") && flags.token <= 0 {
				return usagef("--token must be a token as baton ls shows it, which is above zero")
			}
			store, err := storeURL(cmd)
			if err != nil {
				return err
			}
			d, err := openDriver(cmd.Context(), store)
			if err != nil {
				return err
			}
			locker, err := newLocker(&oneLook{Driver: d, listings: map[driver.Query][]driver.Entry{}})
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			say := func(text string) { warn(fmt.Sprintf("lock %q: %s", args[0], text)) }
			result, err := flags.breakHolders(cmd.Context(), locker, args[0], say)
			if err == nil {
				say(result)
			}
			return err
		}),
	}
	cmd.Flags().Int64Var(&flags.token, "token", 0, "break only the holder with token `N`")
	cmd.Flags().BoolVar(&flags.force, "force", false, "remove the claims at once, even if their holders are still at work")
	return cmd
}

// oneLook answers a query with the store's first listing for it. So the holders that
// are broken are the ones that were described, and never a successor. Tokens could
// not ensure that, since not every claim has one.
type oneLook struct {
	driver.Driver
	mu       sync.Mutex
	listings map[driver.Query][]driver.Entry
}

func (d *oneLook) List(ctx context.Context, q driver.Query) (_ []driver.Entry, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	entries, looked := d.listings[q]
	if !looked {
		if entries, err = d.Driver.List(ctx, q); err != nil {
			return nil, err
		}
		d.listings[q] = entries
	}
	return slices.Clone(entries), nil
}

// breakHolders returns what it did.
func (f breakFlags) breakHolders(ctx context.Context, locker *baton.Locker, name string, say func(string)) (string, error) {
	runs, err := locker.Holders(ctx, lastrun.LockOf(name)) // first, so that it shows no successor
	if err != nil {
		return "", err
	}
	holders, err := locker.Holders(ctx, name)
	if err != nil || len(holders) == 0 {
		return "nothing removed: nobody holds it", err
	}
	if f.token != 0 {
		i := slices.IndexFunc(holders, func(c baton.Claim) bool { return c.Token == f.token })
		if i < 0 {
			return fmt.Sprintf("nothing removed: token %d does not hold it; it is held by %s", f.token, describeHolders(holders)), nil
		}
		holders = holders[i : i+1]
	}
	who, removed := describeHolders(holders), true
	if !f.force {
		defer time.AfterFunc(quietBreak, func() {
			say(fmt.Sprintf("waiting for %s to stop; a holder that is not heard from is removed after %v", who, storekit.DefaultGrace))
		}).Stop()
	}
	switch {
	case f.force:
		removed, err = locker.Evict(ctx, name, f.token)
	case len(holders) == 1 && holders[0].Token != 0:
		removed, err = locker.BreakToken(ctx, name, holders[0].Token)
	default:
		err = locker.Break(ctx, name)
	}
	// A dead run with --once has left a second lock, which would keep the next run waiting.
	if err == nil && len(runs) > 0 && slices.ContainsFunc(holders, func(c baton.Claim) bool { return c.Owner == runs[0].Owner }) {
		_, err = locker.Evict(ctx, lastrun.LockOf(name), 0)
	}
	if !removed {
		return "nothing removed: " + who + " has just left", err
	}
	return "removed " + who, err
}
