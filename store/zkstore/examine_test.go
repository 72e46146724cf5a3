package zkstore_test

import (
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
)

// examine returns the findings as lines of "check: verdict: detail".
func examine(t *testing.T, url string) (report string) {
	t.Helper()
	for _, f := range open(t, url).Driver().(driver.Examiner).Examine(within(t)) {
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
	server := testserver.ZooKeeper(t)
	wantLines(t, examine(t, server.URL()), "servers: risk: 1 voting", "rights: risk", "session time-outs: ok: 2s to 1m0s")
	if made, _, err := plainClient(t, server).Exists("/baton"); made || err != nil {
		t.Errorf("the root exists: %v, %v", made, err)
	}

	// A password protects nothing under a root that was made without one.
	lock(t, open(t, server.URL()), "job")
	wantLines(t, examine(t, urlOf(server, "app:s3cret@", "/baton")), "rights: risk")
}

func TestExamineApprovesAnEnsembleWithAPassword(t *testing.T) {
	t.Parallel()
	url := urlOf(testserver.ZooKeeperEnsemble(t), "app:s3cret@", "/baton")
	lock(t, open(t, url), "job")
	wantLines(t, examine(t, url), "servers: ok: 3 voting, of which 1 may fail", "rights: ok")
}
