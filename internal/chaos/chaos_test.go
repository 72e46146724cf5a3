package chaos

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	storeFlag    = flag.String("store", "all", "the stores to run on, separated by commas")
	seedFlag     = flag.Uint64("seed", 1, "chooses the faults and the workers' calls")
	durationFlag = flag.Duration("duration", 0, "the least time of faults (default 12s), or of steady load (default 6s)")
	faultsFlag   = flag.Int("faults", 8, "the least number of faults for each store")
)

func duration(byDefault time.Duration) time.Duration {
	if *durationFlag > 0 {
		return *durationFlag
	}
	return byDefault
}

func TestChaos(t *testing.T) {
	eachDeployment(t, 5, func(t *testing.T, d deployment) {
		r := startRun(t, d, job{Lease: lease, Names: 4})
		var found []violation
		defer func() { // also when a server does not come back
			h := r.snapshot()
			found = append(h.violations(r.fair), found...)
			t.Logf("seed %d: %s", r.job.Seed, h.summary())
			for _, v := range found[:min(len(found), 5)] {
				t.Error(v)
			}
			if t.Failed() {
				dir, err := os.MkdirTemp("", "baton-chaos-")
				check(t, err)
				check(t, r.saveEvidence(dir, h, found))
				t.Logf("%d violations; the seed, the history and timeline.html are in %s", len(found), dir)
			}
		}()
		end := now() + duration(12*time.Second)
		r.injectUntil(func() bool { return now() > end && len(r.snapshot().Faults) >= *faultsFlag })
		found = r.drain()
	})
}

func (h history) summary() string {
	lost := 0
	for _, held := range h.Holds {
		if held.Lost {
			lost++
		}
	}
	writes := groupBy(h.Increments, func(i increment) string { return string(i.Outcome) })
	faults := groupBy(h.Faults, func(f injury) string { return f.Kind })
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(faults)) {
		counts = append(counts, fmt.Sprintf("%4d %s", len(faults[kind]), kind))
	}
	return fmt.Sprintf("%d holds, %d of them lost; %d writes accepted and %d refused; %d faults:\n%s",
		len(h.Holds), lost, len(writes[string(accepted)]), len(writes[string(refused)]), len(h.Faults), strings.Join(counts, "\n"))
}
