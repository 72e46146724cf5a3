package chaos

import (
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/test/chaos/worker"
)

var (
	storeFlag    = flag.String("store", "all", "the stores to run on, separated by commas")
	seedFlag     = flag.Uint64("seed", 1, "chooses the faults and the workers' calls")
	durationFlag = flag.Duration("duration", 0, "makes it a full run, with at least this time of faults or of steady load")
	faultsFlag   = flag.Int("faults", 8, "the least number of faults for each store")
)

// TestMain lets the test binary stand in for a worker.
func TestMain(m *testing.M) {
	if os.Getenv(worker.JobEnv) != "" {
		worker.Main(bugs)
		return
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "baton-chaos-build-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(buildDir) }()
	m.Run()
}

// full reports whether every kind of fault must happen, however long that takes.
func full() bool { return *durationFlag > 0 }

func duration(short time.Duration) time.Duration {
	if full() {
		return *durationFlag
	}
	return short
}

func TestChaos(t *testing.T) {
	var building sync.WaitGroup
	defer building.Wait()
	building.Go(func() { _, _ = releasedWorker() }) // the runs that need it report an error
	var results results
	faults := func(t *testing.T, s setup, d deployment) {
		if !s.unsafe {
			t.Run("faults", func(t *testing.T) { survive(t, d, &results) })
		}
	}
	if !full() {
		eachDeployment(t, 8, func(s setup) bool { return !s.costly }, func(t *testing.T, s setup, d deployment) {
			faults(t, s, d)
			expectFailures(t, d, &results, func(z hazard) bool { return z.warning != "" && z.caveat == "" })
		})
		return
	}
	// Few run at once. Servers that keep restarting would leave a short lease no time
	// on the cores, and a hazard must strike before the holder's lease is over.
	t.Run("safe", func(t *testing.T) { eachDeployment(t, 6, func(s setup) bool { return !s.unsafe }, faults) })
	t.Run("unsafe", func(t *testing.T) {
		eachDeployment(t, 5, func(setup) bool { return true }, func(t *testing.T, _ setup, d deployment) {
			// Removals come first, since a Redis that has failed over is warier of missing data.
			expectFailures(t, d, &results, func(z hazard) bool { return z.warning == "" })
			expectFailures(t, d, &results, func(z hazard) bool { return z.warning != "" })
		})
	})
	fmt.Print(&results)
}

func expectFailures(t *testing.T, d deployment, results *results, which func(hazard) bool) {
	for _, z := range d.hazards {
		if which(z) {
			t.Run("expected failure: "+z.name, func(t *testing.T) { results.addHazard(d.name, z, provoke(t, d, z)) })
		}
	}
}

// survive runs the faults under which a deployment must keep every promise.
func survive(t *testing.T, d deployment, results *results) {
	r := startRun(t, d, worker.Job{Names: 4, Rest: 400 * time.Millisecond})
	var undrained []violation
	defer func() { // also when a server does not come back
		h, found := r.judge()
		found = append(found, undrained...)
		t.Logf("seed %d: %s", *seedFlag, h.summary())
		results.add(d.name, h, r.promises, len(found))
		if full() && r.features.Handles && h.count(wasPassed) == 0 {
			t.Error("no hold was passed between workers")
		}
		r.fail(found)
	}()
	end := now() + duration(8*time.Second)
	r.injectUntil(func() bool {
		faults, kinds := r.faultsOver()
		return now() > end && faults >= *faultsFlag && (!full() || kinds == len(d.hostFaults)+len(d.serverFaults))
	})
	undrained = r.drain()
}
