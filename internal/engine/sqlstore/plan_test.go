package sqlstore

import (
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
)

// planner returns a store that can plan requests, and has no database to send them to.
func planner(t *testing.T) *Store {
	s := New(Config{Hosts: []Database{nil}})
	t.Cleanup(s.workers.Stop)
	s.dialect = &Dialect{
		Now: "now", Replicated: "0", Bytes: Literal{"x'", "'"}, Text: Literal{"'", "'"},
		Update: "UPDATE baton_claims", Delete: "DELETE FROM baton_claims", Returning: true,
	}
	return s
}

func pendings(calls ...call) (all []*pending) {
	for _, c := range calls {
		all = append(all, &pending{In: c})
	}
	return all
}

// everyCall returns a call of each kind, in the reverse of the order in which they must run.
func everyCall(name, owner string) []call {
	return []call{
		{verb: enqueue, Claim: driver.Claim{Name: name, Owner: owner, ID: "a1", TTL: time.Second, Try: true, Mode: driver.Counted, Limit: 3}},
		{verb: enqueue, Claim: driver.Claim{Name: name, Owner: owner, ID: "b2", TTL: time.Second}},
		{verb: renew, Claim: driver.Claim{Name: name, Owner: owner, ID: "c3", TTL: time.Second, Held: true}},
		{verb: release, Claim: driver.Claim{Name: name, ID: "d4", TTL: time.Second}},
		{verb: release, Claim: driver.Claim{Name: name, ID: "e5"}},
	}
}

func TestAPlanRemovesThenRenewsThenAddsThenReads(t *testing.T) {
	_, statements, _ := planner(t).plan(pendings(everyCall(job, "me")...), map[string]chore{job: {tidy: true}})
	want := [][2]string{
		{"DELETE", "'e5'"}, {"DELETE", "expires < now"},
		{"UPDATE", "released = 1"}, {"UPDATE", "('a1', 'c3')"},
		{"INSERT", "'b2'"}, {"INSERT", "'a1'"},
		{"SELECT", "('c3', 'd4')"}, {"SELECT", "name IN"},
	}
	if !slices.EqualFunc(statements, want, func(got string, want [2]string) bool {
		return strings.HasPrefix(got, want[0]) && strings.Contains(got, want[1])
	}) {
		t.Errorf("got\n%s\nwant statements with %q", strings.Join(statements, "\n"), want)
	}
}

func TestAPlanReadsNoMoreThanItsCallsNeed(t *testing.T) {
	s := planner(t)
	s.crowds.Store("long", true)
	s.crowds.Store("long and held", true)
	r, _, _ := s.plan(pendings(
		call{verb: renew, Claim: driver.Claim{Name: "long and held", Held: true}},
		call{verb: enqueue, Claim: driver.Claim{Name: "short"}},
		call{verb: enqueue, Claim: driver.Claim{Name: "long", Mode: driver.Counted, Limit: 20}},
	), nil)
	for name, want := range map[string]extent{"long and held": keysOnly, "short": whole, "long": front} {
		if got := r.views[name].extent; got != want {
			t.Errorf("%s: extent %d, want %d", name, got, want)
		}
	}
	if v := r.views["long"]; v.depth(driver.Counted) < 20 || v.tail < 2 {
		t.Errorf("a front of %d and a tail of %d cannot answer a newcomer whose limit is 20", v.depth(driver.Counted), v.tail)
	}
}

// The numbers are part of the stored format, and their order prevents deadlocks.
func TestAPlanTakesEachBucketOnceAndInOrder(t *testing.T) {
	var calls []call
	for _, name := range []string{"a", "b", "c", "a", "plumless", "buckeroo"} { // the last two have one checksum
		calls = append(calls, call{verb: enqueue, Claim: driver.Claim{Name: name}})
	}
	_, _, got := planner(t).plan(pendings(calls...), map[string]chore{"d": {tidy: true}})
	if want := []int{37, 579, 716, 879, 1017}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestARepeatedJoinIsInsertedOnce(t *testing.T) {
	c := &call{Claim: driver.Claim{Name: job, ID: "a1"}}
	if statement := planner(t).dialect.join([]*call{c, c}); strings.Count(statement, "'a1'") != 1 {
		t.Error(statement)
	}
}

func TestALeaseIsRoundedUpToMilliseconds(t *testing.T) {
	for span, want := range map[time.Duration]string{time.Nanosecond: "now + 1", time.Second: "now + 1000", time.Second + 1: "now + 1001"} {
		if got := planner(t).dialect.after(span); got != want {
			t.Errorf("%v: got %q, want %q", span, got, want)
		}
	}
}

func TestNamesAndOwnersChangeNothingInAStatementButHexDigits(t *testing.T) {
	// The statements, with each literal of the name or the owner replaced.
	shapes := func(name, owner string) (all []string) {
		s := planner(t)
		for _, crowded := range []bool{false, true} {
			_, statements, _ := s.plan(pendings(everyCall(name, owner)...), map[string]chore{name: {tidy: true, crowded: crowded}})
			all = append(all, statements...)
			s.dialect.Keys = func(table string) string { return "(name, id) IN (SELECT * FROM " + table + ")" }
		}
		all = append(all, s.dialect.selectHolders(name))
		literal := func(text string) string { return "x'" + hex.EncodeToString([]byte(text)) + "'" }
		for i := range all {
			all[i] = strings.NewReplacer(literal(name), "NAME", literal(owner), "OWNER").Replace(all[i])
		}
		return all
	}
	want := shapes(job, "me")
	for _, text := range []string{"O'Brien", `C:\jobs\`, "a; b -- c", "100%s ?$1", "nul\x00", "größe"} {
		if got := shapes(text, text+"'s"); !slices.Equal(got, want) {
			t.Errorf("%q: got\n%s\nwant\n%s", text, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func TestAnIDThatIsNotHexIsRefusedBeforeAnyRequest(t *testing.T) {
	digits := strings.Repeat("0a", 15)
	for _, id := range []string{"", digits, digits + "abc", digits + "AB", digits[:15] + "''" + digits[15:]} {
		if _, err := planner(t).Enqueue(t.Context(), driver.Claim{Name: job, ID: id}); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("%q: got %v, want %v", id, err, driver.ErrInvalid)
		}
	}
}

func carrying(v verb, name, id string, result []byte) call {
	cargo := &driver.Cargo{ResultKey: name, MarkKey: name + ":mark", Mark: []byte(id), Result: result}
	return call{verb: v, Claim: driver.Claim{Name: name, ID: id, Try: v == enqueue, Cargo: cargo}}
}

func TestCargoTakesNoMoreStatementsForMoreCalls(t *testing.T) {
	count := func(names string) int {
		var calls []call
		for _, name := range strings.Split(names, "") {
			calls = append(calls, carrying(enqueue, name, "a1", nil), carrying(enqueue, name, "b2", nil), carrying(swap, name+"s", "", nil),
				carrying(release, name, "c3", nil), carrying(release, name, "d4", []byte("done")))
		}
		now, later := apart(pendings(calls...))
		_, statements, _ := planner(t).plan(now, nil)
		return len(statements) + len(later)
	}
	if one, many := count("a"), count("abcdefgh"); one != many {
		t.Errorf("one name takes %d statements, and eight take %d", one, many)
	}
}

func TestCargoThatCannotShareAStatementWaits(t *testing.T) {
	otherName, otherKey := carrying(enqueue, "a", "b2", nil), carrying(enqueue, "a", "b2", nil)
	otherName.Name, otherKey.Cargo.ResultKey = "b", "b"
	for i, second := range []call{otherName, otherKey, carrying(swap, "a", "", nil)} {
		if now, later := apart(pendings(carrying(enqueue, "a", "a1", nil), second, call{verb: renew})); len(now) != 2 || len(later) != 1 {
			t.Errorf("case %d: %d calls go now and %d later, want 2 and 1", i, len(now), len(later))
		}
	}
}
