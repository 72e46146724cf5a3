//go:build unix

package command_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/redisserver"
)

func TestBreakWithATokenSparesTheSuccessor(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	stuck := h.hold("x")
	seen := h.tokens("x")[0]
	stuck.finish(0)
	h.run(0, "break", "x", "--token", seen).says("nothing removed", "nobody holds it")
	healthy := h.hold("--owner", "web-2", "x")
	h.run(0, "break", "x", "--token", seen).says("nothing removed", "held by web-2")
	healthy.finish(0)
}

func TestBreakSaysWhatItRemoved(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	for _, owner := range []string{"one", "two", "three"} {
		h.hold("-s", "--owner", owner, "x")
	}
	tokens := h.tokens("x")
	h.removes(fmt.Sprintf("two (token %s)\n", tokens[1]), "x", "--token", tokens[1])
	h.removes(fmt.Sprintf("one (token %s), three (token %s)\n", tokens[0], tokens[2]), "x")
	h.expectFree("")
}

func TestLsDoesNotMislead(t *testing.T) {
	t.Parallel()
	for store, age := range map[string]string{"local": `<=\w+s`, redisserver.Start(t).URL(): `\w+s`} {
		h := newHost(t, store)
		h.hold("held")
		h.run(0, "run", "-n", "--min-hold", "1h", "kept", "--", "true")
		want := `\nheld +holding +exclusive +\d+ +\S+ +` + age + ` .*\nkept +min-hold `
		if table := h.run(0, "ls").stdout.String(); !regexp.MustCompile(want).MatchString(table) {
			t.Errorf("no match for %q:\n%s", want, table)
		}
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	text, data := h.start("watch", "x"), h.start("watch", "x", "--json")
	both := func(inText, inJSON string) {
		t.Helper()
		text.stdout.await(t, inText)
		data.stdout.await(t, inJSON)
	}
	both(" x: free\n", `"holders":[]}`+"\n")
	h.hold("x/other")
	first := h.hold("--owner", "a\x1b", "x")
	h.job(sh("cat", "--owner", "b", "x")...)
	h.awaitClaims("x", 3)
	tokens := h.tokens("x")
	both(` x: held by "a\x1b" (token `+tokens[0]+")\n", `"token":`+tokens[0])
	first.finish(0)
	both(" x: held by b (token "+tokens[1]+")\n", `"token":`+tokens[1])

	var owners []string
	for _, line := range jsonLines[struct{ Holders []baton.Claim }](t, data.stdout.String()) {
		for _, c := range line.Holders {
			owners = append(owners, c.Owner)
		}
	}
	if got := strings.Join(owners, ","); got != "a\x1b,b" {
		t.Errorf("the holders were %q", got)
	}
}

func TestWatchTellsAFinishedJobFromALiveHolder(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(0, "run", "-n", "--min-hold", "1h", "x", "--", "true")
	watcher := h.start("watch", "x")
	watcher.stdout.await(t, "\n")
	if got := watcher.stdout.String(); !strings.HasSuffix(got, " for its --min-hold\n") {
		t.Errorf("got %q", got)
	}
}

func TestALookAtOneNameScansNoOthers(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t)
	scanned := func() bool {
		stats, err := redisserver.Client(t, store.Nodes[0]).Info(t.Context(), "commandstats").Result()
		if err != nil {
			t.Fatal(err)
		}
		return strings.Contains(stats, "scan:") || strings.Contains(stats, "cmdstat_keys:")
	}
	var h *host
	for _, url := range []string{store.URL(), redisserver.WithLayout(store, "plain").URL()} {
		h = newHost(t, url)
		h.acquire("--ttl", "1h", "x")
		h.start("watch", "x").stdout.await(t, "held by")
		h.removes("", "--force", "x") // while a break waits, the store may sweep up lapsed claims
	}
	if scanned() {
		t.Error("watch or break scanned the store")
	}
	if h.run(0, "ls"); !scanned() {
		t.Error("the scan of ls was not seen")
	}
}

func jsonLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatalf("%v: %q", err, line)
		}
		values = append(values, value)
	}
	return values
}

type logEntry struct {
	Time                      time.Time
	Event, Name, Owner, Error string
	Token                     int64
	Exit                      *int
}

func TestLog(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	logged := func(args ...string) []string { return append([]string{"--log", "log", "--owner", "me"}, args...) }
	h.run(3, sh("exit 3", logged("a", "b")...)...).prints("")
	broken := h.hold(logged("--ttl", "1h", "c")...)
	h.run(exitBusy, sh("true", logged("-n", "c")...)...)
	h.run(0, "break", "c")
	broken.finish(exitLost)
	h.run(0, "release", "--log", "log", h.acquire(logged("--ttl", "1h", "d")...))

	var got []string
	for _, e := range jsonLines[logEntry](t, h.read("log")) {
		got = append(got, e.Event+" "+e.Name)
		if e.Exit != nil {
			got[len(got)-1] += fmt.Sprint(" exit ", *e.Exit)
		}
		waiting, failed := e.Event == "wait" || e.Event == "give-up", e.Event == "loss" || e.Event == "give-up"
		if e.Time.IsZero() || e.Owner != "me" || (e.Token == 0) != waiting || (e.Error != "") != failed {
			t.Errorf("got %+v", e)
		}
	}
	const want = "wait a,wait b,grant a,grant b,release a exit 3,release b exit 3,wait c,grant c,wait c,give-up c,loss c,wait d,grant d,detach d,grant d,release d"
	if strings.Join(got, ",") != want {
		t.Errorf("got %q", got)
	}
	if lines := jsonLines[logEntry](t, h.run(0, sh("true", "--log", "-", "x")...).stderr.String()); len(lines) != 3 || lines[2].Exit == nil {
		t.Errorf("got %+v on stderr", lines)
	}
}

func TestWaitIsReportedInCIButNotUnderCron(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	holder := h.hold("--owner", "web-2", "x")
	cron := h.start("run", "x", "--", "true")
	h.awaitClaims("x", 2)
	h.env = append(h.env, "CI=true")
	ci := h.start("run", "x", "--", "true")
	ci.stderr.await(t, "by web-2\nbaton: waiting for x: 2 ahead")
	holder.finish(0)
	ci.expect(0)
	cron.expect(0).prints("")
}

func TestWaitCoversAStoreThatIsNotUpYet(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t)
	store.Nodes[0].Kill()
	h := newHost(t, store.URL())
	h.env = append(h.env, "CI=true")
	patient, interrupted := h.start(sh("echo ran", "-w", "5m", "x")...), h.start(sh("echo ran", "-w", "5m", "x")...)
	h.run(exitUnavailable, sh("echo ran", "-w", "1", "x")...)
	interrupted.stderr.await(t, "connecting to the store")
	interrupted.signal(syscall.SIGTERM)
	interrupted.expect(exitSignal + 15)
	patient.stderr.await(t, "connecting to the store")
	store.Nodes[0].Restart(t)
	if got := patient.expect(0).stdout.String(); got != "ran\n" {
		t.Errorf("got %q", got)
	}
}

func TestFlushDuringARunIsALoss(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t)
	j := newHost(t, store.URL()).hold("--ttl", "1h", "x")
	if err := redisserver.Client(t, store.Nodes[0]).FlushDB(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	j.finish(exitLost)
	j.says("lost")
}
