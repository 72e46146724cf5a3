//go:build linux

package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"
)

// A metric is one column of the results.
type metric struct {
	name     string
	of       func(sample) float64
	format   func(float64) string
	moreWins bool
}

var (
	cyclesMetric   = metric{"cycles/s", func(s sample) float64 { return s.cycles }, whole, true}
	p50Metric      = metric{"p50 wait", func(s sample) float64 { return float64(s.p50) }, duration, false}
	p99Metric      = metric{"p99 wait", func(s sample) float64 { return float64(s.p99) }, duration, false}
	maxMetric      = metric{"max wait", func(s sample) float64 { return float64(s.max) }, duration, false}
	fairnessMetric = metric{"Jain's index", func(s sample) float64 { return s.fairness }, decimal, true}
	requestsMetric = metric{"requests/cycle", func(s sample) float64 { return s.requests }, decimal, false}
	cpuMetric      = metric{"server CPU/cycle", func(s sample) float64 { return float64(s.serverCPU) }, duration, false}
	clientMetric   = metric{"client CPU/cycle", func(s sample) float64 { return float64(s.clientCPU) }, duration, false}

	metrics = []metric{cyclesMetric, p50Metric, p99Metric, maxMetric, fairnessMetric, requestsMetric, cpuMetric, clientMetric}
)

func whole(v float64) string   { return fmt.Sprintf("%.0f", v) }
func decimal(v float64) string { return fmt.Sprintf("%.2f", v) }
func times(v float64) string   { return decimal(v) + " ×" }

// duration keeps three digits.
func duration(ns float64) string {
	return time.Duration(ns).Round(time.Duration(math.Pow(10, math.Floor(math.Log10(max(ns, 100)))-2))).String()
}

// A series is one contender's runs of one workload.
type series struct {
	contender
	samples []sample
}

func (s series) quantile(m metric, q float64) float64 {
	var values []float64
	for _, one := range s.samples {
		values = append(values, m.of(one))
	}
	return quantile(values, q)
}

func (s series) median(m metric) float64 { return s.quantile(m, 0.5) }

// cell is the median, and half the range as a share of it.
func (s series) cell(m metric) string {
	median := s.median(m)
	if len(s.samples) < 2 || median == 0 {
		return m.format(median)
	}
	return fmt.Sprintf("%s ±%.0f%%", m.format(median), 50*(s.quantile(m, 1)-s.quantile(m, 0))/median)
}

// A result is one workload on one store. The first series is baton's.
type result struct {
	store string
	workload
	series []series
}

func (r result) title() string { return r.store + ", " + r.name }

// cycles is baton's median.
func (r result) cycles() float64 { return r.series[0].median(cyclesMetric) }

func (r result) write(out io.Writer) {
	header := []string{"Lock"}
	for _, m := range metrics {
		header = append(header, m.name)
	}
	var rows [][]string
	var notes string
	for _, s := range r.series {
		row := []string{s.name}
		if s.role == forScale {
			row[0] += " (for scale)"
		}
		for _, m := range metrics {
			row = append(row, s.cell(m))
		}
		rows = append(rows, row)
		if i := slices.IndexFunc(s.samples, func(one sample) bool { return one.failures > 0 }); i >= 0 {
			notes += fmt.Sprintf("%s failed %d times in run %d: %v\n\n", s.name, s.samples[i].failures, i+1, s.samples[i].failure)
		}
	}
	writeTable(out, r.title()+": "+r.about, header, rows)
	_, _ = io.WriteString(out, notes)
}

// A verdict is a target and what was measured for it.
type verdict struct {
	where, what  string
	value, bound float64
	format       func(float64) string
	moreWins     bool
}

// best returns the peer that is best at a metric, or nil if there is no peer.
func (r result) best(m metric) (best *series) {
	for _, s := range r.series {
		if s.role == peer && (best == nil || s.median(m) > best.median(m) == m.moreWins) {
			best = &s
		}
	}
	return best
}

// ratio is baton's median over the best peer's.
func (r result) ratio(m metric) float64 { return r.series[0].median(m) / r.best(m).median(m) }

// judge compares with whichever peer is best at the target's own metric.
func (r result) judge(t target) verdict {
	m := t.metric
	if t.absolute {
		return verdict{r.title(), m.name, r.series[0].median(m), t.bound, m.format, m.moreWins}
	}
	return verdict{r.title(), m.name + " against " + r.best(m).name, r.ratio(m), t.bound, times, m.moreWins}
}

// met goes by the two decimals that are shown.
func (v verdict) met() bool {
	shown := math.Round(v.value*100) / 100
	if v.moreWins {
		return shown >= v.bound
	}
	return shown <= v.bound
}

func writeVerdicts(out io.Writer, verdicts []verdict) {
	var rows [][]string
	for _, v := range verdicts {
		bound, share, outcome := "at most ", "", "**missed**"
		if v.moreWins {
			bound = "at least "
		}
		if v.bound != 0 {
			share = decimal(v.value / v.bound)
		}
		if v.met() {
			outcome = "met"
		}
		rows = append(rows, []string{v.where, v.what, v.format(v.value), bound + v.format(v.bound), share, outcome})
	}
	writeTable(out, "Targets", []string{"Workload", "Measure", "baton", "Target", "Ratio to target", "Result"}, rows)
}

func writeTable(out io.Writer, title string, header []string, rows [][]string) {
	_, _ = io.WriteString(out, "### "+title+"\n\n"+table(header, rows)+"\n")
}

func table(header []string, rows [][]string) string {
	text := "| " + strings.Join(header, " | ") + " |\n" + strings.Repeat("|---", len(header)) + "|\n"
	for _, row := range rows {
		text += "| " + strings.Join(row, " | ") + " |\n"
	}
	return text
}
