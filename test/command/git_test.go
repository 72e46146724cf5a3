//go:build unix

package command_test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

const committers, commitsEach = 8, 25

// commit loses an update, or trips over git's own lock, if two run at once.
const commit = `set -e; read n < count; echo $((n + 1)) > count; git commit -qam "$BATON_TOKEN"`

func TestCommitsToOneRepository(t *testing.T) {
	// Not parallel: it fills the cores, and would starve other tests' leases and logins.
	for name, store := range map[string]func(*testing.T) string{
		"default": func(*testing.T) string { return "" },
		"redis":   func(t *testing.T) string { return redisserver.Start(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := store(t)
			t.Run("steady", func(t *testing.T) {
				h := newRepository(t, url)
				h.checkCommits(h.startCommitters())
			})
			t.Run("holder-killed", func(t *testing.T) { killAHolder(newRepository(t, url)) })
		})
	}
}

func newRepository(t *testing.T, store string) *host {
	testserver.Program(t, "git")
	h := newHost(t, store)
	h.write(".gitconfig", "[user]\nname = test\nemail = test@example.com\n[maintenance]\nauto = false\n", 0o600)
	h.launch(h.program("sh", "-c", "git init -q && echo 0 > count && git add count")).expect(0)
	return h
}

func (h *host) startCommitters() (all []*process) {
	for range committers {
		loop := `for i in $(seq $0); do baton run repo -- sh -c "$1" || exit; done`
		all = append(all, h.launch(h.program("sh", "-c", loop, strconv.Itoa(commitsEach), commit)))
	}
	return all
}

func (h *host) checkCommits(all []*process) {
	began := time.Now()
	for _, p := range all {
		p.expect(0)
	}
	h.t.Logf("the committers took another %v", time.Since(began))
	tokens := strings.Fields(h.launch(h.program("git", "log", "--reverse", "--format=%s")).expect(0).stdout.String())
	if want := committers * commitsEach; len(tokens) != want || h.read("count") != strconv.Itoa(want)+"\n" {
		h.t.Errorf("%d commits and a count of %s, want %d", len(tokens), h.read("count"), want)
	}
	var last int64
	for _, text := range tokens {
		token, err := strconv.ParseInt(text, 10, 64)
		if err != nil || token <= last {
			h.t.Fatalf("token %s came after %d", text, last)
		}
		last = token
	}
	h.expectFree("")
}

func killAHolder(h *host) {
	const lease = 5 * time.Second
	all := h.startCommitters()
	testserver.Eventually(h.t, "the first commit", func() bool { return h.read(".git/COMMIT_EDITMSG") != "" })
	victim := h.hold("--ttl", lease.String(), "repo")
	count := h.read("count")
	h.awaitClaims("repo", 1+committers)

	victim.signal(syscall.SIGKILL)
	victim.wait()
	killed := time.Now()
	// The store's own record does not depend on how fast this machine is.
	if first := h.claims("repo")[0]; strings.HasSuffix(first.Owner, ":"+strconv.Itoa(victim.cmd.Process.Pid)) && first.Expires.Sub(killed) > lease {
		h.t.Errorf("the dead holder blocks the others for %v", first.Expires.Sub(killed))
	}
	testserver.Eventually(h.t, "the next commit", func() bool { return h.read("count") != count })
	h.t.Logf("the next holder was at work %v after the kill, with a lease of %v", time.Since(killed), lease)
	h.checkCommits(all)
}
