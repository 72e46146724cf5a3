//go:build unix

package released_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/kinds"
)

const exitBusy, exitLost = 75, 76

// What each kind of store can do.
var (
	withoutQueue   = []string{"redlock", "redis-plain", "redis-timestamp", "redis-redisson"}
	withoutResults = []string{"redlock", "zookeeper", "etcd"}
	withoutHandles = []string{"redlock", "zookeeper"}
	withoutMinHold = []string{"zookeeper"}
	withSQL        = []string{"sqlite", "postgres", "mysql"}

	// withOrders has the stores where marks and results travel with the lock, and one where they do not.
	withOrders = []string{"redis", "redis-sentinel", "sqlite", "postgres", "mysql", "redis-plain"}
)

// The release comes first, so today's code meets a store that it laid out. A SQL store
// has tables to make, so there today's code also comes first, in another database.
func TestTheReleaseSharesAStoreWithTodaysCode(t *testing.T) {
	t.Parallel()
	release, today := built(t, releasedBuild), built(t, todaysBuild)
	for _, kind := range kinds.All {
		onStore(t, kind, func(t *testing.T, store *testserver.Store) {
			t.Run("released first", func(t *testing.T) { share(t, kind.Name, release.on(store), today.on(store)) })
			if slices.Contains(withSQL, kind.Name) {
				store = testserver.Database(t, store)
			}
			t.Run("today first", func(t *testing.T) { share(t, kind.Name, today.on(store), release.on(store)) })
			if slices.Contains(withOrders, kind.Name) {
				t.Run("orders", func(t *testing.T) { shareOrders(t, kind.Name, release.on(store), today.on(store)) })
			}
			t.Run("revoking", func(t *testing.T) { revokeBeside(t, kind.Name, release.on(store), today.on(store)) })
		})
	}
}

func share(t *testing.T, kind string, a, b command) {
	queued := !slices.Contains(withoutQueue, kind)
	t.Run("take turns", func(t *testing.T) { takeTurns(t, a, b, queued) })
	t.Run("break", func(t *testing.T) { breakHold(t, a, b) })
	if queued {
		t.Run("shared", func(t *testing.T) { holdTogether(t, a, b, []string{"--shared"}, nil) })
		t.Run("counted", func(t *testing.T) { holdTogether(t, a, b, []string{"--limit=2"}, []string{"--limit=2"}) })
	}
	if !slices.Contains(withoutHandles, kind) {
		t.Run("handles", func(t *testing.T) { passHandle(t, a, b) })
	}
	if !slices.Contains(withoutResults, kind) {
		t.Run("responses", func(t *testing.T) { storeResponses(t, a, keyedJSON, keylessJSON, keyedForm, keylessForm)(b) })
		t.Run("once", func(t *testing.T) { shareResults(t, a, b, "once") })
		t.Run("run --once", func(t *testing.T) { shareSuccess(t, a, b) })
	}
	if slices.Contains(withSQL, kind) {
		t.Run("sqlguard.Once", func(t *testing.T) { shareResults(t, a, b, "sqlguard.Once") })
		t.Run("fences", func(t *testing.T) { shareFences(t, a, b) })
	}
}

// lockName has characters that each store must encode, and both versions alike.
func lockName(t *testing.T) string { return t.Name() + "/Stock 100%: é" }

// takeTurns passes a name from a to b and back, first through the queue and then
// with the name idle in between.
func takeTurns(t *testing.T, a, b command, queued bool) {
	name := lockName(t)
	first := a.claim(t, name)
	tokens := []int64{first.token()}
	b.claim(t, name, "--no-wait").end(exitBusy)

	second := b.claim(t, name)
	var third *process
	if queued {
		a.awaitClaims(t, name, 2)
		third = a.claim(t, name)
		b.awaitClaims(t, name, 3)
	}
	own, seen := a.list(t, name), b.list(t, name)
	if !slices.EqualFunc(own, seen, sameClaim) || len(seen) == 0 || seen[0].Name != name || seen[0].State != "holding" {
		t.Fatalf("%s lists %+v\n%s lists %+v", a.version, own, b.version, seen)
	}
	if queued && (seen[0].Token != tokens[0] || seen[0].Owner != a.version || seen[1].Owner != b.version || seen[1].State != "waiting") {
		t.Errorf("with token %d held, %s lists %+v", tokens[0], b.version, seen)
	}
	if second.read("stdout") != "" {
		t.Fatalf("%s holds beside %s", b.version, a.version)
	}

	first.end(0)
	tokens = append(tokens, second.token())
	if !queued {
		third = a.claim(t, name)
	}
	a.claim(t, name, "--no-wait").end(exitBusy)
	if third.read("stdout") != "" {
		t.Fatalf("%s holds beside %s", a.version, b.version)
	}
	second.end(0)
	tokens = append(tokens, third.token())
	third.end(0)
	tokens = append(tokens, b.claim(t, name, "--no-wait").end(0).token())

	for i := 1; i < len(tokens); i++ {
		if tokens[i] <= tokens[i-1] {
			t.Errorf("the tokens do not rise: %d", tokens)
		}
	}
	if left := a.list(t, name); len(left) > 0 {
		t.Errorf("claims are left: %+v", left)
	}
}

// sameClaim leaves out the times, which some stores derive from the moment of the listing.
func sameClaim(x, y baton.Claim) bool {
	return x.Name == y.Name && x.State == y.State && x.Mode == y.Mode && x.Limit == y.Limit && x.Token == y.Token && x.Owner == y.Owner
}

// breakHold has b break a's hold, which a must learn from its renewal. The release
// removes the claim at once, and today's code waits until it has gone.
func breakHold(t *testing.T, a, b command) {
	name := lockName(t)
	holder := a.withTTL("4s").claim(t, name)
	token := holder.token()
	b.start(t, "break", name).end(0)
	if next := b.claim(t, name, "--no-wait").end(0).token(); next <= token {
		t.Errorf("token %d came after %d", next, token)
	}
	holder.await(exitLost)
}

// holdTogether has a and b hold a name in one mode, which leaves no room for a claim
// with the flags excluded until both have gone or, if it is counted, one.
func holdTogether(t *testing.T, a, b command, mode, excluded []string) {
	name := lockName(t)
	first := a.claim(t, name, mode...)
	first.token()
	second := b.claim(t, name, mode...)
	second.token()
	for _, c := range []command{a, b} {
		c.claim(t, name, append(slices.Clone(excluded), "--no-wait")...).end(exitBusy)
	}
	third := a.claim(t, name, excluded...)
	b.awaitClaims(t, name, 3)
	second.end(0)
	if excluded == nil {
		first.end(0)
	}
	if third.token() <= second.token() {
		t.Errorf("token %d came after %d", third.token(), second.token())
	}
	third.end(0)
	first.end(0)
}

// passHandle has b renew, use and release a hold that a has detached.
func passHandle(t *testing.T, a, b command) {
	name := lockName(t)
	handle := strings.TrimSpace(a.start(t, "acquire", "--ttl", a.ttl, name).end(0).read("stdout"))
	b.start(t, "renew", handle).end(0)
	a.claim(t, name, "--no-wait").end(exitBusy)
	token := func(c command) int64 {
		return c.start(t, "run", "--held", handle, "--", "sh", "-c", "echo $BATON_TOKEN").end(0).token()
	}
	if passed, own := token(b), token(a); passed != own {
		t.Errorf("%s finds token %d in the handle, and %s finds %d", b.version, passed, a.version, own)
	}
	b.start(t, "release", handle).end(0)
	a.start(t, "renew", handle).end(exitLost)
	a.claim(t, name, "--no-wait").end(0)
}

// shareResults has b find the result of a's run.
func shareResults(t *testing.T, a, b command, guard string) {
	key := lockName(t)
	got := []string{a.call(t, guard, key, "phone", "order 1"), b.call(t, guard, key, "phone", "order 2"), b.call(t, guard, key, "kettle", "order 3")}
	if want := []string{"ran order 1", "replayed order 1", "mismatch"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// shareSuccess has b skip a command that has succeeded under a.
func shareSuccess(t *testing.T, a, b command) {
	run := func(c command) string {
		return c.start(t, "run", "--once", "1d", lockName(t), "--", "echo", c.version).end(0).read("stdout")
	}
	if got := run(a) + run(b); got != a.version+"\n" {
		t.Errorf("the runs were %q", got)
	}
}

// shareFences has each version of sqlguard refuse a token below the other's.
func shareFences(t *testing.T, a, b command) {
	fence := func(c command, token string) string { return c.call(t, "fence", lockName(t), token) }
	got := []string{fence(a, "5"), fence(b, "4"), fence(b, "5"), fence(b, "7"), fence(a, "6"), fence(a, "7")}
	if want := []string{"passed", "stale", "passed", "passed", "stale", "passed"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
