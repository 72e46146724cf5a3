//go:build unix

package command_test

import (
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAnyTakesTheNameThatComesFree(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	a, b := h.hold("db-a"), h.hold("db-b")
	h.run(0, sh("echo $BATON_NAME", "--any", "-n", "db-a", "db-b", "db-c", "db-a")...).prints("db-c\n")
	h.run(exitBusy, sh("true", "--any", "-n", "db-a", "db-b")...).says("none of the 2 names is free")
	interrupted := h.start(sh("true", "--any", "db-a", "db-b")...)
	h.awaitClaims("db-", 4)
	interrupted.signal(syscall.SIGTERM)
	interrupted.expect(exitSignal + int(syscall.SIGTERM))

	waiter := h.job(sh(`echo "$BATON_TOKENS"; baton run -n --any db-c db-b -- sh -c 'echo $BATON_NAME $BATON_TOKEN ready'; cat`, "--any", "db-a", "db-b")...)
	h.awaitClaims("db-", 4)
	b.finish(0)
	waiter.stdout.await(t, "ready")
	h.awaitClaims("db-", 2)
	token := h.tokens("db-b")[0]
	waiter.finish(0)
	waiter.prints(`{"db-b":` + token + "}\ndb-b " + token + " ready\n")
	a.finish(0)
	h.expectFree("")
}

func TestWeightTakesSeveralPlaces(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	three := h.hold("--limit", "5", "--weight", "3", "q")
	h.run(exitBusy, sh("true", "-n", "--limit", "5", "--weight", "3", "q")...)
	two := h.hold("-n", "--limit", "5", "--weight", "2", "q")
	h.run(exitBusy, sh("true", "-n", "--limit", "5", "q")...)
	all := h.start(sh("true", "--limit", "5", "--weight", "5", "q")...)
	three.finish(0)
	two.finish(0)
	all.expect(0)
	h.expectFree("")

	nested := "run --limit 5 --weight 3 q -- baton run --limit 5 q --weight "
	h.run(0, strings.Fields(nested+"3 -- true")...)
	h.run(exitUsage, strings.Fields(nested+"4 -- true")...).says("holds it with weight 3")
}

// The gate is released at the start, and its deadline must not count.
func TestAWeightedCommandRunsUntilOneOfItsPlacesIsLost(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	j := h.hold("--limit", "5", "--weight", "3", "q")
	time.Sleep(11 * time.Second)
	tokens := h.tokens("q")
	if len(tokens) != 3 {
		t.Fatalf("the claims are %v; stderr %q", tokens, &j.stderr)
	}
	h.removes("", "q", "--token", tokens[1])
	j.expect(exitLost)
	h.expectFree("")
}

func TestBadPoolFlags(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	for flags, message := range map[string]string{
		"--any":                        "write it as",
		"--any -s a b":                 "--any takes one name exclusively",
		"--any --limit 2 a b":          "--any takes one name exclusively",
		"--any --once 1h a":            "--any takes one name exclusively",
		"--any --held x":               "does not go with --held",
		"--weight 2 a":                 "--weight needs --limit",
		"--limit 3 --weight 0 a":       "must be from 1",
		"--limit 3 --weight 4 a":       "the --limit, which is 3",
		"--limit 1000 --weight 101 a":  "100 at most",
		"--limit 3 --weight 2 one two": "one name",
	} {
		h.run(exitUsage, sh("echo ran", strings.Fields(flags)...)...).says(message)
	}
}
