package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/rawurl"
	"github.com/baton/baton/internal/storekit"
)

// A diagnosis is what "baton doctor" prints.
type diagnosis struct {
	Store     string          `json:"store"`   // the scheme alone: the rest may be secret
	OK        bool            `json:"ok"`      // locking works
	Verdict   driver.Verdict  `json:"verdict"` // the worst of all steps and findings
	Steps     []step          `json:"steps"`
	RoundTrip float64         `json:"round_trip_ms"`
	Features  map[string]bool `json:"features"`
	Findings  []finding       `json:"findings"`
}

type step struct {
	Name  string  `json:"name"`
	OK    bool    `json:"ok"`
	Took  float64 `json:"ms"`
	Error string  `json:"error,omitempty"`
}

type finding struct {
	Check   string         `json:"check"`
	Verdict driver.Verdict `json:"verdict"`
	Detail  string         `json:"detail"`
	Fix     string         `json:"fix,omitempty"`
}

const failed driver.Verdict = "failed"

var featureNames = []string{"fair", "shared", "counted", "min_hold", "responses", "handles", "strict_release"}

func newDoctor() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that a store locks, and how safely it is set up",
		Long: `Connect, lock, renew, hand over and unlock, on a name of its own. Then show the
round-trip time, what the store supports, and each risk with its fix.
The last line says "ok" only if every check does.

The exit code is 0 if locking works, whatever the risks.`,
		Example: `  baton doctor --store redis://localhost:6379
  baton doctor --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			d := &diagnosis{Features: map[string]bool{}, Findings: []finding{}}
			failure := d.examine(cmd)
			d.OK = failure == nil
			d.Verdict, _ = d.overall()
			show := d.print
			if asJSON {
				show = func(w io.Writer) error { return printJSON(w, d) }
			}
			if err := show(cmd.OutOrStdout()); failure == nil {
				return err
			}
			return failure
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func (d *diagnosis) examine(cmd *cobra.Command) error {
	p := newProbe()
	defer p.close()
	err := d.step(cmd.Context(), "connect", func(ctx context.Context) error {
		store, err := storeURL(cmd)
		if err != nil {
			return err
		}
		if err := p.connect(ctx, store); err != nil {
			return err
		}
		d.Store = rawurl.Split(store).Scheme
		return nil
	})
	if err != nil {
		return err
	}
	// The findings may explain why a later step fails.
	d.inspect(cmd.Context(), p.store)
	if grace := storekit.OpeningGrace(p.store); grace != nil {
		d.Findings = append(d.Findings, finding{Check: "start", Verdict: driver.OK, Detail: grace.Error()})
	}
	for _, s := range []struct {
		name string
		do   func(context.Context) error
	}{{"lock", p.lock}, {"renew", p.renew}, {"hand over", p.handOver}, {"unlock", p.unlock}} {
		if err := d.step(cmd.Context(), s.name, s.do); err != nil {
			// Whatever the cause, such as a lost hold, the store is at fault.
			return &exitError{exitUnavailable, err}
		}
	}
	d.RoundTrip = milliseconds(p.roundTrip)
	return nil
}

func (d *diagnosis) step(ctx context.Context, name string, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	began := time.Now()
	err := do(ctx)
	s := step{Name: name, OK: err == nil, Took: milliseconds(time.Since(began))}
	if err != nil {
		s.Error = messageOf(err)
	}
	d.Steps = append(d.Steps, s)
	return err
}

func (d *diagnosis) inspect(ctx context.Context, store driver.Driver) {
	f := store.Features()
	_, responses := store.(driver.Responses)
	for i, has := range []bool{f.Fair, f.Shared, f.Counted, f.MinHold, responses, f.Handles, f.StrictRelease} {
		d.Features[featureNames[i]] = has
	}
	if examiner, ok := store.(driver.Examiner); ok {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		for _, f := range examiner.Examine(ctx) {
			d.Findings = append(d.Findings, finding(f))
		}
	}
}

func (d *diagnosis) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(verdict driver.Verdict, what, detail string) {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", verdict, oneLine(what), oneLine(detail))
	}
	for _, s := range d.Steps {
		verdict := driver.OK
		if !s.OK {
			verdict = "FAILED" // the reason goes to stderr
		}
		row(verdict, s.Name, fmt.Sprintf("%.2f ms", s.Took))
	}
	if d.OK {
		row("", "round trip", fmt.Sprintf("%.2f ms to %s", d.RoundTrip, d.Store))
	}
	features := map[bool][]string{}
	for _, name := range featureNames {
		if has, known := d.Features[name]; known {
			features[has] = append(features[has], name)
		}
	}
	if names := features[true]; names != nil {
		row("", "supports", strings.Join(names, ", "))
	}
	if names := features[false]; names != nil {
		row("", "lacks", strings.Join(names, ", "))
	}
	for _, f := range d.Findings {
		row(f.Verdict, f.Check, f.Detail)
		if f.Fix != "" {
			row("", "", "fix: "+f.Fix)
		}
	}
	verdict, reason := d.overall()
	row(verdict, "overall", reason)
	return table.Flush()
}

func (d *diagnosis) overall() (_ driver.Verdict, reason string) {
	checks := map[driver.Verdict][]string{}
	for _, f := range d.Findings {
		checks[f.Verdict] = append(checks[f.Verdict], f.Check)
	}
	switch {
	case !d.OK:
		return failed, "locking does not work"
	case checks[driver.Risk] != nil:
		return driver.Risk, "locking works, but with risks: " + strings.Join(checks[driver.Risk], ", ")
	case checks[driver.Unknown] != nil:
		return driver.Unknown, "locking works, but these could not be checked: " + strings.Join(checks[driver.Unknown], ", ")
	}
	return driver.OK, "locking works, and no check found a risk"
}

func milliseconds(d time.Duration) float64 { return float64(d.Nanoseconds()) / 1e6 }
