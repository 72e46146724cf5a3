package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/cmd/baton/internal/overview"
	"github.com/baton/baton/driver"
)

// statusRows is how many lines each part of "baton status" has at most.
const statusRows = 10

// A status is what "baton status" has found.
type status struct {
	Locks     []overview.Lock  `json:"locks"`
	Deadlocks []overview.Cycle `json:"possible_deadlocks"`
	Once      *onceStatus      `json:"once,omitempty"` // nil without a name, or if the store keeps no results
}

type onceStatus struct {
	LastRun     *pastRun `json:"last_run"`
	LastSuccess *pastRun `json:"last_success"`
	Undated     bool     `json:"undated_success"`
}

type pastRun struct {
	Began time.Time `json:"began"`
	Ended time.Time `json:"ended"`
	Owner string    `json:"owner,omitempty"`
	Exit  int       `json:"exit"`
}

func newStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show what needs a look: deadlocks, long queues, old holds, a job's last run",
		Long: `Show possible deadlocks, the longest queues and the oldest holds.

With NAME, show the holders and waiters of that lock, and its last run with --once.
If owners wait for each other, status watches them for five seconds before it answers.`,
		Example: `  baton status
  baton status nightly --json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return oneName(cmd, args)
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			locker, err := openLocker(cmd)
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			var s status
			if len(args) == 0 {
				err = s.readAll(cmd.Context(), locker.Driver())
			} else {
				err = s.readOne(cmd.Context(), locker, args[0])
			}
			switch {
			case s.Locks == nil:
				return err
			case asJSON:
				return errors.Join(err, printJSON(cmd.OutOrStdout(), s))
			}
			_, failure := io.WriteString(cmd.OutOrStdout(), s.describe(strings.Join(args, ""), locker.Driver().Features(), time.Now()))
			return errors.Join(err, failure)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object, with every lock")
	return cmd
}

func (s *status) readAll(ctx context.Context, d driver.Driver) error {
	cycles, claims, err := overview.Deadlocks(ctx, d, func(overview.Cycle) bool { return true })
	if err == nil {
		s.Locks, s.Deadlocks = overview.Locks(claims), cycles
	}
	return err
}

func (s *status) readOne(ctx context.Context, locker *baton.Locker, name string) error {
	if _, err := locker.Holders(ctx, name); err != nil { // it checks the name
		return err
	}
	claims, err := overview.Queue(ctx, locker.Driver(), name)
	if err != nil {
		return err
	}
	s.Locks, s.Deadlocks = overview.Locks(claims), []overview.Cycle{}
	if slices.ContainsFunc(claims, overview.Claim.Waits) { // only then are the other names worth a scan
		if s.Deadlocks, claims, err = overview.Deadlocks(ctx, locker.Driver(), func(c overview.Cycle) bool {
			return slices.ContainsFunc(c, func(w overview.Wait) bool { return w.Waiter.Name == name })
		}); err != nil {
			return err
		}
		s.Locks = overview.Locks(slices.DeleteFunc(claims, func(c overview.Claim) bool { return c.Name != name }))
	}
	job, err := lastrun.Open(locker, name, 0)
	if err != nil {
		return nil // the store keeps no results
	}
	record, err := job.Read(ctx)
	if err != nil {
		return err
	}
	s.Once = &onceStatus{pastRunOf(record.Last), pastRunOf(lastrun.Run{Span: record.Success}), record.Undated}
	return nil
}

func pastRunOf(r lastrun.Run) *pastRun {
	if r.Began.IsZero() {
		return nil
	}
	return &pastRun{r.Began, r.Ended, r.Owner, r.Exit}
}

// describe is about one name, unless that is empty.
func (s *status) describe(name string, features driver.Features, now time.Time) string {
	var holders, waiters []overview.Claim
	var queues []overview.Lock
	for _, l := range s.Locks {
		holders, waiters = append(holders, l.Holders...), append(waiters, l.Waiters...)
		if len(l.Waiters) > 0 {
			queues = append(queues, l)
		}
	}
	slices.SortStableFunc(holders, overview.OldestFirst)

	var b strings.Builder
	switch {
	case len(s.Locks) > 0 && features.Fair:
		fmt.Fprintf(&b, "%d holding, %d waiting.\n", len(holders), len(waiters))
	case len(s.Locks) > 0:
		fmt.Fprintf(&b, "%d holding. This store has no queue, so it cannot show who waits.\n", len(holders))
	case name == "":
		b.WriteString("No lock is held.\n")
	default:
		fmt.Fprintf(&b, "%s is free.\n", label(name))
	}
	claimTable := func(claims []overview.Claim) { _ = printClaims(&b, claims, features, now) } // a Builder never fails
	section(&b, "Possible deadlocks", s.Deadlocks, func(cycles []overview.Cycle) { printCycles(&b, cycles) })
	if name == "" {
		section(&b, "Longest queues", queues, func(locks []overview.Lock) { printQueues(&b, locks, features, now) })
		section(&b, "Oldest holds", holders, claimTable)
	} else {
		section(&b, "Holders", holders, claimTable)
		section(&b, "Waiters", waiters, claimTable)
	}
	if s.Once != nil {
		s.Once.print(&b, now)
	}
	return b.String()
}

func section[T any](b *strings.Builder, title string, rows []T, show func([]T)) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(b, "\n%s:\n", title)
	show(rows[:min(len(rows), statusRows)])
	if len(rows) > statusRows {
		fmt.Fprintf(b, "and %d more, which --json shows\n", len(rows)-statusRows)
	}
}

func printCycles(b *strings.Builder, cycles []overview.Cycle) {
	for _, cycle := range cycles {
		for i, w := range cycle {
			lead, holder := "  ", label(w.Holder.Owner)+" holds"
			if i == 0 {
				lead = "- "
			}
			if len(cycle) == 1 {
				holder = "it holds itself"
			}
			fmt.Fprintf(b, "%s%s waits for %s, which %s (token %d)\n", lead, label(w.Waiter.Owner), label(w.Waiter.Name), holder, w.Holder.Token)
		}
	}
	fmt.Fprintf(b, "None of these moved in %v. An owner is a whole process or script, so this is harmless if one\n"+
		"part of it is only slow while another waits. If it lasts, break one of the holds.\n", overview.Standstill)
}

func printQueues(b *strings.Builder, locks []overview.Lock, features driver.Features, now time.Time) {
	rows := [][]string{{"NAME", "WAITING", "FOR", "HELD BY"}}
	for _, l := range locks {
		holder := "-"
		if len(l.Holders) > 0 {
			holder = describeHolders([]baton.Claim{l.Holders[0].Claim})
		}
		if len(l.Holders) > 1 {
			holder += fmt.Sprintf(" and %d more", len(l.Holders)-1)
		}
		rows = append(rows, []string{label(l.Name), fmt.Sprint(len(l.Waiters)), age(l.Waiters[0].Claim, features, now), holder})
	}
	_ = printTable(b, rows) // a Builder never fails
}

func (o *onceStatus) print(b *strings.Builder, now time.Time) {
	when := func(r *pastRun) string {
		distance := span(now.Sub(r.Began)) + " ago"
		if r.Began.Sub(now) > time.Minute {
			distance = "in the future, so a clock is wrong"
		}
		return fmt.Sprintf("began %s (%s), took %s", r.Began.Format(time.RFC3339), distance, span(r.Ended.Sub(r.Began)))
	}
	b.WriteString("\n")
	if o.LastRun != nil {
		fmt.Fprintf(b, "Last --once run: %s, exit code %d, by %s\n", when(o.LastRun), o.LastRun.Exit, label(o.LastRun.Owner))
	}
	switch {
	case o.Undated:
		b.WriteString("Last success: an older baton recorded it without its time. Runs are skipped until it expires.\n")
	case o.LastSuccess != nil:
		fmt.Fprintf(b, "Last success: %s\n", when(o.LastSuccess))
	case o.LastRun != nil:
		b.WriteString("Last success: none\n")
	default:
		b.WriteString("No run with --once is on record.\n")
	}
}
