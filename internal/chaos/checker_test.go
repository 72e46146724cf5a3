package chaos

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// limit is that of every counted claim.
const limit = 2

type rule string

const (
	exclusion    rule = "exclusion"
	risingTokens rule = "rising tokens"
	fairness     rule = "fairness"
	fencing      rule = "fencing"
	contract     rule = "contract"
	drain        rule = "drain"
)

type violation struct {
	Rule   rule
	Detail string
	Holds  []hold
}

func (v violation) String() string {
	text := fmt.Sprintf("%s: %s", v.Rule, v.Detail)
	for _, h := range v.Holds {
		text += fmt.Sprintf("\n\t%s held %q %s with token %d from %.3f to %.3f", h.Actor, h.Name, h.Mode, h.Token, h.From.Seconds(), h.To.Seconds())
	}
	return text
}

// violations checks a history, also one that is still growing. It shares no code
// with the stores.
func (h history) violations(fair bool) (found []violation) {
	for _, holds := range groupBy(h.Holds, func(h hold) string { return h.Name }) {
		slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.From, b.From) })
		found = slices.Concat(found, overlaps(holds), fallingTokens(holds))
		if fair {
			found = append(found, overtakers(holds)...)
		}
	}
	for name, increments := range groupBy(h.Increments, func(i increment) string { return i.Name }) {
		found = append(found, registerViolations(name, increments)...)
	}
	for _, surprise := range h.Surprises {
		found = append(found, violation{Rule: contract, Detail: surprise})
	}
	return found
}

func groupBy[T any](list []T, key func(T) string) map[string][]T {
	groups := map[string][]T{}
	for _, v := range list {
		groups[key(v)] = append(groups[key(v)], v)
	}
	return groups
}

// allowed reports whether h may hold beside, or behind, all of these.
func allowed(h hold, others []hold) bool {
	if slices.ContainsFunc(others, func(o hold) bool { return o.Mode != h.Mode }) {
		return false
	}
	return h.Mode == "shared" || h.Mode == "counted" && len(others) < limit || len(others) == 0
}

// overlaps needs the holds of one name in the order of their beginning, as do
// fallingTokens and overtakers.
func overlaps(holds []hold) (found []violation) {
	var open []hold
	for _, h := range holds {
		open = slices.DeleteFunc(open, func(o hold) bool { return o.To < h.From })
		if !allowed(h, open) {
			found = append(found, violation{exclusion, "these held at the same time", append(slices.Clone(open), h)})
		}
		open = append(open, h)
	}
	return found
}

func fallingTokens(holds []hold) (found []violation) {
	var last hold
	for _, h := range holds {
		if h.Mode != "exclusive" {
			continue
		}
		if h.Token <= last.Token {
			found = append(found, violation{risingTokens, "the later hold has no greater token", []hold{last, h}})
		}
		last = h
	}
	return found
}

// overtakers rests on this: no claim comes back from the dead, so one with a
// lower token that holds after h began was waiting ahead of h at that moment.
func overtakers(holds []hold) (found []violation) {
	var later []hold // sorted by token
	for _, h := range slices.Backward(holds) {
		n, _ := slices.BinarySearchFunc(later, h.Token, func(o hold, token int64) int { return cmp.Compare(o.Token, token) })
		if ahead := later[:n]; !allowed(h, ahead) {
			found = append(found, violation{fairness, "the first was served before the others", append([]hold{h}, ahead[:min(n, 3)]...)})
		}
		later = slices.Insert(later, n, h)
	}
	return found
}

// counter is the model of a register: each increment is one atomic step, though
// a worker makes it as a read and a write.
var counter = porcupine.Model{
	Init: func() any { return cell{} },
	Step: func(state, input, _ any) (bool, any) {
		c, op := state.(cell), input.(increment)
		if op.Read == c.value && op.Token >= c.token {
			return true, cell{value: c.value + 1, token: op.Token}
		}
		return op.Outcome == unknown, c
	},
}

func registerViolations(name string, increments []increment) (found []violation) {
	var ops []porcupine.Operation
	for _, op := range increments {
		switch op.Outcome {
		case accepted:
			ops = append(ops, porcupine.Operation{Input: op, Call: int64(op.From), Return: int64(op.To)})
		case unknown:
			if filledGap(op, increments) {
				ops = append(ops, porcupine.Operation{Input: op, Call: int64(op.From), Return: math.MaxInt64})
			}
		case refusedInHold:
			found = append(found, violation{Rule: fencing, Detail: fmt.Sprintf("register %q refused token %d of %s, who still held", name, op.Token, op.Actor)})
		}
	}
	if result := porcupine.CheckOperationsTimeout(counter, ops, patience); result != porcupine.Ok {
		found = append(found, violation{Rule: fencing, Detail: fmt.Sprintf("the linearizability of register %q is %s", name, result)})
	}
	return found
}

// filledGap reports whether an increment of unknown outcome may be needed to
// explain the others. Each that is kept can double porcupine's work.
func filledGap(op increment, all []increment) bool {
	return !slices.ContainsFunc(all, func(o increment) bool { return o.Outcome == accepted && o.Read == op.Read })
}

func TestCheckerNamesTheBrokenRule(t *testing.T) {
	held := func(mode string, token int64, from, to time.Duration) hold {
		return hold{span: span{from, to}, Mode: mode, Token: token}
	}
	wrote := func(token int64, read int, o outcome, from, to time.Duration) increment {
		return increment{span: span{from, to}, Token: token, Read: read, Outcome: o}
	}
	for name, test := range map[string]struct {
		holds      []hold
		increments []increment
		want       []rule
	}{
		"in turn":                   {holds: []hold{held("exclusive", 1, 0, 1), held("shared", 3, 2, 5), held("shared", 2, 3, 4)}},
		"two holders":               {holds: []hold{held("exclusive", 1, 0, 2), held("exclusive", 2, 1, 3)}, want: []rule{exclusion}},
		"reader beside counted":     {holds: []hold{held("shared", 1, 0, 2), held("counted", 2, 1, 3)}, want: []rule{exclusion}},
		"at the limit":              {holds: []hold{held("counted", 1, 0, 9), held("counted", 2, 1, 2), held("counted", 3, 3, 4)}},
		"over the limit":            {holds: []hold{held("counted", 1, 0, 9), held("counted", 2, 1, 9), held("counted", 3, 3, 4)}, want: []rule{exclusion}},
		"token repeats":             {holds: []hold{held("exclusive", 1, 0, 1), held("exclusive", 1, 2, 3)}, want: []rule{risingTokens}},
		"reader overtakes":          {holds: []hold{held("shared", 2, 0, 1), held("exclusive", 1, 2, 3)}, want: []rule{fairness}},
		"stale write refused":       {increments: []increment{wrote(1, 0, refused, 0, 9), wrote(2, 0, accepted, 1, 2)}},
		"write of a dead worker":    {increments: []increment{wrote(1, 0, unknown, 0, 0), wrote(2, 1, accepted, 1, 2)}},
		"lost update":               {increments: []increment{wrote(1, 0, accepted, 0, 3), wrote(1, 0, accepted, 1, 2)}, want: []rule{fencing}},
		"write of a holder refused": {increments: []increment{wrote(1, 0, refusedInHold, 0, 1)}, want: []rule{fencing}},
	} {
		var got []rule
		for _, v := range (history{Holds: test.holds, Increments: test.increments}).violations(true) {
			got = append(got, v.Rule)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: broke %q, want %q", name, got, test.want)
		}
	}
}
