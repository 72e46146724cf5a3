package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton/test/chaos/worker"
)

// results are the rows of the tables that end a full run.
type results struct {
	mu            sync.Mutex
	runs, hazards []string
}

func (r *results) add(name string, h history, p promises, violations int) {
	faults := groupBy(h.Faults, func(f injury) string { return string(f.Class) })
	row := fmt.Sprintf("| `%s` |", name)
	for _, c := range []class{workerClass, linkClass, serverClass, leaderClass} {
		row += fmt.Sprintf(" %d |", len(faults[string(c)]))
	}
	var slowest time.Duration
	for _, s := range h.stalls(p.hosts) {
		slowest = max(slowest, s.length)
	}
	row += fmt.Sprintf(" %d | %d | %d | %d | %.1f s | %d |\n",
		len(h.Holds), h.count(wasLost), h.count(wasPassed), h.writes(worker.Refused), slowest.Seconds(), violations)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs = append(r.runs, row)
}

func (r *results) addHazard(name string, z hazard, tries int) {
	row := fmt.Sprintf("| %s | `%s` | %d |\n", z.name, name, tries)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hazards = append(r.hazards, row)
}

func (r *results) String() string {
	return "\n| `STORE=` | Worker faults | Link faults | Server faults | Failovers | Holds | Lost | Passed on | Stale writes refused | Slowest recovery | Violations |\n" +
		"|---|---|---|---|---|---|---|---|---|---|---|\n" + strings.Join(slices.Sorted(slices.Values(r.runs)), "") +
		"\n| Expected failure | `STORE=` | Tries |\n|---|---|---|\n" + strings.Join(slices.Sorted(slices.Values(r.hazards)), "") + "\n"
}

func wasLost(h hold) bool   { return h.Lost }
func wasPassed(h hold) bool { return h.Passes > 0 }

func (h history) count(which func(hold) bool) (n int) {
	for _, held := range h.Holds {
		if which(held) {
			n++
		}
	}
	return n
}

func (h history) writes(o worker.Outcome) int {
	return len(groupBy(h.Increments, func(i increment) string { return string(i.Outcome) })[string(o)])
}

func (h history) summary() string {
	faults := groupBy(h.Faults, func(f injury) string { return f.Kind })
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(faults)) {
		counts = append(counts, fmt.Sprintf("%d %s", len(faults[kind]), kind))
	}
	return fmt.Sprintf("%d holds, %d of them lost, %d passed on and %d the released worker's; %d waiters gathered, %d of them too long; %d writes accepted and %d refused; %d faults: %s",
		len(h.Holds), h.count(wasLost), h.count(wasPassed), h.count(func(h hold) bool { return h.Host == releasedHost }),
		h.Gathered, h.GatheredLate, h.writes(worker.Accepted), h.writes(worker.Refused), len(h.Faults), strings.Join(counts, "; "))
}
