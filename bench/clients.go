//go:build linux

package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// A cycler measures one run, in cycles a second.
type cycler struct {
	name string
	run  func() float64
}

// clients measures the clients of baton serve.
func (s *suite) clients(t testing.TB, at endpoint) {
	env := append(os.Environ(), "BATON_STORE="+at.url, "PATH="+filepath.Dir(buildCommand(t))+":"+os.Getenv("PATH"))
	python := func(args ...string) func() float64 {
		return s.program(t, append(env, "PYTHONPATH=../clients/python/src"),
			append([]string{testserver.Program(t, "/usr/bin/python3"), "-B", "testdata/cycles.py"}, args...)...)
	}
	s.race(t, 0.5, cycler{"one Python thread", python("baton")}, cycler{"redis-py's `Lock`", python("redis://" + at.addr)})

	const threads = 64
	jar := t.TempDir()
	must(t, exec.Command("../clients/java/build.sh", jar).Run())
	java := s.program(t, env, testserver.Program(t, "java"), "-cp", filepath.Join(jar, "baton.jar"), "testdata/Cycles.java", strconv.Itoa(threads))
	s.race(t, 1.0/3, cycler{"64 Java threads", java}, cycler{"64 goroutines with the Go library", func() float64 {
		one, err := measure(batonLock, at, workload{clients: 1, goroutines: threads}, s.duration)
		must(t, err)
		return one.cycles
	}})
}

// program runs one that takes the seconds to measure as its last argument, and prints its cycles a second.
func (s *suite) program(t testing.TB, env []string, args ...string) func() float64 {
	return func() float64 {
		cmd := exec.Command(args[0], append(args[1:], decimal(s.duration.Seconds()))...)
		cmd.Env, cmd.Stderr = env, os.Stderr
		out, err := cmd.Output()
		must(t, err)
		cycles, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
		must(t, err)
		return cycles
	}
}

// race runs the two in turn. The target is that ours does at least this share of the other's cycles.
func (s *suite) race(t testing.TB, share float64, ours, other cycler) {
	var ourRuns, otherRuns []float64
	for range s.repeats {
		ourRuns, otherRuns = append(ourRuns, ours.run()), append(otherRuns, other.run())
	}
	a, b := quantile(ourRuns, 0.5), quantile(otherRuns, 0.5)
	s.note("redis", "Through `baton serve`, %s did %s cycles a second, which is %s the %s of %s.", ours.name, whole(a), times(a/b), whole(b), other.name)
	s.verdicts = append(s.verdicts, verdict{"redis, clients", "cycles/s of " + ours.name + " against " + other.name, a / b, share, times, true})
}
