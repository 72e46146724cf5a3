//go:build unix

package command_test

import (
	"encoding/json"
	"maps"
	"testing"
)

func TestSeveralNamesAreTakenAllOrNone(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	const odd = `b "\`
	holder := h.ready(`printf %s "$BATON_TOKENS" > tokens; echo $BATON_NAME; echo ready; cat`, "c", odd, "c")
	got, want := map[string]int64{}, map[string]int64{}
	for _, c := range h.claims("") {
		want[c.Name] = c.Token
	}
	if err := json.Unmarshal([]byte(h.read("tokens")), &got); err != nil || len(got) != 2 || !maps.Equal(got, want) {
		t.Errorf("got %s, want %v: %v", h.read("tokens"), want, err)
	}
	h.run(exitBusy, sh("echo > ran", "-n", "--min-hold", "1h", "a", "c")...).says(`"c"`)
	h.expectFree("a")
	holder.finish(0)
	holder.prints("c\nready\n")
	h.expectFree("")
}

func TestNamesInOppositeOrdersDoNotDeadlock(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	// Each would get its first name when these end, and then wait for the other's.
	a, b := h.hold("a"), h.hold("b")
	runs := []*process{h.start(sh("true", "a", "b")...), h.start(sh("true", "b", "a")...)}
	h.awaitClaims("", 4)
	a.finish(0)
	b.finish(0)
	for _, p := range runs {
		p.expect(0)
	}
}

func TestLossOfOneNameStopsTheCommand(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.hold("a", "b")
	h.run(0, "break", "b")
	j.expect(exitLost).says(`lock "b": lost`)
	h.expectFree("")
}

func TestNestedRunTakesOnlyTheNamesThatItLacks(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.ready(`baton run -n c b -- baton run -n a c -- sh -c 'echo "$BATON_TOKENS"; echo ready; cat'`, "a", "b")
	tokens := h.tokens("")
	j.finish(0)
	j.prints(`{"a":` + tokens[0] + `,"c":` + tokens[2] + "}\nready\n")
	h.expectFree("")
}
