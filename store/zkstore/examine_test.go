package zkstore_test

import (
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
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

func TestExamineFindsSetUpsThatGiveTwoHolders(t *testing.T) {
	t.Parallel()
	hasty, lone := zkserver.EnsembleWith(t, "minSessionTimeout=300"), zkserver.Start(t)
	wantLines(t, examine(t, "zookeeper://"+hasty.Addrs[0]+","+lone.Addrs[0]), "ensemble: risk", "session time-outs: risk", "tick: risk: 200ms")
	lone.Nodes[0].Kill()
	wantLines(t, examine(t, "zookeeper://"+hasty.Addrs[0]+","+lone.Addrs[0]), "ensemble: unknown", "session time-outs: unknown", "tick: risk")
}
