//go:build linux

package bench

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
)

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// holdMany keeps many locks on one client.
func (s *suite) holdMany(t testing.TB, at endpoint) {
	defer s.profile(t, "redis held")()
	var renewals atomic.Int64
	locker, err := baton.Open(t.Context(), at.url, baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind == baton.EventRenewed {
			renewals.Add(1)
		}
	}))
	must(t, err)
	defer func() { must(t, locker.Close()) }()
	locks := make([]*baton.Lock, s.size(100_000))
	forEach := func(do func(i int) error) {
		var group errgroup.Group
		group.SetLimit(wide.goroutines)
		for i := range locks {
			group.Go(func() error { return do(i) })
		}
		must(t, group.Wait())
	}

	empty := heapInUse()
	forEach(func(i int) (err error) {
		locks[i], err = locker.Lock(t.Context(), "held-"+strconv.Itoa(i))
		return err
	})
	before := readMeters(at)
	renewals.Store(0)
	hold := s.hold / 3
	time.Sleep(hold)
	used, renewed := readMeters(at).since(before), float64(renewals.Load())
	heap := (heapInUse() - empty) / float64(len(locks))
	var lost atomic.Int64
	forEach(func(i int) error {
		if locks[i].Unlock(t.Context()) != nil {
			lost.Add(1)
		}
		return nil
	})

	const where = "redis, held"
	batch := renewed / float64(max(used.requests, 1))
	writeTable(s.out, fmt.Sprintf("%s: %d locks on one client for %v", where, len(locks), hold),
		[]string{"Lost", "Heap bytes/lock", "Renewals", "Renewals/request", "Server CPU"},
		[][]string{{
			whole(float64(lost.Load())), whole(heap), whole(renewed), decimal(batch),
			whole(100*used.serverCPU.Seconds()/hold.Seconds()) + "% of a core",
		}})
	s.note("redis", "One client kept %d locks for %v: %d lost, with %.0f bytes of heap for each.", len(locks), hold, lost.Load(), heap)
	s.verdicts = append(s.verdicts,
		verdict{where, "locks lost", float64(lost.Load()), 0, whole, false},
		verdict{where, "heap bytes/lock", heap, 2048, whole, false},
		verdict{where, "renewals/request", batch, 2, decimal, true})
}

// queueMany looks for slow scripts in a very long queue.
func (s *suite) queueMany(t testing.TB, at endpoint) {
	rdb := redis.NewClient(&redis.Options{Addr: at.addr})
	defer func() { must(t, rdb.Close()) }()
	must(t, rdb.ConfigSet(t.Context(), "slowlog-log-slower-than", "250").Err())
	must(t, rdb.ConfigSet(t.Context(), "slowlog-max-len", "100000").Err())
	defer rdb.ConfigSet(t.Context(), "slowlog-log-slower-than", "10000")
	must(t, rdb.Do(t.Context(), "SLOWLOG", "RESET").Err())

	short, long := s.crowds(t, "redis", at, 1, 10_000)
	slow, err := rdb.SlowLogGet(t.Context(), -1).Result()
	must(t, err)
	longest := 250 * time.Microsecond
	for _, entry := range slow {
		longest = max(longest, entry.Duration)
	}
	const where = "redis, queue"
	s.note("redis", "With %d waiters on one client, hand-offs ran at %s the rate with %d, and the longest script took %s.",
		long.goroutines, times(long.cycles()/short.cycles()), short.goroutines, duration(float64(longest)))
	s.verdicts = append(s.verdicts,
		verdict{where, "time of a hand-off against 100 waiters", short.cycles() / long.cycles(), 2, times, false},
		// Redis by default calls a command slow from 10 ms.
		verdict{where, "longest script", float64(longest), float64(10 * time.Millisecond), duration, false})
}

// buildCommand returns the path of the command, built as it is for a release.
func buildCommand(t testing.TB) string {
	binary := filepath.Join(t.TempDir(), "baton")
	build := exec.Command("go", "build", "-o", binary, "./cmd/baton")
	build.Dir, build.Env = "..", append(build.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return binary
}

// runCommand times whole processes.
func (s *suite) runCommand(t testing.TB, at endpoint) {
	dir, binary := t.TempDir(), buildCommand(t)
	commands := []struct {
		name  string
		args  []string
		times []float64
	}{
		{name: "`baton run x -- true`", args: []string{binary, "run", "--store", at.url, "x", "--", "true"}},
		{name: "`redis-cli ping`", args: []string{testserver.Program(t, "redis-cli"), "-u", "redis://" + at.addr, "ping"}},
		{name: "`flock x true` (for scale)", args: []string{testserver.Program(t, "flock"), filepath.Join(dir, "x"), "true"}},
	}
	for range 20 * s.repeats {
		for i, c := range commands {
			began := time.Now()
			if output, err := exec.Command(c.args[0], c.args[1:]...).CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", c.name, err, output)
			}
			commands[i].times = append(c.times, float64(time.Since(began)))
		}
	}

	const where = "redis, command"
	var rows [][]string
	for _, c := range commands {
		rows = append(rows, []string{c.name, duration(quantile(c.times, 0.5)), duration(quantile(c.times, 0.1)), duration(quantile(c.times, 0.9))})
	}
	writeTable(s.out, where+": a whole process", []string{"Command", "Median", "p10", "p90"}, rows)
	ratio := quantile(commands[0].times, 0.5) / quantile(commands[1].times, 0.5)
	s.note("redis", "`baton run x -- true` takes %s, and `redis-cli ping` %s.", rows[0][1], rows[1][1])
	s.verdicts = append(s.verdicts, verdict{where, "time against `redis-cli ping`", ratio, 3, times, false})
}
