//go:build unix

package command_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestDoctorShowsRisksAndSucceeds(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
	out := newHost(t, store.URL()).run(0, "doctor").stdout.String()
	for _, line := range []string{`ok +hand over`, `round trip +[0-9.]+ ms to redis`, `supports +fair, shared.*handles, strict_release`,
		`risk +eviction.*\n +fix: .*noeviction`, `\nrisk +overall .*eviction.*\n$`} {
		if !regexp.MustCompile(line).MatchString(out) {
			t.Errorf("no line matches %q:\n%s", line, out)
		}
	}
}

func TestDoctorOnARestrictedServer(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t)
	admin := redisserver.Client(t, store.Nodes[0])
	for user, rules := range map[string][]string{"blind": {"-config", "-info"}, "reader": {"-@write"}} {
		if err := admin.ACLSetUser(t.Context(), user, append([]string{"on", ">hunter2", "~*", "&*", "+@all"}, rules...)...).Err(); err != nil {
			t.Fatal(err)
		}
	}
	h := newHost(t, "")
	out := h.run(0, "doctor", "--store", "redis://blind:hunter2@"+store.Addrs[0]).stdout.String()
	if !strings.Contains(out, "\nunknown ") || regexp.MustCompile(`ok +overall`).MatchString(out) || strings.Contains(out, "hunter2") {
		t.Errorf("got:\n%s", out)
	}
	p := h.run(exitUnavailable, "doctor", "--store", "redis://reader:hunter2@"+store.Addrs[0]+"?restart_grace=0")
	p.says("refused")
	if !strings.Contains(p.stdout.String(), "FAILED") {
		t.Errorf("got:\n%s", &p.stdout)
	}
}

func TestDoctorReportsAFailureAsJSON(t *testing.T) {
	t.Parallel()
	p := newHost(t, "redis://"+testserver.Addr(t)).run(exitUnavailable, "doctor", "--json")
	p.says("unavailable")
	var d diagnosis
	err := json.Unmarshal([]byte(p.stdout.String()), &d)
	if err != nil || d.OK || d.Verdict != "failed" || len(d.Steps) != 1 || d.Steps[0].Name != "connect" || d.Steps[0].Error == "" {
		t.Errorf("%v: %s", err, &p.stdout)
	}
}

// A diagnosis is what "baton doctor --json" prints.
type diagnosis struct {
	OK        bool
	Verdict   driver.Verdict
	Steps     []struct{ Name, Error string }
	RoundTrip float64 `json:"round_trip_ms"`
	Features  map[string]bool
	Findings  []driver.Finding
}
