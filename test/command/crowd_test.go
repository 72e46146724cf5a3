//go:build unix

package command_test

import (
	"strings"
	"testing"
)

func TestHundredsOfRunsAtOnceOnTheLocalStoreAreAllServed(t *testing.T) {
	// Not parallel: it fills the cores, and would starve other tests' leases.
	const runs = 300
	h := newHost(t, "local")
	bystander := h.hold("other")
	var crowd []*process
	for range runs {
		crowd = append(crowd, h.start(sh("set -C; : > inside && echo $BATON_TOKEN >> served && rm inside", "sale")...))
	}
	for _, p := range crowd {
		p.expect(0)
	}
	bystander.finish(0)
	if served := strings.Count(h.read("served"), "\n"); served != runs {
		t.Errorf("%d of %d commands ran", served, runs)
	}
}
