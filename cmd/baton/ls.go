package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/overview"
	"github.com/baton/baton/driver"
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
			claims, err := overview.List(cmd.Context(), locker.Driver(), strings.Join(args, ""))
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

func printClaims(w io.Writer, claims []overview.Claim, features driver.Features, now time.Time) error {
	rows := [][]string{{"NAME", "STATE", "MODE", "TOKEN", "OWNER", "FOR", "EXPIRES"}}
	noted := false
	for _, c := range claims {
		state, mode, token, owner, expires := c.State, c.Mode, "-", "-", "-"
		if c.Limit > 0 {
			mode += "/" + strconv.Itoa(c.Limit)
		}
		if c.Token != 0 {
			token = strconv.FormatInt(c.Token, 10)
		}
		if c.Owner != "" {
			owner = label(c.Owner)
		}
		if mayBeBroken(c.Claim) && !c.Expires.IsZero() {
			state = "ending"
		} else if c.Released {
			state = "min-hold"
		}
		if !c.Expires.IsZero() {
			expires = "in " + span(c.Expires.Sub(now))
		} else if !features.Fair { // a claim in a queue always has a lease, even if the store does not show it
			expires = "no expiry"
		}
		row := []string{label(c.Name), state, mode, token, owner, age(c.Claim, features, now), expires}
		if text := note(c); text != "" {
			row, noted = append(row, text), true
		}
		rows = append(rows, row)
	}
	if noted {
		rows[0] = append(rows[0], "NOTE")
	}
	return printTable(w, rows)
}

func note(c overview.Claim) string {
	switch {
	case mayBeBroken(c.Claim):
		return "broken, or finished with a --min-hold"
	case c.Released || c.Waits() || !c.Handle || !overview.ShowsSteps(c.Name):
		return ""
	case len(c.Steps) == 0:
		return "handle, no step is running"
	}
	return "handle, step running in " + oneLine(strings.Join(c.Steps, ", "))
}

// printTable fills short rows up, since one would break the alignment of the last column.
func printTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t")+strings.Repeat("\t-", len(rows[0])-len(row)))
	}
	return table.Flush()
}

// age is how long a claim has been in its state. Where the store knows only when
// a holder joined the queue, that is an upper bound.
func age(c baton.Claim, features driver.Features, now time.Time) string {
	if c.Since.IsZero() {
		return "-"
	}
	if c.State == "holding" && !features.GrantTime {
		return "<=" + span(now.Sub(c.Since))
	}
	return span(now.Sub(c.Since))
}
