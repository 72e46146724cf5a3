//go:build unix

package released_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
	"github.com/baton/baton/test/kinds"
)

const exitBusy, exitLost = 75, 76

// What the released commit could do on which kind of store.
var (
	unknown          = []string{"kubernetes", "s3", "redis-redisson"}
	withoutQueue     = []string{"redlock", "redis-plain", "redis-timestamp"}
	withoutResponses = []string{"redlock", "zookeeper", "etcd"}
	dialects         = map[string]sqlguard.Dialect{"sqlite": sqlguard.SQLite, "postgres": sqlguard.Postgres, "mysql": sqlguard.MySQL}
)

// The released command comes first, so today's meets a store that it laid out. A SQL
// store has tables to make, so there today's also comes first, in another database.
func TestTheReleasedCommandSharesAStoreWithTodays(t *testing.T) {
	t.Parallel()
	oldPath, newPath := built(t, releasedCommand), built(t, todaysCommand)
	turns := make(chan struct{}, 3) // servers that start together starve each other
	for _, kind := range kinds.All {
		if slices.Contains(unknown, kind.Name) {
			continue
		}
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			turns <- struct{}{}
			t.Cleanup(func() { <-turns })
			store := kind.Start(t)
			// A waiter must be woken: no lapse or renewal comes in time to give it its turn.
			ttl := "10m"
			if kind.Name == "zookeeper" {
				ttl = "1m" // the longest session that the server gives
			}
			dialect, isSQL := dialects[kind.Name]
			for _, releasedFirst := range []bool{true, false} {
				if isSQL && !releasedFirst {
					store = testserver.Database(t, store)
				}
				a, b := command{"released", oldPath, store.URL(), ttl}, command{"today", newPath, store.URL(), ttl}
				if !releasedFirst {
					a, b = b, a
				}
				t.Run(a.version+" first", func(t *testing.T) {
					queued := !slices.Contains(withoutQueue, kind.Name)
					t.Run("take turns", func(t *testing.T) { takeTurns(t, a, b, queued) })
					t.Run("break", func(t *testing.T) { breakHold(t, a, b) })
					if queued {
						t.Run("shared", func(t *testing.T) { holdTogether(t, a, b, []string{"--shared"}, nil) })
						t.Run("counted", func(t *testing.T) { holdTogether(t, a, b, []string{"--limit=2"}, []string{"--limit=2"}) })
					}
					if !slices.Contains(withoutResponses, kind.Name) {
						t.Run("responses", func(t *testing.T) { replay(t, a, b) })
					}
					if isSQL {
						t.Run("fences", func(t *testing.T) { shareFences(t, store, dialect, releasedFirst) })
					}
				})
			}
		})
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

// breakHold has b remove a's hold, which a must learn from its renewal.
func breakHold(t *testing.T, a, b command) {
	name := lockName(t)
	holder := a.claim(t, name, "--ttl", "4s")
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

// replay sends requests through a's proxy, and then through b's.
func replay(t *testing.T, a, b command) {
	var runs atomic.Int32
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/orders/7")
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, "order %d", runs.Add(1))
	}))
	defer upstream.Close()
	viaA, viaB := a.proxy(t, upstream.URL), b.proxy(t, upstream.URL)

	// A request without a key is known by its body.
	body := fmt.Sprintf(`{"item": "phone", "for": %q}`, a.version)
	for i, key := range []string{a.version, ""} {
		want := reply{http.StatusCreated, "/orders/7", "", fmt.Sprint("order ", i+1)}
		if got := post(t, viaA, key, body); got != want {
			t.Fatalf("key %q: %s answers %+v, want %+v", key, a.version, got, want)
		}
		want.replayed = "true"
		if got := post(t, viaB, key, body); got != want {
			t.Errorf("key %q: %s answers %+v, want %+v", key, b.version, got, want)
		}
	}
	if got := post(t, viaB, a.version, `{"item": "kettle"}`); got.status != http.StatusUnprocessableEntity {
		t.Errorf("the key with another body: %s answers %+v", b.version, got)
	}
}

func (c command) proxy(t *testing.T, upstream string) (url string) {
	addr := testserver.Addr(t)
	p := c.start(t, "proxy", "--listen", addr, "--upstream", upstream, "--caller", "header:X-User",
		"--dedupe", "/orders", "--dedupe-for", "10m", "--wait", "1m")
	testserver.Eventually(t, "the proxy listens", func() bool { return strings.Contains(p.read("stderr"), "listening") })
	return "http://" + addr + "/orders?shop=1"
}

type reply struct {
	status                   int
	location, replayed, body string
}

func post(t *testing.T, url, key, body string) reply {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	must(t, err)
	r.Header.Set("X-User", "buyer")
	r.Header.Set("Content-Type", "application/json")
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	res, err := http.DefaultClient.Do(r)
	must(t, err)
	defer func() { _ = res.Body.Close() }()
	text, err := io.ReadAll(res.Body)
	must(t, err)
	return reply{res.StatusCode, res.Header.Get("Location"), res.Header.Get("Idempotent-Replayed"), string(text)}
}

// shareFences has each version of sqlguard refuse a token below the other's.
func shareFences(t *testing.T, store *testserver.Store, dialect sqlguard.Dialect, releasedFirst bool) {
	name, db := lockName(t), testserver.DB(t, store)
	a := func(token int64) string {
		return output(t, "", built(t, releasedFence), store.URL(), name, strconv.FormatInt(token, 10))
	}
	b := func(token int64) string {
		tx, err := db.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = tx.Rollback() }()
		err = sqlguard.New(db, dialect).Fence(t.Context(), tx, name, token)
		if errors.Is(err, sqlguard.ErrStale) {
			return "stale"
		}
		must(t, errors.Join(err, tx.Commit()))
		return "passed"
	}
	if !releasedFirst {
		a, b = b, a
	}
	got := []string{a(5), b(4), b(5), b(7), a(6), a(7)}
	if want := []string{"passed", "stale", "passed", "passed", "stale", "passed"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
