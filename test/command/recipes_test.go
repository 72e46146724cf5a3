//go:build unix

package command_test

import (
	"cmp"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/sqliteserver"
)

func recipe(t *testing.T, heading string, n int) (*host, []string) {
	t.Helper()
	return manualSection(t, "recipes.md", heading, n)
}

// manualSection returns a host with a store of its own, and the shell blocks under a
// heading of a page. There must be n.
func manualSection(t *testing.T, file, heading string, n int) (h *host, blocks []string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/" + file)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile(shellBlock).FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block[1])
	}
	if len(blocks) != n {
		t.Fatalf("%q has %d shell blocks, want %d", heading, len(blocks), n)
	}
	return newHost(t, sqliteserver.Start(t).URL()), blocks
}

func (h *host) script(name, body string) { h.write(name, "#!/bin/sh\n"+body+"\n", 0o700) }

func (h *host) shell(script string) job { return h.piped(h.program("sh", "-ec", script)) }

func TestRecipeForANightlyJob(t *testing.T) {
	t.Parallel()
	h, blocks := recipe(t, "A nightly job that must succeed", 1)
	h.script("report.sh", "test -e runs; again=$?; echo ran >> runs; exit $again")
	codes := 0
	for _, host := range []job{h.shell(blocks[0]), h.shell(blocks[0]), h.shell(blocks[0])} {
		codes += host.wait()
	}
	if h.expectRuns("ran\nran\n"); codes != 1 {
		t.Errorf("the exit codes add up to %d, want 1", codes)
	}
}

func TestRecipeForAPipeline(t *testing.T) {
	t.Parallel()
	h, steps := recipe(t, "One lock for a whole CI pipeline", 4)
	for _, name := range []string{"migrate.sh", "deploy.sh"} {
		h.script(name, "echo $0 $BATON_TOKEN >> runs")
	}
	unset := newHost(t, "")
	unset.shell(steps[0]).expect(exitUsage).says("--store is empty")
	unset.script("deploy.sh", "")
	unset.shell(steps[2]).expect(exitUsage)
	var token string
	for _, step := range steps[:3] {
		h.shell(step).expect(0).prints("")
		token = cmp.Or(token, h.tokens("deploy")[0])
		h.run(exitBusy, "run", "-n", "deploy", "--", "true")
	}
	h.shell(steps[3]).expect(0).prints("")
	h.expectRuns("./migrate.sh " + token + "\n./deploy.sh " + token + "\n")
	h.expectFree("")
}

func TestRecipeForAMigration(t *testing.T) {
	t.Parallel()
	h, blocks := recipe(t, "A migration at the start of many pods", 1)
	h.env = append(h.env, "VERSION=7")
	h.script("migrate.sh", "mkdir tried 2>/dev/null && { echo failed >> runs; exit 1; }; sleep 0.2; echo migrated >> runs")
	h.script("app.sh", "echo started >> runs")
	var pods []job
	for range 4 {
		pods = append(pods, h.shell(blocks[0]))
	}
	for _, pod := range pods {
		pod.wait()
	}
	h.expectRuns("failed\nmigrated\nstarted\nstarted\nstarted\n")
}

func TestRecipeForTheLeadersAddress(t *testing.T) {
	t.Parallel()
	h, blocks := recipe(t, "Finding the leader's address", 3)
	h.script("serve.sh", "echo ready; cat")
	h.shell(blocks[1]).expect(0).prints("")
	first := h.shell("ADDRESS=web-1:8080\n" + blocks[0])
	first.stdout.await(t, "ready")
	h.shell("ADDRESS=web-2:8080\n" + blocks[0])
	h.awaitClaims("leader", 2)
	h.shell(blocks[1]).expect(0).prints("web-1:8080\n")
	follower := h.shell("exec " + blocks[2])
	follower.stdout.await(t, `"owner":"web-1:8080"`)
	first.finish(0)
	follower.stdout.await(t, `"owner":"web-2:8080"`)
}

func TestRecipeForARateLimit(t *testing.T) {
	t.Parallel()
	h, blocks := recipe(t, "A rate limit", 1)
	h.script("call.sh", "echo called >> runs")
	for range 3 {
		h.shell(blocks[0]).expect(0)
	}
	h.shell("exec " + blocks[0])
	h.awaitClaims("api", 4)
	if last := h.claims("api")[3]; last.State != "waiting" {
		t.Errorf("the fourth call is %+v", last)
	}
	h.expectRuns("called\ncalled\ncalled\n")
}
