//go:build linux

package bench

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// A suite is one whole benchmark: what to run, and what came of it.
type suite struct {
	stores, workloads string // names with commas between; empty for all
	duration, hold    time.Duration
	repeats           int
	shrink            int    // divides the size of every crowd
	profiles          string // a directory, or empty
	out               io.Writer

	results  []result
	notes    map[string][]string // sentences for the manual, by store
	verdicts []verdict

	orderRows, overloadRows, poolRows [][]string
}

// alone lists the workloads that do not run beside other locks, and their stores.
var alone = map[string][]string{
	"held": {"redis"}, "queue": {"redis"}, "command": {"redis"}, "clients": {"redis"},
	"waiters": queueStores, "shared": queueStores, "rush": {"redis", "sqlite"}, "killed": {"zookeeper"},
	"leader": {"kubernetes"}, "orders": orderStores, "overload": orderStores, "pools": poolStores,
}

var (
	queueStores = []string{"redis", "postgres", "mysql", "zookeeper", "etcd", "sqlite"} // those that are meant for crowds
	orderStores = []string{"redis", "postgres", "mysql"}
	poolStores  = []string{"redis", "postgres"}
	everyStore  = slices.Concat(queueStores, []string{"kubernetes"})
)

// onKubernetes is behind a build tag, since client-go takes minutes to compile.
var onKubernetes = func(_ *suite, t testing.TB) { t.Fatal("this needs -tags clientgo, as `make bench` has it") }

func (s *suite) size(n int) int { return max(n/s.shrink, 1) }

// note prints a sentence, and keeps it for the store's part of the manual.
func (s *suite) note(store, format string, args ...any) {
	sentence := fmt.Sprintf(format, args...)
	_, _ = fmt.Fprintf(s.out, "%s: %s\n\n", store, sentence)
	if s.notes == nil {
		s.notes = map[string][]string{}
	}
	s.notes[store] = append(s.notes[store], sentence)
}

func words(list string) []string {
	return strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

func chosen(list, name string) bool { return list == "" || slices.Contains(words(list), name) }

// runs reports whether a workload without peers was chosen for a store.
func (s *suite) runs(store, workload string) bool {
	return chosen(s.stores, store) && chosen(s.workloads, workload) && slices.Contains(alone[workload], store)
}

// comparedOn returns the chosen workloads that run beside a store's peers.
func (s *suite) comparedOn(st store) []workload {
	return slices.DeleteFunc(slices.Clone(compared), func(w workload) bool {
		_, byDefault := st.targets[w.name]
		asked := s.workloads != "" && st.others != nil
		return !chosen(s.stores, st.name) || !chosen(s.workloads, w.name) || !byDefault && !asked
	})
}

func (s *suite) check() error {
	var known []string
	for _, st := range stores {
		for _, w := range s.comparedOn(st) {
			known = append(known, st.name, w.name)
		}
	}
	for name, on := range alone {
		for _, store := range on {
			if s.runs(store, name) {
				known = append(known, store, name)
			}
		}
	}
	for _, name := range words(s.stores + "," + s.workloads) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("nothing to run for %q; `go doc` lists the stores and their workloads", name)
		}
	}
	if s.repeats < 1 || s.shrink < 1 || s.duration <= 0 || s.hold <= 0 {
		return fmt.Errorf("-repeats %d, -shrink %d, -duration %v and -hold %v must all be above zero", s.repeats, s.shrink, s.duration, s.hold)
	}
	return nil
}

func (s *suite) setting() string {
	return fmt.Sprintf("%s, %s/%s, %d cores shared by clients and server. Medians of %d runs of %v, ± half their range.",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), s.repeats, s.duration)
}

// run gives each part to step, so that one that fails does not end the others.
func (s *suite) run(step func(name string, part func(testing.TB))) {
	_, _ = fmt.Fprintf(s.out, "%s\n\n", s.setting())
	for _, st := range stores {
		if len(s.comparedOn(st)) > 0 {
			step(st.name, func(t testing.TB) { s.compare(t, st) })
		}
	}
	for _, st := range stores {
		if s.runs(st.name, "orders") {
			step(st.name+" orders", func(t testing.TB) { s.orders(t, st) })
		}
		if s.runs(st.name, "overload") {
			step(st.name+" overload", func(t testing.TB) { s.overload(t, st) })
		}
		if s.runs(st.name, "pools") {
			step(st.name+" pools", func(t testing.TB) { s.pools(t, st) })
		}
		if s.runs(st.name, "waiters") {
			step(st.name+" waiters", func(t testing.TB) { s.waiters(t, st) })
		}
	}
	if slices.ContainsFunc(stores, func(st store) bool { return s.runs(st.name, "shared") }) {
		step("shared", s.shared)
	}
	onRedis := func(part func(testing.TB, endpoint)) func(testing.TB) {
		return func(t testing.TB) { part(t, endpointOf(redisserver.Start(t))) }
	}
	for _, one := range []struct {
		name string
		part func(testing.TB)
	}{
		{"held", onRedis(s.holdMany)}, {"queue", onRedis(s.queueMany)}, {"command", onRedis(s.runCommand)}, {"clients", onRedis(s.clients)},
		{"rush", s.rush}, {"killed", s.killLargeClient}, {"leader", func(t testing.TB) { onKubernetes(s, t) }},
	} {
		if slices.ContainsFunc(alone[one.name], func(store string) bool { return s.runs(store, one.name) }) {
			step(one.name, one.part)
		}
	}
	writeVerdicts(s.out, s.verdicts)
}

// compare runs baton and its peers on one server.
func (s *suite) compare(t testing.TB, st store) {
	server := st.start(t)
	s.warmUp(t, server, st.contenders(wide), wide)
	for _, w := range s.comparedOn(st) {
		r := s.contest(t, st.name, server, st.contenders(w), w)
		s.results = append(s.results, r)
		for _, target := range st.targets[w.name] {
			s.verdicts = append(s.verdicts, r.judge(target))
		}
	}
}

// warmUp keeps whoever runs first from paying for cold caches, and for a JVM's compiler.
func (s *suite) warmUp(t testing.TB, server *testserver.Store, all []contender, w workload) {
	for _, c := range all {
		if _, err := measure(c, endpointOf(server), w, s.duration/2); err != nil {
			t.Fatalf("warming up with %s: %v", c.name, err)
		}
	}
}

// contest runs one workload, and prints its table.
func (s *suite) contest(t testing.TB, store string, server *testserver.Store, all []contender, w workload) result {
	at := endpointOf(server)
	if w.delay > 0 {
		at.addr = delayReplies(t, at.addr, w.delay)
		at.url = server.URLFor([]string{at.addr})
	}
	r := result{store: store, workload: w}
	for _, c := range all {
		r.series = append(r.series, series{contender: c})
	}
	s.takeTurns(t, r, at)
	r.write(s.out)
	return r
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
	if err != nil {
		t.Fatalf("%s: %s: %v", r.title(), to.name, err)
	}
	if to.role == subject && one.failures > 0 {
		t.Errorf("%s: baton failed %d times: %v", r.title(), one.failures, one.failure)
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
