//go:build linux

package bench

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/baton/baton/internal/testserver"
)

// A suite is one whole benchmark: what to run, and what came of it.
type suite struct {
	stores, workloads string // names with commas between; empty for all
	duration, hold    time.Duration
	repeats           int
	heldLocks         int
	waiters           int
	profiles          string // a directory, or empty
	out               io.Writer

	results  []result
	verdicts []verdict
}

func words(list string) []string {
	return strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

func chosen(list, name string) bool { return list == "" || slices.Contains(words(list), name) }

// workloadsOn returns the names of the chosen workloads that run on a store.
func (s *suite) workloadsOn(st store) []string {
	var names []string
	for _, tr := range st.trials {
		names = append(names, tr.name)
	}
	if st.name == "redis" {
		names = append(names, slices.Sorted(maps.Keys(atScale))...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !chosen(s.stores, st.name) || !chosen(s.workloads, name) })
}

func (s *suite) check() error {
	var known []string
	for _, st := range stores {
		if names := s.workloadsOn(st); len(names) > 0 {
			known = append(append(known, st.name), names...)
		}
	}
	for _, name := range words(s.stores + "," + s.workloads) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("nothing to run for %q; `go doc` lists the stores and workloads, of which only solo, wide and hot run off Redis", name)
		}
	}
	if s.repeats < 1 || s.duration <= 0 || s.hold <= 0 {
		return fmt.Errorf("-repeats %d, -duration %v and -hold %v must all be above zero", s.repeats, s.duration, s.hold)
	}
	return nil
}

func (s *suite) run(t testing.TB) {
	if err := s.check(); err != nil {
		t.Fatal(err)
	}
	_, _ = fmt.Fprintf(s.out, "%s, %s/%s, %d cores shared by clients and server. Medians of %d runs of %v, ± half their range.\n\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), s.repeats, s.duration)
	for _, st := range stores {
		if len(s.workloadsOn(st)) > 0 {
			s.runStore(t, st)
		}
	}
	writeVerdicts(s.out, s.verdicts)
}

func (s *suite) runStore(t testing.TB, st store) {
	server := st.start(t)
	defer server.Nodes[0].Kill() // so that it takes nothing from the next store
	direct := endpoint{addr: server.Addrs[0], url: server.URL(), pid: server.Nodes[0].PID()}

	// Whoever ran first would pay for cold caches, and for a JVM's compiler.
	for _, c := range st.contenders(wide) {
		if _, err := measure(c, direct, wide, s.duration/2); err != nil {
			t.Fatalf("%s: warming up with %s: %v", st.name, c.name, err)
		}
	}
	for _, tr := range st.trials {
		if !chosen(s.workloads, tr.name) {
			continue
		}
		at := direct
		if tr.delay > 0 {
			at = behindDelay(t, server, tr.delay)
		}
		r := result{store: st.name, workload: tr.workload}
		for _, c := range st.contenders(tr.workload) {
			r.series = append(r.series, series{contender: c})
		}
		s.takeTurns(t, r, at)
		r.write(s.out)
		s.results = append(s.results, r)
		for _, target := range tr.targets {
			s.verdicts = append(s.verdicts, r.judge(target))
		}
	}
	for _, name := range s.workloadsOn(st) {
		if run := atScale[name]; run != nil {
			run(s, t, direct)
		}
	}
}

func behindDelay(t testing.TB, server *testserver.Store, delay time.Duration) endpoint {
	link := testserver.NewLink(t, server)
	link.Delay(0, delay) // one way, since a timer can be a millisecond late
	return endpoint{addr: link.Addr(server.Addrs[0]), url: link.URL(), pid: server.Nodes[0].PID()}
}

// takeTurns runs each contender once in every round, beginning one later each
// time, so that a change in the machine's speed falls on all alike.
func (s *suite) takeTurns(t testing.TB, r result, at endpoint) {
	for round := range s.repeats {
		for i := range r.series {
			s.sample(t, &r.series[(i+round)%len(r.series)], r, at)
		}
	}
}

// sample adds one run to a series.
func (s *suite) sample(t testing.TB, to *series, r result, at endpoint) {
	defer s.profile(t, fmt.Sprintf("%s %s %d", r.title(), to.name, len(to.samples)+1))()
	one, err := measure(to.contender, at, r.workload, s.duration)
	if err == nil && to.role == subject {
		err = one.failure
	}
	if err != nil {
		t.Fatalf("%s: %s: %v", r.title(), to.name, err)
	}
	to.samples = append(to.samples, one)
}

// profile records the clients' CPU use until stop is called, if that was asked for.
func (s *suite) profile(t testing.TB, what string) (stop func()) {
	if s.profiles == "" {
		return func() {}
	}
	must(t, os.MkdirAll(s.profiles, 0o755))
	file, err := os.Create(filepath.Join(s.profiles, strings.Join(words(what), "-")+".pprof"))
	must(t, err)
	must(t, pprof.StartCPUProfile(file))
	return func() {
		pprof.StopCPUProfile()
		must(t, file.Close())
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
