//go:build unix

package clients

import (
	"testing"

	"github.com/baton/baton/internal/testing/locktest"
)

// Each client's own tests import its installed package.
func TestOwnTests(t *testing.T) {
	for name, own := range map[string]struct {
		*client
		tests string
	}{
		"java": {javaClient, `"$ROOT/clients/java/test.sh" baton.jar`},
		"node": {nodeClient, `cp "$ROOT"/clients/node/test/*.test.mjs . && node --test ./*.test.mjs`},
		"python": {pythonClient, `
			test -e venv/lib/python*/site-packages/baton/py.typed
			venv/bin/python -B -X dev -m unittest discover -s "$ROOT/clients/python/tests"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			locktest.Must(t, shell(own.install(t), own.tests))
		})
	}
}
