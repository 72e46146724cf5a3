package redisstore_test

import (
	"maps"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
)

type verdicts = map[string]driver.Verdict

// expectVerdicts wants OK from the checks that are not named.
func expectVerdicts(t *testing.T, url string, others verdicts) {
	t.Helper()
	want := verdicts{"eviction": driver.OK, "persistence": driver.OK, "replicas": driver.OK, "clock": driver.OK, "channels": driver.OK}
	maps.Copy(want, others)
	got := verdicts{}
	for _, f := range openDriver(t, url).Examine(locktest.Context(t)) {
		if got[f.Check] = f.Verdict; f.Detail == "" || (f.Fix != "") != (f.Verdict == driver.Risk) {
			t.Errorf("%s: %+v", url, f)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", url, got, want)
	}
}

func TestExamineFindsEachRisk(t *testing.T) {
	t.Parallel()
	durable := redisserver.Start(t, redisserver.Durable...)
	expectVerdicts(t, durable.URL(), nil)
	command(t, durable.Nodes[0], "config", "set", "no-appendfsync-on-rewrite", "yes")
	expectVerdicts(t, durable.URL(), verdicts{"persistence": driver.Risk})

	server := redisserver.Start(t)
	node, url := server.Nodes[0], instead(server.URL(), "restart_grace=30s")
	expectVerdicts(t, server.URL(), verdicts{"persistence": driver.Risk})
	expectVerdicts(t, url, nil)
	stock := redisserver.WithDefaults(server).URL()
	expectVerdicts(t, stock, nil)
	expectVerdicts(t, stock+"?failover_grace=0", verdicts{"persistence": driver.Risk})
	expectVerdicts(t, url+"&replicas=1", verdicts{"replicas": driver.Risk})
	expectVerdicts(t, instead(addUser(t, node, "~* +@all"), "restart_grace=30s"), verdicts{"channels": driver.Risk})

	addReplica(t, server)
	for _, query := range []string{"", "&replicas=0", "&replicas=1"} {
		expectVerdicts(t, url+query, verdicts{"replicas": driver.Risk})
	}
	addReplica(t, server)
	expectVerdicts(t, url+"&replicas=1", nil)
	expectVerdicts(t, url+"&replicas=1&failover_grace=0", verdicts{"replicas": driver.Risk})
	expectVerdicts(t, url, nil)

	command(t, node, "config", "set", "maxmemory-policy", "volatile-lru")
	expectVerdicts(t, url+"&replicas=1", verdicts{"eviction": driver.Risk})

	// One of three is no majority.
	addReplica(t, server)
	expectVerdicts(t, url+"&replicas=1", verdicts{"eviction": driver.Risk, "replicas": driver.Risk})
	expectVerdicts(t, url+"&replicas=2", verdicts{"eviction": driver.Risk})

	enqueue(t, openDriver(t, server.URL()), newClaim("x", long), driver.Holding)
	dropReplica(t, server, 3)
	expectVerdicts(t, url, verdicts{"eviction": driver.Risk, "replicas": driver.Risk})
}

func TestWhatTheServerWithholdsIsUnknownAndLockingStillWorks(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		addUser(t, redisserver.Start(t).Nodes[0], "~* &* +@all -config -info"),
		redisserver.Start(t, "--rename-command", "config", "", "--rename-command", "info", "").URL(),
	} {
		expectVerdicts(t, url, verdicts{"eviction": driver.Unknown, "persistence": driver.Unknown, "replicas": driver.Unknown})
		handOver(t, url)
	}
}
