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
	"github.com/baton/baton/internal/testserver"
)

// atScale holds the workloads that baton runs alone, on Redis.
var atScale = map[string]func(*suite, testing.TB, endpoint){
	"held":    (*suite).holdMany,
	"waiters": (*suite).queueMany,
	"command": (*suite).runCommand,
}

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
	locks := make([]*baton.Lock, s.heldLocks)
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
	time.Sleep(s.hold)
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
	writeTable(s.out, fmt.Sprintf("%s: %d locks on one client for %v", where, len(locks), s.hold),
		[]string{"Lost", "Heap bytes/lock", "Renewals", "Renewals/request", "Server CPU"},
		[][]string{{
			whole(float64(lost.Load())), whole(heap), whole(renewed), decimal(batch),
			whole(100*used.serverCPU.Seconds()/s.hold.Seconds()) + "% of a core",
		}})
	s.verdicts = append(s.verdicts,
		verdict{where, "locks lost", float64(lost.Load()), 0, whole, false},
		verdict{where, "heap bytes/lock", heap, 2048, whole, false},
		verdict{where, "renewals/request", batch, 2, decimal, true})
}

// queueMany compares hand-offs in a short queue and a long one. Each goroutine
// queues again after its turn, so the queue keeps its length.
func (s *suite) queueMany(t testing.TB, at endpoint) {
	rdb := redis.NewClient(&redis.Options{Addr: at.addr})
	defer func() { must(t, rdb.Close()) }()
	must(t, rdb.ConfigSet(t.Context(), "slowlog-log-slower-than", "250").Err())
	must(t, rdb.ConfigSet(t.Context(), "slowlog-max-len", "100000").Err())
	defer rdb.ConfigSet(t.Context(), "slowlog-log-slower-than", "10000")

	lengths := []int{100, s.waiters}
	runs := []series{{contender: batonLock}, {contender: batonLock}}
	longest := make([][]float64, len(lengths))
	for range s.repeats {
		for i, n := range lengths {
			must(t, rdb.Do(t.Context(), "SLOWLOG", "RESET").Err())
			w := workload{name: fmt.Sprint("waiters ", n), clients: 1, goroutines: n, contended: true}
			w.warmUp = time.Duration(n) * 200 * time.Microsecond // to fill the queue
			s.sample(t, &runs[i], result{store: "redis", workload: w}, at)
			slow, err := rdb.SlowLogGet(t.Context(), -1).Result()
			must(t, err)
			worst := 250 * time.Microsecond
			for _, entry := range slow {
				worst = max(worst, entry.Duration)
			}
			longest[i] = append(longest[i], float64(worst))
		}
	}

	const where = "redis, waiters"
	var rows [][]string
	for i, n := range lengths {
		rows = append(rows, []string{
			strconv.Itoa(n), runs[i].cell(cyclesMetric), runs[i].cell(requestsMetric), runs[i].cell(cpuMetric),
			duration(quantile(longest[i], 0.5)),
		})
	}
	writeTable(s.out, where+": one client's goroutines on one name",
		[]string{"Waiters", "hand-offs/s", requestsMetric.name, cpuMetric.name, "Longest script, at most"}, rows)
	s.verdicts = append(s.verdicts,
		verdict{where, "time of a hand-off against 100 waiters", runs[0].median(cyclesMetric) / runs[1].median(cyclesMetric), 2, times, false},
		// Redis by default calls a command slow from 10 ms.
		verdict{where, "longest script", quantile(longest[1], 0.5), float64(10 * time.Millisecond), duration, false})
}

// runCommand times whole processes.
func (s *suite) runCommand(t testing.TB, at endpoint) {
	dir := t.TempDir()
	binary := filepath.Join(dir, "baton")
	build := exec.Command("go", "build", "-o", binary, "./cmd/baton")
	build.Dir, build.Env = "..", append(build.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	commands := []struct {
		name  string
		args  []string
		times []float64
	}{
		{name: "`baton run x -- true`", args: []string{binary, "run", "--store", at.url, "x", "--", "true"}},
		{name: "`redis-cli ping`", args: []string{testserver.Program(t, "redis-cli"), "-u", at.url, "ping"}},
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
	s.verdicts = append(s.verdicts, verdict{where, "time against `redis-cli ping`", ratio, 3, times, false})
}
