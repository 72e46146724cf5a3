package zkstore_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

// examine returns the findings as lines of "check: verdict: detail".
func examine(t *testing.T, url string) (report string) {
	t.Helper()
	for _, f := range locktest.Open(t, url).Driver().(driver.Examiner).Examine(locktest.Context(t)) {
		if (f.Verdict == driver.Risk) != (f.Fix != "") {
			t.Errorf("a risk and only a risk has a fix: %+v", f)
		}
		report += f.Check + ": " + string(f.Verdict) + ": " + f.Detail + "\n"
	}
	return report
}

func wantLines(t *testing.T, report string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(report, line) {
			t.Errorf("no %q in:\n%s", line, report)
		}
	}
}

func TestExamineFindsALoneOpenServerAndChangesNothing(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	wantLines(t, examine(t, server.URL()), "servers: risk: 1 voting", "rights: risk", "session time-outs: ok: 2s to 1m0s")
	if made, _, err := plainClient(t, server).Exists("/baton"); made || err != nil {
		t.Errorf("the root exists: %v, %v", made, err)
	}

	// A password protects nothing under a root that was made without one.
	locktest.Lock(t, locktest.Open(t, server.URL()), "job")
	wantLines(t, examine(t, urlOf(server, "app:s3cret@", "/baton")), "rights: risk")
}

func TestExamineApprovesAnEnsembleWithAPassword(t *testing.T) {
	t.Parallel()
	url := "zookeeper://app:s3cret@" + strings.Join(zkserver.Ensemble(t).Addrs, ",") + "/baton"
	locktest.Lock(t, locktest.Open(t, url), "job")
	wantLines(t, examine(t, url), "servers: ok: 3 voting, of which 1 may fail", "rights: ok", "ensemble: ok", "time-outs: ok", "tick: ok")
}

func TestALeaseIsNoLongerThanAnyServerWouldGive(t *testing.T) {
	t.Parallel()
	const least = 8 * time.Second
	ensemble := zkserver.Ensemble(t)
	node := ensemble.Nodes[0]
	config, err := os.OpenFile(filepath.Join(node.Dir, "zoo.cfg"), os.O_APPEND|os.O_WRONLY, 0)
	locktest.Must(t, err)
	_, err = fmt.Fprintf(config, "\nmaxSessionTimeout=%d\n", least.Milliseconds())
	locktest.Must(t, errors.Join(err, config.Close()))
	node.Restart(t)
	for _, node := range ensemble.Nodes {
		node.Await(t)
	}
	for i := range 8 { // each client picks a server at random
		d := locktest.Open(t, ensemble.URL()).Driver()
		c := driver.Claim{Name: fmt.Sprint(i), ID: strings.Repeat("0", 32), TTL: time.Minute, Notify: func(driver.Notice) {}}
		began := time.Now()
		if st, err := d.Enqueue(locktest.Context(t), c); err != nil || st.Lease > least+time.Since(began) {
			t.Errorf("the lease is %v, %v", st.Lease, err)
		}
	}
}

func TestSetUpsThatGiveTwoHoldersAreFoundAndRefused(t *testing.T) {
	t.Parallel()
	hasty, lone := zkserver.EnsembleWith(t, "minSessionTimeout=300"), zkserver.Start(t)
	wantLines(t, examine(t, "zookeeper://"+hasty.Addrs[0]+","+lone.Addrs[0]), "ensemble: risk", "session time-outs: risk", "tick: risk: 200ms")

	// A root that is not in use yet can be judged only by its first claim.
	both := "zookeeper://" + hasty.Addrs[0] + "," + lone.Addrs[0]
	_, first := locktest.Open(t, both).Lock(locktest.Context(t), "job")
	locktest.Lock(t, locktest.Open(t, lone.URL()), "job")
	locktest.Lock(t, locktest.Open(t, hasty.URL()), "job")
	_, later := baton.Open(t.Context(), both)
	_, short := locktest.Open(t, hasty.URL()).Lock(locktest.Context(t), "short", baton.TTL(390*time.Millisecond))
	for err, want := range map[error]string{first: "one ensemble only", later: "one ensemble only", short: "shorter than two ticks"} {
		if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
	twoNames := "zookeeper://" + lone.Addrs[0] + ",localhost:" + testserver.Port(lone.Addrs[0]) + "," + testserver.Addr(t)
	locktest.Lock(t, locktest.Open(t, twoNames), "other")

	lone.Nodes[0].Kill()
	wantLines(t, examine(t, "zookeeper://"+hasty.Addrs[0]+","+lone.Addrs[0]), "ensemble: unknown", "session time-outs: unknown", "tick: risk")
}
