//go:build unix

package released_test

import (
	"testing"

	"github.com/baton/baton/internal/testing/sqliteserver"
)

func TestRunsOfBothVersionsNestInEachOther(t *testing.T) {
	t.Parallel()
	old, today := built(t, releasedBuild), built(t, todaysBuild)
	for _, nest := range [][]build{{old, today, today}, {today, old, today}, {today, today, old}} {
		store := sqliteserver.Start(t)
		args := []string{"run", "x", "--", nest[1].path, "run", "-n", "x", "--", nest[2].path, "run", "-n", "x", "--", "sh", "-c", "echo $BATON_TOKEN; cat"}
		outer := nest[0].on(store)
		finished := outer.start(t, args...)
		if token, claims := finished.token(), outer.list(t, "x"); len(claims) != 1 || claims[0].Token != token {
			t.Errorf("the command has token %d, and the store %+v", token, claims)
		}
		finished.end(0)

		broken := outer.start(t, args...)
		broken.token()
		today.on(store).start(t, "break", "x").end(0)
		broken.await(76)
	}
}
