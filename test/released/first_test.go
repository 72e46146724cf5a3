//go:build unix

package released_test

import (
	"slices"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/kinds"
)

// The first release leaves a hold, responses and a fence, and is gone before today's code starts.
func TestDataOfTheFirstReleaseStillOpens(t *testing.T) {
	t.Parallel()
	firstRelease, todaysCode := built(t, firstBuild), built(t, todaysBuild)
	for _, kind := range kinds.All {
		if !slices.Contains([]string{"redis", "redis-plain", "sqlite", "postgres", "mysql", "zookeeper", "etcd"}, kind.Name) {
			continue
		}
		onStore(t, kind, func(t *testing.T, store *testserver.Store) {
			first, today, name := firstRelease.on(store), todaysCode.on(store), lockName(t)
			replay, fenced := func(command) {}, slices.Contains(withSQL, kind.Name)
			if !slices.Contains(withoutResults, kind.Name) {
				replay = storeResponses(t, first, keyedJSON, keylessJSON, keyedForm)
			}
			if fenced {
				first.call(t, name, "5")
			}
			holder := first.claim(t, name)
			token := holder.token()
			holder.kill()

			claims := today.list(t, name)
			if len(claims) != 1 || claims[0].State != "holding" || claims[0].Token != token || claims[0].Owner != first.version {
				t.Errorf("with token %d held, today's code lists %+v", token, claims)
			}
			today.claim(t, name, "--no-wait").end(exitBusy)
			today.start(t, "break", "--force", name).end(0)
			if next := today.claim(t, name, "--no-wait").end(0).token(); next <= token {
				t.Errorf("token %d came after %d", next, token)
			}
			replay(today)
			if fenced {
				if got := today.call(t, "fence", name, "4") + ", " + today.call(t, "fence", name, "5"); got != "stale, passed" {
					t.Errorf("a fence at 5 answers 4 and 5 with %s", got)
				}
			}
		})
	}
}
