package overview

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

const (
	maxGroups  = 100
	maxGroup   = 64 // bytes after the prefix
	otherGroup = "(other)"
)

// An Exporter turns a store's claims into metrics. It takes one call at a time.
type Exporter struct {
	Driver driver.Driver
	Prefix string
	Jobs   map[string]*lastrun.Job // by name
	Label  func(string) string     // makes a user's text printable

	// groups are the labels given out so far. They stay, so that a server's series are
	// bounded over time as well as in one scrape.
	groups map[string]bool
	// seen is when each claim was first listed, for stores that keep no times.
	seen map[key]time.Time
}

// Scrape reads the store. Beside an error it returns the metrics that it could read.
func (e *Exporter) Scrape(ctx context.Context) (*prometheus.Registry, error) {
	registry := prometheus.NewRegistry()
	up := gauges(registry, "baton_store_up", "Whether the store answered.").WithLabelValues()
	claims, err := List(ctx, e.Driver, e.Prefix)
	if err != nil {
		return registry, err
	}
	e.exportLocks(registry, claims, time.Now())
	if err = e.exportJobs(ctx, registry); err == nil || storekit.IsFinal(err) {
		up.Set(1)
	}
	return registry, err
}

func gauges(registry *prometheus.Registry, name, help string, labels ...string) *prometheus.GaugeVec {
	vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	registry.MustRegister(vec)
	return vec
}

func (e *Exporter) exportLocks(registry *prometheus.Registry, claims []Claim, now time.Time) {
	type totals struct {
		holders, waiters, longestQueue int
		oldestHold, oldestWait         time.Duration
	}
	seen := map[key]time.Time{}
	oldest := func(claims []Claim) (age time.Duration) {
		for _, c := range claims {
			if c.Since.IsZero() {
				if c.Since = e.seen[c.key()]; c.Since.IsZero() {
					c.Since = now
				}
				seen[c.key()] = c.Since
			}
			if !c.Released { // its work is over
				age = max(age, now.Sub(c.Since))
			}
		}
		return age
	}
	byGroup := map[string]totals{}
	locks := Locks(claims)
	lifelong := shardsOf(locks)
	for _, l := range locks {
		group := e.groupOf(l.Name)
		t, held := byGroup[group], time.Duration(0)
		if !lifelong(l.Name) {
			held = oldest(l.Holders)
		}
		byGroup[group] = totals{
			t.holders + len(l.Holders), t.waiters + len(l.Waiters), max(t.longestQueue, len(l.Waiters)),
			max(t.oldestHold, held), max(t.oldestWait, oldest(l.Waiters)),
		}
	}
	e.seen = seen
	export := func(name, help string, value func(totals) float64) {
		vec := gauges(registry, name, help, "group")
		for group := range e.groups {
			vec.WithLabelValues(group).Set(value(byGroup[group]))
		}
	}
	export("baton_lock_holders", "Claims that hold a lock.", func(t totals) float64 { return float64(t.holders) })
	export("baton_lock_waiters", "Claims that wait for a lock.", func(t totals) float64 { return float64(t.waiters) })
	export("baton_lock_longest_queue", "The most claims that wait for one name.", func(t totals) float64 { return float64(t.longestQueue) })
	export("baton_lock_oldest_hold_seconds", "The age of the oldest hold.", func(t totals) float64 { return t.oldestHold.Seconds() })
	export("baton_lock_oldest_wait_seconds", "The age of the oldest wait.", func(t totals) float64 { return t.oldestWait.Seconds() })
}

var membersLock = regexp.MustCompile(`^(.+)\.members-[0-9a-f]{16}$`)

// shardsOf returns a test for the names that the groups of pool.Spread hold for as long as they live.
func shardsOf(locks []Lock) func(name string) bool {
	spread := map[string]bool{}
	for _, l := range locks {
		if match := membersLock.FindStringSubmatch(l.Name); match != nil {
			spread[l.Name], spread[match[1]+"/"] = true, true
		}
	}
	return func(name string) bool {
		for i := range len(name) {
			if (name[i] == '/' || i == len(name)-1) && spread[name[:i+1]] {
				return true
			}
		}
		return false
	}
}

// groupOf is the name up to the first slash or colon after the prefix, while there is room for it.
func (e *Exporter) groupOf(name string) string {
	rest := strings.TrimPrefix(name, e.Prefix)
	lead := len(rest) - len(strings.TrimLeft(rest, "/:"))
	if end := strings.IndexAny(rest[lead:], "/:"); end >= 0 {
		rest = rest[:lead+end]
	}
	group := e.Label(strings.ToValidUTF8(e.Prefix+rest[:min(len(rest), maxGroup)], "?"))
	if !e.groups[group] && len(e.groups) >= maxGroups {
		group = otherGroup
	}
	if e.groups == nil {
		e.groups = map[string]bool{}
	}
	e.groups[group] = true
	return group
}

// exportJobs counts a record that is damaged as no success, so that it raises the job's alert.
func (e *Exporter) exportJobs(ctx context.Context, registry *prometheus.Registry) (failures error) {
	success := gauges(registry, "baton_job_last_success_timestamp_seconds", "When the last successful run ended, or 0 if there is none.", "name")
	run := gauges(registry, "baton_job_last_run_timestamp_seconds", "When the last run ended.", "name")
	exit := gauges(registry, "baton_job_last_exit_code", "The exit code of the last run.", "name")
	for name, job := range e.Jobs {
		record, err := job.Read(ctx)
		if failures = errors.Join(failures, err); err != nil && !storekit.IsFinal(err) {
			return err
		}
		name = e.Label(name)
		if !record.Undated {
			success.WithLabelValues(name).Set(float64(max(record.Success.Ended.Unix(), 0)))
		}
		if !record.Last.Ended.IsZero() {
			run.WithLabelValues(name).Set(float64(record.Last.Ended.Unix()))
			exit.WithLabelValues(name).Set(float64(record.Last.Exit))
		}
	}
	return failures
}
