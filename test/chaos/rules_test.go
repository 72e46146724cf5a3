package chaos

import (
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/test/chaos/worker"
)

func TestCheckerNamesTheBrokenRule(t *testing.T) {
	held := func(mode string, token int64, from, to time.Duration) hold {
		return hold{Span: span{From: from, To: to}, Mode: mode, Token: token}
	}
	wrote := func(token int64, read int, o worker.Outcome, from, to time.Duration) increment {
		return increment{Span: span{From: from, To: to}, Token: token, Read: read, Outcome: o}
	}
	worked := func(h hold, until time.Duration) hold {
		h.Succeeded = until
		return h
	}
	fault := func(target string, from, to time.Duration) injury {
		return injury{span: span{From: from, To: to}, Target: target}
	}
	served := func(host string, at time.Duration) []moment { return []moment{{Host: host, At: at}} }
	for name, test := range map[string]struct {
		faults     []injury
		served     []moment
		holds      []hold
		increments []increment
		want       []rule
	}{
		"in turn":                    {holds: []hold{held("exclusive", 1, 0, 1), held("shared", 3, 2, 5), held("shared", 2, 3, 4)}},
		"two holders":                {holds: []hold{held("exclusive", 1, 0, 2), held("exclusive", 2, 1, 3)}, want: []rule{exclusion}},
		"reader beside counted":      {holds: []hold{held("shared", 1, 0, 2), held("counted", 2, 1, 3)}, want: []rule{exclusion}},
		"at the limit":               {holds: []hold{held("counted", 1, 0, 9), held("counted", 2, 1, 2), held("counted", 3, 3, 4)}},
		"over the limit":             {holds: []hold{held("counted", 1, 0, 9), held("counted", 2, 1, 9), held("counted", 3, 3, 4)}, want: []rule{exclusion}},
		"token repeats":              {holds: []hold{held("exclusive", 1, 0, 1), held("exclusive", 1, 2, 3)}, want: []rule{risingTokens}},
		"reader overtakes":           {holds: []hold{held("shared", 2, 0, 1), held("exclusive", 1, 2, 3)}, want: []rule{fairness}},
		"stale write refused":        {increments: []increment{wrote(1, 0, worker.Refused, 0, 9), wrote(2, 0, worker.Accepted, 1, 2)}},
		"write of a dead worker":     {increments: []increment{wrote(1, 0, worker.Unknown, 0, 0), wrote(2, 1, worker.Accepted, 1, 2)}},
		"lost update":                {increments: []increment{wrote(1, 0, worker.Accepted, 0, 3), wrote(1, 0, worker.Accepted, 1, 2)}, want: []rule{fencing}},
		"write of a holder refused":  {increments: []increment{wrote(1, 0, worker.RefusedInHold, 0, 1)}, want: []rule{fencing}},
		"work after a reported loss": {holds: []hold{held("exclusive", 1, 0, 1), worked(held("exclusive", 2, 2, 3), 3)}},
		"work after a hidden loss":   {holds: []hold{worked(held("exclusive", 1, 0, 1), 4), worked(held("exclusive", 2, 2, 3), 3)}, want: []rule{lossReported}},
		"served in time":             {faults: []injury{fault(theStore, 1, 20)}, served: served("A", 30)},
		"served late":                {faults: []injury{fault(theStore, 1, 20)}, served: served("A", 31), want: []rule{recovery}},
		"served only before":         {faults: []injury{fault("A", 1, 20)}, served: served("A", 19), want: []rule{recovery}},
		"only another host served":   {faults: []injury{fault(theStore, 1, 20)}, served: served("B", 21), want: []rule{recovery}},
		"delayed by the next fault":  {faults: []injury{fault("A", 1, 2), fault(theStore, 9, 40)}, served: served("A", 45)},
		"fault of another host":      {faults: []injury{fault("A", 1, 2), fault("B", 9, 40)}, served: served("A", 45), want: []rule{recovery}},
	} {
		h := history{Holds: test.holds, Increments: test.increments, Faults: test.faults, Served: test.served, End: 99}
		var got []rule
		for _, v := range h.violations(promises{fair: true, resumes: 10, hosts: []string{"A"}}) {
			got = append(got, v.Rule)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: broke %q, want %q", name, got, test.want)
		}
	}
}
