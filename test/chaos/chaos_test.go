package chaos

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strings"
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
	onlyFlag     = flag.String("only", "", "leaves out the faults of the store, and the hazards, whose names lack this text")
)

// TestMain lets the test binary stand in for a worker or a clerk.
func TestMain(m *testing.M) {
	if job := os.Getenv(clerkEnv); job != "" {
		log.Fatal(serveOnce(job))
	}
	if os.Getenv(worker.JobEnv) != "" {
		worker.Main(bugs)
		return
	}
	// Every link runs through this process. On busy cores it gets its share by the
	// thread, and with as few threads as cores all workers would time out together.
	runtime.GOMAXPROCS(max(runtime.NumCPU(), 16))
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
	atOnce := 8
	if full() {
		atOnce = 10 // more would leave a short lease no time on two cores, while servers restart
	}
	failed := eachDeployment(t, atOnce, func(s setup) bool { return full() || !s.costly }, func(t *testing.T, d deployment) {
		d.serverFaults = slices.DeleteFunc(d.serverFaults, func(f serverFault) bool { return !strings.Contains(f.name, *onlyFlag) })
		if !t.Run("faults", func(t *testing.T) { survive(t, d, &results) }) {
			return // its servers may be in any state
		}
		for _, z := range d.hazards {
			if strings.Contains(z.name, *onlyFlag) && (full() || z.query != "" && z.warning != "") {
				t.Run("expected failure: "+z.name, func(t *testing.T) { results.addHazard(d.name, z, provoke(t, d, z)) })
			}
		}
	})
	if !full() {
		return
	}
	fmt.Print(&results)
	if len(failed) > 0 {
		fmt.Printf("To repeat what failed: make chaos STORE=%s SEED=%d FAULTS=%d DURATION=%v\n\n", strings.Join(failed, ","), *seedFlag, *faultsFlag, *durationFlag)
	}
}

// survive runs the faults under which a deployment must keep every promise.
func survive(t *testing.T, d deployment, results *results) {
	r := startRun(t, d, worker.Job{Names: 4, Rest: time.Second}) // many set-ups share the cores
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
	r.injectUntil(func() bool { return now() > end && d.enough(r.faultsOver()) })
	if r.stuck.Load() {
		t.Error("the run was given up, since the store did not serve again")
		return
	}
	undrained = r.drain()
}

// enough reports whether these counts of faults end a run. In a full one, each kind must
// also have happened, and once more for every 300 faults that were asked for.
func (d deployment) enough(over map[string]int) bool {
	total, rarest := 0, *faultsFlag
	for _, n := range over {
		total, rarest = total+n, min(rarest, n)
	}
	return total >= *faultsFlag && (!full() || len(over) == len(d.hostFaults)+len(d.serverFaults) && rarest > *faultsFlag/300)
}
