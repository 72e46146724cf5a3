package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/storekit"
)

// A sighting is one line of "baton watch".
type sighting struct {
	Time    time.Time     `json:"time"`
	Name    string        `json:"name"`
	Holders []baton.Claim `json:"holders"`
}

func newWatch() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "watch NAME",
		Short: "Show the holders of a lock as they change",
		Long: `Print a line with the holders of NAME now, and another after each change.

It may skip a holder that came and went, and it goes on through outages.`,
		Example: `  baton watch leader
  baton watch leader --json`,
		Args:              oneName,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			locker, err := openLocker(cmd)
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			show := printSighting
			if asJSON {
				show = printJSONLine
			}
			ctx, stop := context.WithCancel(cmd.Context())
			defer stop()
			onReaderGone(stop)
			for holders, err := range locker.Watch(ctx, args[0]) {
				if errors.Is(err, baton.ErrUnavailable) {
					warn(err.Error())
					continue
				}
				if err == nil {
					err = show(cmd.OutOrStdout(), sighting{time.Now(), args[0], append([]baton.Claim{}, holders...)})
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each line as a JSON object")
	return cmd
}

func printSighting(w io.Writer, s sighting) error {
	state := "free"
	if len(s.Holders) > 0 {
		state = "held by " + describeHolders(s.Holders)
	}
	_, err := fmt.Fprintf(w, "%s %s: %s\n", s.Time.Format(time.RFC3339), label(s.Name), state)
	return err
}

func describeHolders(holders []baton.Claim) string {
	texts := make([]string, len(holders))
	for i, c := range holders {
		if texts[i] = label(c.Owner); c.Owner == "" {
			texts[i] = "an unknown owner"
		}
		if c.Token != 0 {
			texts[i] += fmt.Sprintf(" (token %d)", c.Token)
		}
		if c.Released {
			texts[i] += " for its " + whyKept(c)
		}
	}
	return strings.Join(texts, ", ")
}

// whyKept says why a released claim stays.
func whyKept(c baton.Claim) string {
	if mayBeBroken(c) {
		return "--min-hold or break"
	}
	return "--min-hold"
}

// mayBeBroken cannot be sure, since a store shows a broken claim as it does one near the
// end of its MinHold.
func mayBeBroken(c baton.Claim) bool {
	return c.Released && time.Until(c.Expires) <= storekit.DefaultGrace+time.Second
}
