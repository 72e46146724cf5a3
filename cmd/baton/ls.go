package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/spf13/cobra"
)

func newLs() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "Show who holds locks and who waits",
		Long:  "Show the claims on the names that begin with PREFIX, in queue order.",
		Example: `  baton ls
  baton ls deploy/ --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			locker, err := openLocker(cmd)
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			claims, err := locker.List(cmd.Context(), strings.Join(args, ""))
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd.OutOrStdout(), claims)
			}
			return printClaims(cmd.OutOrStdout(), claims, locker.Driver().Features(), time.Now())
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON array")
	return cmd
}

func printClaims(w io.Writer, claims []baton.Claim, features driver.Features, now time.Time) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "NAME\tSTATE\tMODE\tTOKEN\tOWNER\tFOR\tEXPIRES")
	for _, c := range claims {
		state, mode, token, owner, since, expires := c.State, c.Mode, "-", "-", "-", "-"
		if c.Limit > 0 {
			mode += "/" + strconv.Itoa(c.Limit)
		}
		if c.Token != 0 {
			token = strconv.FormatInt(c.Token, 10)
		}
		if c.Owner != "" {
			owner = label(c.Owner)
		}
		if c.Released {
			state = "min-hold" // its owner has finished
		}
		if !c.Since.IsZero() {
			since = age(c, features, now)
		}
		if !c.Expires.IsZero() {
			expires = "in " + span(c.Expires.Sub(now))
		} else if !features.Fair { // a claim in a queue always has a lease, even if the store does not show it
			expires = "no expiry"
		}
		_, _ = fmt.Fprintln(table, strings.Join([]string{label(c.Name), state, mode, token, owner, since, expires}, "\t"))
	}
	return table.Flush()
}

// age is how long a claim has been in its state. Where the store knows only when
// a holder joined the queue, that is an upper bound.
func age(c baton.Claim, features driver.Features, now time.Time) string {
	if c.State == "holding" && !features.GrantTime {
		return "<=" + span(now.Sub(c.Since))
	}
	return span(now.Sub(c.Since))
}
