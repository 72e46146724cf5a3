package main

import "github.com/spf13/cobra"

func newBreak() *cobra.Command {
	return &cobra.Command{
		Use:   "break NAME",
		Short: "Take a lock away from its holders",
		Long: `Release the claims that hold NAME, whoever made them. Waiters keep their places.

A holder that is alive learns of it at its next renewal, and may overlap its
successor until then. A dead holder needs no break: its lease lapses.`,
		Example:           "  baton break deploy",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			locker, err := openLocker(cmd)
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			return locker.Break(cmd.Context(), args[0])
		}),
	}
}
