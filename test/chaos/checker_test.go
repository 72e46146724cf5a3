package chaos

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/baton/baton/test/chaos/worker"
)

type rule string

const (
	exclusion    rule = "exclusion"
	risingTokens rule = "rising tokens"
	fairness     rule = "fairness"
	gathering    rule = "gathering"
	fencing      rule = "fencing"
	lossReported rule = "loss reported"
	recovery     rule = "recovery"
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

// promises are the rules that differ between deployments.
type promises struct {
	fair bool
	// resumes is how soon after a fault each of hosts is served again.
	resumes time.Duration
	hosts   []string
}

// violations checks a history, also one that is still growing. It shares no code
// with the stores.
func (h history) violations(p promises) (found []violation) {
	for _, holds := range groupBy(h.Holds, func(h hold) string { return h.Name }) {
		slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.From, b.From) })
		found = slices.Concat(found, overlaps(holds), hiddenLosses(holds), fallingTokens(holds))
		if p.fair {
			found = append(found, overtakers(holds)...)
		}
	}
	// A few may be late because their thread was not given a core.
	if h.Gathered >= 20 && h.GatheredLate > h.Gathered/4 {
		found = append(found, violation{Rule: gathering, Detail: fmt.Sprintf("%d of %d waiters that gathered had not joined their queue after %v",
			h.GatheredLate, h.Gathered, worker.GatherLimit)})
	}
	for name, increments := range groupBy(h.Increments, func(i increment) string { return i.Name }) {
		found = append(found, registerViolations(name, increments)...)
	}
	for _, s := range h.stalls(p.hosts) {
		if s.length > p.resumes {
			found = append(found, violation{Rule: recovery, Detail: fmt.Sprintf("%s was not served for %v after %q ended at %.3f",
				s.host, s.length.Round(time.Millisecond), s.after.Kind, s.after.To.Seconds())})
		}
	}
	for _, s := range h.Surprises {
		found = append(found, violation{Rule: contract, Detail: fmt.Sprintf("%s at %.3f: %s", s.Host, s.At.Seconds(), s.Text)})
	}
	return found
}

// A stall runs from the end of a fault until a host that it hit is served, or is
// hit by the next.
type stall struct {
	host   string
	after  injury
	length time.Duration
}

func (h history) stalls(hosts []string) (found []stall) {
	for _, host := range hosts {
		faults := slices.DeleteFunc(slices.Clone(h.Faults), func(f injury) bool { return !f.hits(host) })
		for _, f := range faults {
			end := cmp.Or(h.nextServed(host, f.To), h.End)
			for _, other := range faults {
				if other.To > f.To {
					end = min(end, max(other.From, f.To))
				}
			}
			found = append(found, stall{host, f, end - f.To})
		}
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
	return h.Mode == "shared" || h.Mode == "counted" && len(others) < worker.Limit || len(others) == 0
}

// overlaps needs the holds of one name in the order of their beginning, as do
// hiddenLosses, fallingTokens and overtakers.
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

// hiddenLosses finds work that overlapped although each owner was told that all
// went well. Unlike exclusion, this must hold also when a claim was taken away.
func hiddenLosses(holds []hold) []violation {
	var succeeded []hold
	for _, h := range holds {
		if h.To = h.Succeeded; h.To > 0 {
			succeeded = append(succeeded, h)
		}
	}
	found := overlaps(succeeded)
	for i := range found {
		found[i].Rule, found[i].Detail = lossReported, "these worked at the same time, and none was told of a loss"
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
		return op.Outcome == worker.Unknown, c
	},
}

func registerViolations(name string, increments []increment) (found []violation) {
	var ops []porcupine.Operation
	for _, op := range increments {
		switch op.Outcome {
		case worker.Accepted:
			ops = append(ops, porcupine.Operation{Input: op, Call: int64(op.From), Return: int64(op.To)})
		case worker.Unknown:
			if filledGap(op, increments) {
				ops = append(ops, porcupine.Operation{Input: op, Call: int64(op.From), Return: math.MaxInt64})
			}
		case worker.RefusedInHold:
			found = append(found, violation{Rule: fencing, Detail: fmt.Sprintf("register %q refused token %d of %s, who still held", name, op.Token, op.Actor)})
		}
	}
	if result := porcupine.CheckOperationsTimeout(counter, ops, hangLimit); result != porcupine.Ok {
		found = append(found, violation{Rule: fencing, Detail: fmt.Sprintf("the linearizability of register %q is %s", name, result)})
	}
	return found
}

// filledGap reports whether an increment of unknown outcome may be needed to
// explain the others. Each that is kept can double porcupine's work.
func filledGap(op increment, all []increment) bool {
	return !slices.ContainsFunc(all, func(o increment) bool { return o.Outcome == worker.Accepted && o.Read == op.Read })
}
