//go:build linux

package bench

import (
	"context"
	"encoding/xml"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var (
	storeFlag    = flag.String("store", "", "stores to run on, with commas between (default all)")
	workloadFlag = flag.String("workload", "", "workloads to run, with commas between (default all)")
	durationFlag = flag.Duration("duration", time.Second, "how long one run is measured")
	repeatsFlag  = flag.Int("repeats", 3, "runs of each lock")
	holdFlag     = flag.Duration("hold", time.Minute, `how long the workload "held" keeps its locks`)
	outFlag      = flag.String("out", "", "a directory for results.md and chart.svg")
	profilesFlag = flag.String("profiles", "", "a directory for a CPU profile of each run")
)

func BenchmarkPeers(b *testing.B) {
	if *outFlag != "" {
		must(b, os.MkdirAll(*outFlag, 0o755))
	}
	var tables strings.Builder
	s := suite{
		stores: *storeFlag, workloads: *workloadFlag, duration: *durationFlag, repeats: *repeatsFlag,
		hold: *holdFlag, heldLocks: 100_000, waiters: 10_000,
		profiles: *profilesFlag, out: io.MultiWriter(os.Stdout, &tables),
	}
	s.run(b)
	if *outFlag != "" {
		must(b, os.WriteFile(filepath.Join(*outFlag, "results.md"), []byte(tables.String()), 0o644))
		must(b, os.WriteFile(filepath.Join(*outFlag, "chart.svg"), []byte(chart(s.results)), 0o644))
	}
}

func TestALockThatExcludesNobodyIsCaught(t *testing.T) {
	broken := contender{open: func(endpoint, workload) (client, error) {
		return client{
			close: func() {},
			lock:  func(context.Context, string) (func() error, error) { return func() error { return nil }, nil },
		}, nil
	}}
	var err error
	for length := 50 * time.Millisecond; err == nil && length < time.Minute; length *= 2 {
		_, err = measure(broken, endpoint{}, hot, length)
	}
	if !errors.Is(err, errOverlap) {
		t.Errorf("got %v, want %v", err, errOverlap)
	}
}

func TestSummaryOfAnUnfairRun(t *testing.T) {
	got := summarise([]worker{
		{cycles: 4, waits: []time.Duration{1, 2, 3, 4}},
		{waits: []time.Duration{900}},
	}, meters{requests: 10, serverCPU: 80}, 2*time.Second)
	if want := (sample{cycles: 2, p50: 3, p99: 900, max: 900, fairness: 0.5, requests: 2.5, serverCPU: 20}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTargetsAreSetAgainstTheBestPeerAtEachMetric(t *testing.T) {
	r := result{store: "redis", workload: hot, series: []series{
		{batonLock, []sample{{cycles: 100, p99: 10}, {cycles: 300, p99: 10}, {cycles: 900, p99: 10}}},
		{contender{name: "quick", role: peer}, []sample{{cycles: 200, p99: 80}}},
		{contender{name: "<even>", role: peer}, []sample{{cycles: 100, p99: 20}}},
		{contender{name: "raw", role: forScale}, []sample{{cycles: 5000, p99: 1}}},
	}}
	var out strings.Builder
	writeVerdicts(&out, []verdict{r.judge(faster(1)), r.judge(target{metric: p99Metric, bound: 0.25})})
	for _, want := range []string{
		"| cycles/s against quick | 1.50 × | at least 1.00 × | 1.50 | met |",
		"| p99 wait against <even> | 0.50 × | at most 0.25 × | 2.00 | **missed** |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
	var svg struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(chart([]result{r})), &svg); err != nil || len(svg.Bars) != 1+len(r.series) {
		t.Errorf("the chart has %d rectangles, error %v; want a background and %d bars", len(svg.Bars), err, len(r.series))
	}
}

func TestAChoiceWithNothingToRunIsRefused(t *testing.T) {
	for choice, valid := range map[[2]string]bool{
		{"Redis, etcd", "hot,delay"}: true, {"", "held"}: true, {"reddis", ""}: false, {"etcd", "delay"}: false,
	} {
		s := suite{stores: choice[0], workloads: choice[1], repeats: 1, duration: time.Second, hold: time.Second}
		if err := s.check(); (err == nil) != valid {
			t.Errorf("%q: %v", choice, err)
		}
	}
}
