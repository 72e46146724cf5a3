//go:build unix

package released_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// breakWait is how long the claim of a revoked holder stays if that is not heard from.
const breakWait = 10 * time.Second

// revokeBeside does its checks during one wait of a Break.
func revokeBeside(t *testing.T, kind string, release, today command) {
	kept, revoked := lockName(t)+" kept", lockName(t)+" revoked"
	keeps := !slices.Contains(withoutMinHold, kind)
	if keeps {
		killed := today.withTTL("4s").claim(t, kept, "--no-wait", "--min-hold", "10m")
		killed.token()
		killed.kill()
	}

	dead := today.claim(t, revoked)
	dead.token()
	dead.kill()
	waiter := release.withTTL("10s").claim(t, revoked) // so that it asks, and writes, while the claim is revoked
	began := time.Now()
	breaker := today.start(t, "break", revoked)

	t.Run("a released holder", func(t *testing.T) { revokeReleasedHolder(t, kind, release, today) })

	breaker.end(0)
	waiter.token()
	printed, err := os.Stat(filepath.Join(waiter.dir, "stdout"))
	must(t, err)
	if after := printed.ModTime().Sub(began); after < breakWait {
		t.Errorf("the release took a revoked name after %v", after)
	}
	waiter.end(0)
	if keeps {
		release.claim(t, kept, "--no-wait").end(exitBusy)
	}
}

// revokeReleasedHolder breaks a hold with the default TTL, whose command must be killed to stop.
// The next command must find it dead.
func revokeReleasedHolder(t *testing.T, kind string, release, today command) {
	name := lockName(t)
	holder := release.start(t, "run", name, "--", "sh", "-c", `trap "" TERM; echo $$; exec cat`)
	stopped := fmt.Sprintf("! kill -0 %d", holder.token())
	if kind == "zookeeper" {
		// The release looks only whether its node is there, so it learns of a break when that has gone.
		today.start(t, "break", name).end(0)
		holder.await(exitLost)
		return
	}
	next := today.start(t, "run", name, "--", "sh", "-c", stopped)
	if !slices.Contains(withoutQueue, kind) {
		today.awaitClaims(t, name, 2)
	}
	today.start(t, "break", name).end(0)
	next.end(0)
	holder.await(exitLost)
}
