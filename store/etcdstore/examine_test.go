package etcdstore_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/etcdstore"
)

// wantFindings looks for each line among the findings, written as
// "check: verdict: detail".
func wantFindings(t *testing.T, url string, lines ...string) {
	t.Helper()
	wantFindingsOf(t, open(t, url).Driver().(driver.Examiner), lines...)
}

func wantFindingsOf(t *testing.T, store driver.Examiner, lines ...string) {
	t.Helper()
	report := ""
	for _, f := range store.Examine(within(t)) {
		if (f.Verdict == driver.Risk) != (f.Fix != "") {
			t.Errorf("a risk and only a risk has a fix: %+v", f)
		}
		report += f.Check + ": " + string(f.Verdict) + ": " + f.Detail + "\n"
	}
	for _, line := range lines {
		if !strings.Contains(report, line) {
			t.Errorf("no %q in:\n%s", line, report)
		}
	}
}

func TestExamineOfThreeMembers(t *testing.T) {
	t.Parallel()
	wantFindings(t, etcdserver.Cluster(t).URL(), "members: ok: 3 voting, of which 1 may fail", "alarms: ok", "shortest lease: ok: 2s",
		"endpoints: risk", "can revoke live leases") // Debian's release is one of those that can
}

func TestEndpointsOfTwoClustersAreRefusedInAURLAndFoundInABorrowedClient(t *testing.T) {
	t.Parallel()
	one, other := etcdserver.Start(t), etcdserver.Start(t)
	wantFindings(t, one.URL(), "endpoints: ok")
	down, both := testserver.Addr(t), []string{one.Addrs[0], other.Addrs[0]}
	if _, err := driver.Open(within(t), one.URLFor(append([]string{down}, both...))); !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "different etcd clusters") {
		t.Errorf("Open gave %v", err)
	}
	lock(t, open(t, one.URLFor([]string{down, one.Addrs[0], one.Addrs[0]})), "job")
	borrowed := etcdstore.New(plainClient(t, &testserver.Store{Addrs: both}))
	defer func() { must(t, borrowed.Close()) }()
	wantFindingsOf(t, borrowed, "endpoints: risk: they belong to different clusters")
}

func TestExamineNeedsNoAdministrator(t *testing.T) {
	t.Parallel()
	wantFindings(t, urlOf(startWithUsers(t), "app:s3cret@", "/baton"), "members: risk: 1 voting", "alarms: ok", "shortest lease: ok")
}

func TestAFullDatabaseRefusesClaimsAndExamineSaysWhy(t *testing.T) {
	t.Parallel()
	server := etcdserver.StartWith(t, "http://"+testserver.Addr(t), "--quota-backend-bytes=500000")
	if _, err := plainClient(t, server).Put(within(t), "filler", strings.Repeat("x", 600_000)); err == nil {
		t.Fatal("the quota was not reached")
	}
	if _, err := open(t, server.URL()).Lock(within(t), "job"); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("Lock gave %v", err)
	}
	wantFindings(t, server.URL(), "alarms: risk: NOSPACE", "shortest lease: unknown")
}
