package command_test

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

func TestReleaseFailsIfTheStoreGoesDownUnderIt(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t)
	h, network := newHost(t, store.URL()), link.New(t, store)
	handle := h.acquire("--ttl", "1h", "x")
	before := h.claims("x")[0].Expires

	// A log that is full stops baton between taking the hold up and releasing it.
	log, full, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = log.Close(), full.Close() }()
	_ = full.SetWriteDeadline(time.Now().Add(time.Second))
	_, _ = full.Write(make([]byte, 4<<20))
	cmd := h.command("release", "--store", network.URL(), "--log", "/dev/fd/3", "-w", "2", handle)
	cmd.ExtraFiles = []*os.File{full}
	p := h.launch(cmd)
	testserver.Eventually(t, "the hold is taken up", func() bool { return h.claims("x")[0].Expires.After(before) })
	time.Sleep(time.Second)
	network.Refuse()
	go func() { _, _ = io.Copy(io.Discard, log) }()

	p.expect(exitUnavailable).says("unavailable", "not confirmed")
	h.run(0, "release", handle)
	h.expectFree("x")
}

// freshRedis returns a host whose store has just started, with default settings.
func freshRedis(t *testing.T, query string) (*host, *testserver.Store) {
	store := redisserver.WithDefaults(redisserver.Start(t))
	return newHost(t, store.URL()+query), store
}

func TestAWaitForAFreshRedisIsExplainedOnce(t *testing.T) {
	t.Parallel()
	h, _ := freshRedis(t, "?failover_grace=20s")
	for _, p := range []*process{
		h.start(sh("true", "a")...), h.start(sh("true", "a")...), h.start(sh("true", "-n", "--ttl", "30", "b")...),
		h.start(sh("true", "--once", "1d", "--ttl", "4", "c")...), h.start("acquire", "-w", "1m", "--ttl", "1m", "d"),
	} {
		p.expect(0).says("waiting for the store", "just started", "restart_grace=0", "for another")
	}
}

func TestOnlyANewHoldWaitsForAFreshRedis(t *testing.T) {
	t.Parallel()
	h, store := freshRedis(t, "?failover_grace=1h")
	handle := h.acquire("--store", store.URL()+"?"+redisserver.NoStartupWait, "--ttl", "1h", "x")
	h.run(0, "renew", handle).prints("")
	h.start("watch", "x").stdout.await(t, "held by")
	h.run(0, "release", handle).prints("")
	h.run(exitLost, sh("echo ran", "--held", handle)...).says("lost")
	h.run(0, "break", "x").says("nobody holds it")
	h.expectFree("")
	if out := h.run(0, "doctor").stdout.String(); !strings.Contains(out, "just started") {
		t.Errorf("got:\n%s", out)
	}
	for _, flags := range []string{"-w 1 x", "-n --ttl 2 x", "-w 1 --ttl 1h --once 1d x"} {
		p := h.run(exitUnavailable, sh("echo ran", strings.Fields(flags)...)...)
		if said := p.stderr.String(); strings.Count(said, "waiting for the store") != 1 || strings.Count(said, "just started") != 1 || p.stdout.String() != "" {
			t.Errorf("%s: stdout %q, stderr %q", flags, &p.stdout, said)
		}
	}
}

func TestThePipelineRecipeDeploysOnceThroughARestartOfRedis(t *testing.T) {
	t.Parallel()
	_, steps := recipe(t, "One lock for a whole CI pipeline", 4)
	h, store := freshRedis(t, "")
	h.script("deploy.sh", stubborn)
	h.shell(steps[0]).expect(0)
	first := h.shell(steps[2])
	first.stdout.await(t, "ready")
	waiter := h.start(sh(successor, "deploy")...)
	h.awaitClaims("deploy", 2)

	store.Nodes[0].Kill()
	store.Nodes[0].Restart(t)
	rival := newHost(t, h.store)
	rival.script("deploy.sh", "cd "+h.dir+"; "+successor)
	rival.shell(steps[0]+steps[2]+steps[3]).expect(0).stderr.await(t, "waiting for the store")
	waiter.expect(0)
	first.expect(exitLost)
	h.shell(steps[2]).expect(exitLost)
}

func TestAWaitAfterAFlushIsExplainedOnce(t *testing.T) {
	t.Parallel()
	store := redisserver.Start(t)
	h := newHost(t, store.URL())
	holder := h.ready(stubborn, "--grace", "1h", "x")
	waiter := h.start(sh(successor, "x")...)
	h.awaitClaims("x", 2)
	if err := redisserver.Client(t, store.Nodes[0]).FlushAll(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	waiter.expect(0).says("waiting for the store", "forgotten", "for another")
	holder.expect(exitLost)
}
