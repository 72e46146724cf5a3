package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
)

func newBreak() *cobra.Command {
	var token int64
	cmd := &cobra.Command{
		Use:   "break NAME [--token N]",
		Short: "Take a lock away from its holders",
		Long: `Release the claims that hold NAME, whoever made them. Waiters keep their places.
With the --token that ls showed, a holder that has come since then is spared.

A holder that is alive learns of it at its next renewal, and may overlap its
successor until then. A dead holder needs no break: its lease lapses.`,
		Example: `  baton break deploy --token 42
  baton break deploy`,
		Args:              oneName,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("token") && token <= 0 {
				return usagef("--token must be a token as baton ls shows it, which is above zero")
			}
			locker, err := openLocker(cmd)
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			result, err := breakHolders(cmd.Context(), locker, args[0], token)
			if err == nil {
				warn(fmt.Sprintf("lock %q: %s", args[0], result))
			}
			return err
		}),
	}
	cmd.Flags().Int64Var(&token, "token", 0, "remove only the holder with token `N`")
	return cmd
}

// breakHolders removes the holder with a token, or all if that is zero, and says
// what it did.
func breakHolders(ctx context.Context, locker *baton.Locker, name string, token int64) (string, error) {
	holders, err := locker.Holders(ctx, name)
	if err != nil || len(holders) == 0 {
		return "nothing removed: nobody holds it", err
	}
	if token != 0 {
		i := slices.IndexFunc(holders, func(c baton.Claim) bool { return c.Token == token })
		if i < 0 {
			return fmt.Sprintf("nothing removed: token %d does not hold it; it is held by %s", token, describeHolders(holders)), nil
		}
		holders = holders[i : i+1]
	}
	removed := true
	if len(holders) == 1 && holders[0].Token != 0 {
		removed, err = locker.BreakToken(ctx, name, holders[0].Token)
	} else {
		err = locker.Break(ctx, name)
	}
	if !removed {
		return "nothing removed: " + describeHolders(holders) + " has just left", err
	}
	return "removed " + describeHolders(holders), err
}
