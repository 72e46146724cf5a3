//go:build linux

package bench

import (
	"context"
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/redisserver"
)

var (
	storeFlag    = flag.String("store", "", "stores to run on, with commas between (default all)")
	workloadFlag = flag.String("workload", "", "workloads to run, with commas between (default all)")
	durationFlag = flag.Duration("duration", 600*time.Millisecond, "how long one run is measured")
	repeatsFlag  = flag.Int("repeats", 3, "runs of each lock")
	holdFlag     = flag.Duration("hold", time.Minute, `how long the workload "shared" keeps its locks; "held" takes a third of it, and "overload" and "pools" a sixth`)
	shrinkFlag   = flag.Int("shrink", 1, "divide the size of every crowd by this, for a trial")
	outFlag      = flag.String("out", "", "a directory for results.md, which has all that is printed")
	docsFlag     = flag.String("docs", "", "the directory of performance.md and chart.svg, whose figures are to be replaced")
	profilesFlag = flag.String("profiles", "", "a directory for a CPU profile of each run")
)

func TestMain(m *testing.M) {
	if order := os.Getenv(holderVariable); order != "" {
		if err := serveAsHolder(order); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

func BenchmarkPeers(b *testing.B) {
	s := suite{
		stores: *storeFlag, workloads: *workloadFlag, duration: *durationFlag, repeats: *repeatsFlag,
		hold: *holdFlag, shrink: *shrinkFlag, profiles: *profilesFlag, out: os.Stdout,
	}
	must(b, s.check())
	if *docsFlag != "" && s.workloads != "" && (s.stores != "" || !slices.Contains([]string{"orders,overload", "pools"}, strings.Join(words(s.workloads), ","))) {
		b.Fatal("-docs replaces whole tables, so the only -workload that it can go with is orders,overload or pools, on all their stores")
	}
	if *outFlag != "" {
		must(b, os.MkdirAll(*outFlag, 0o755))
		file, err := os.Create(filepath.Join(*outFlag, "results.md"))
		must(b, err)
		defer func() { must(b, file.Close()) }()
		s.out = io.MultiWriter(os.Stdout, file)
	}
	s.run(func(name string, part func(testing.TB)) { b.Run(name, func(b *testing.B) { part(b) }) })
	for _, store := range everyStore {
		if section := s.section(store); section != "" {
			_, _ = fmt.Fprintf(s.out, "### %s in the manual\n\n%s\n", store, section)
		}
	}
	if section := s.ordersSection(); section != "" {
		_, _ = fmt.Fprintf(s.out, "### Orders in the manual\n\n%s\n", section)
	}
	if *docsFlag != "" {
		must(b, s.updateManual(*docsFlag))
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
	if err := xml.Unmarshal([]byte(chart([]result{r})), &svg); err != nil || len(svg.Bars) != 2 {
		t.Errorf("the chart has %d rectangles, error %v; want a background and a bar", len(svg.Bars), err)
	}
}

func TestAChoiceWithNothingToRunIsRefused(t *testing.T) {
	for choice, valid := range map[[2]string]bool{
		{"Redis, etcd", "hot,delay"}: true, {"", "held"}: true, {"reddis", ""}: false, {"etcd", "held"}: false,
		{"etcd", "sale1ms"}: true, {"sqlite", "remote"}: false,
	} {
		s := suite{stores: choice[0], workloads: choice[1], repeats: 1, shrink: 1, duration: time.Second, hold: time.Second}
		if err := s.check(); (err == nil) != valid {
			t.Errorf("%q: %v", choice, err)
		}
	}
}

func TestARunReplacesOnlyItsOwnFiguresInTheManual(t *testing.T) {
	before, err := os.ReadFile("../docs/performance.md")
	must(t, err)
	for _, store := range everyStore {
		s := suite{stores: store, out: io.Discard, results: []result{{store: store, workload: solo, series: []series{
			{batonLock, []sample{{cycles: 300, p99: time.Millisecond}}},
			{contender{name: "quick", role: peer}, []sample{{cycles: 200, p99: time.Second}}},
		}}}}
		s.note(store, "It costs $1.")
		dir := t.TempDir()
		page := filepath.Join(dir, "performance.md")
		must(t, os.WriteFile(page, before, 0o600))
		must(t, s.updateManual(dir))
		after, err := os.ReadFile(page)
		must(t, err)
		for _, want := range []string{"| solo | 300 | 200, quick | 1.50 × | 1ms | 1s |\n", "- It costs $1.\n"} {
			if strings.Count(string(after), want) != 1 {
				t.Errorf("%s: want %q once in\n%s", store, want, after)
			}
		}
		for _, kept := range []string{"\n#", "<!--"} {
			if strings.Count(string(after), kept) != strings.Count(string(before), kept) {
				t.Errorf("%s: the page lost or gained a %q:\n%s", store, kept, after)
			}
		}
	}
}

func TestEveryWayToTakeAnOrderRefusesItsDuplicate(t *testing.T) {
	at := endpointOf(redisserver.Start(t))
	for _, c := range []contender{onLocker("once", subject, throughOnce), shops["redis"].byHand, onLocker("HTTP", subject, throughMiddleware)} {
		for _, duplicate := range []bool{false, true} { // each client numbers its orders from 1
			cl, err := c.open(at, oneBuyer)
			must(t, err)
			if _, err := cl.lock(t.Context(), "x"); (err != nil) != duplicate {
				t.Errorf("%s: duplicate = %v, and the error is %v", c.name, duplicate, err)
			}
			cl.close()
		}
	}
}

func TestTheDelayHoldsBackEachReply(t *testing.T) {
	const delay = 5 * time.Millisecond
	conn, err := net.Dial("tcp", delayReplies(t, redisserver.Start(t).Addrs[0], delay))
	must(t, err)
	defer func() { _ = conn.Close() }()
	for range 3 {
		began, reply := time.Now(), make([]byte, len("+PONG\r\n"))
		_, err := io.WriteString(conn, "PING\r\n")
		must(t, err)
		_, err = io.ReadFull(conn, reply)
		if took := time.Since(began); string(reply) != "+PONG\r\n" || took < delay {
			t.Errorf("got %q after %v: %v", reply, took, err)
		}
	}
}

func TestAHolderCountsTheHoldsThatItLost(t *testing.T) {
	url := redisserver.Start(t).URL()
	h := startHolder(t, order{URL: url, Name: "job", Claims: 3, Clients: 2})
	locker, err := baton.Open(t.Context(), url)
	must(t, err)
	defer func() { _ = locker.Close() }()
	_, err = locker.Evict(t.Context(), "job-1", 0)
	must(t, err)
	if got := h.finish(t); got != 1 || h.Held != 3 {
		t.Errorf("%d are missing of %+v, want 1 of 3", got, h.tally)
	}
}
