package command_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
	"github.com/baton/baton/test/kinds"
	"github.com/baton/baton/test/link"
)

// A rig is one test's use of a store that it shares with others.
type rig struct {
	*host
	name     string
	store    *testserver.Store
	features driver.Features
}

func TestOnEveryStore(t *testing.T) {
	// Not parallel: it fills the cores, and would starve other tests' leases and logins.
	for _, kind := range kinds.All {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			store := kind.Start(t)
			locker, err := baton.Open(t.Context(), store.URL())
			if err != nil {
				t.Fatal(err)
			}
			features := locker.Driver().Features()
			_ = locker.Close()
			run := func(name string, test func(rig)) {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					test(rig{newHost(t, store.URL()), name, store, features})
				})
			}
			if len(store.Nodes) > 0 {
				run("link-cut", rig.linkCut)
			}
			run("max-hold", rig.maxHold)
			run("baton-killed", rig.batonKilled)
			run("baton-stopped", rig.batonStopped)
			run("signals", rig.signals)
			run("cron", rig.cron)
			run("doctor", rig.doctor)
			run("broken", rig.broken)
			run("evicted", rig.evicted)
			run("once", rig.once)
			run("steps", rig.pipeline)
			if features.Handles {
				run("lost-steps", rig.pipelineLost)
			}
		})
	}
}

// stubborn starts four writers that ignore SIGTERM: a plain child, one in its own
// process group, one in its own session, and an orphan.
const stubborn = `
echo $PPID > watchdog
cat > writer <<'END'
trap '' TERM
echo $$ >> writers
while echo writing >> log; do sleep 0.5; done
END
: > writers
sh writer &
timeout 600 sh writer &
setsid sh writer &
(setsid sh writer &)
until [ $(wc -l < writers) = 4 ]; do sleep 0.1; done
echo ready
wait`

// successor fails if a writer still exists.
const successor = `for pid in $(cat writers); do ! kill -0 $pid 2>/dev/null || { echo $pid lives; exit 1; }; done`

// handOver checks that the writers are dead before the next holder starts, when
// the fault hits their holder.
func (r rig) handOver(fault func(job), flags ...string) job {
	holder := r.ready(stubborn, append(flags, "--ttl", "5", "--grace", "0.2", r.name)...)
	next := r.start(sh(successor, r.name)...)
	fault(holder)
	next.expect(0)
	return holder
}

func (r rig) linkCut() {
	network := link.New(r.t, r.store)
	r.handOver(func(job) { network.Drop() }, "--store", network.URL()).expect(exitLost).says("lost")
}

func (r rig) maxHold() {
	r.handOver(func(job) {}, "--max-hold", "5").expect(exitLost).says("MaxHold")
}

func (r rig) batonKilled() {
	r.handOver(func(holder job) { holder.signal(syscall.SIGKILL) })
}

func (r rig) batonStopped() {
	holder := r.handOver(func(holder job) { holder.signal(syscall.SIGSTOP) })
	holder.signal(syscall.SIGCONT)
	holder.expect(exitLost).says("lost")
}

func (r rig) signals() {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		holder := r.ready(`trap 'echo got it' TERM INT; echo ready; read x; read x; exit 5`, r.name)

		// With this lease a claim that was left behind would still be listed.
		var waiter *process
		if r.features.Fair {
			waiter = r.start(sh("echo ran", "--ttl", "30", r.name)...)
			r.awaitClaims(r.name, 2)
		} else {
			network := link.New(r.t, r.store)
			waiter = r.start(sh("echo ran", "--ttl", "30", "--store", network.URL(), r.name)...)
			testserver.Eventually(r.t, "the waiter connects", func() bool { return network.Conns() > 0 })
		}
		waiter.signal(sig)
		waiter.expect(128 + int(sig)).prints("")

		holder.signal(sig)
		holder.stdout.await(r.t, "got it")
		if claims := r.claims(r.name); len(claims) != 1 || claims[0].State != "holding" {
			r.t.Errorf("want only the holder, got %+v", claims)
		}
		holder.finish(5)
		r.expectFree(r.name)
	}
}

func (r rig) cron() {
	args := sh("sleep 0.05; echo ran >> log", "-n", "--min-hold", "10m", "--ttl", "4", r.name)
	if !r.features.MinHold {
		r.run(exitUsage, args...).says("MinHold")
		return
	}
	r.run(0, args...)
	// The last host fires after the first one's lease would have lapsed.
	for _, pause := range []time.Duration{time.Second, 3 * time.Second} {
		time.Sleep(pause)
		r.run(exitBusy, args...)
	}
	if got := r.read("log"); got != "ran\n" {
		r.t.Errorf("got %q", got)
	}
	if claims := r.claims(r.name); r.features.Fair && (len(claims) != 1 || !claims[0].Released) {
		r.t.Errorf("the job has finished, but is listed as %+v", claims)
	}
}

// broken has a lease that is longer than the time in which a holder must be told.
func (r rig) broken() {
	first := r.ready(stubborn, "--ttl", "1m", "--grace", "1", r.name)
	if table := r.run(0, "ls", r.name).stdout.String(); strings.Contains(table, "no expiry") {
		r.t.Errorf("a hold with a lease is shown as\n%s", table)
	}
	next := r.start(sh(successor, r.name)...)
	r.removes("", r.name)
	next.expect(0)
	first.expect(exitLost).says("lost")
}

func (r rig) evicted() {
	evicted := r.hold("--ttl", "1m", r.name)
	r.run(0, "break", "--force", r.name).says("removed")
	last := r.hold(r.name)
	evicted.finish(exitLost)
	evicted.says("lost")
	last.finish(0)
}

func (r rig) once() {
	args := sh("echo ran >> runs", "--once", "1d", r.name)
	if _, keeps := r.locker().Driver().(driver.Responses); !keeps {
		r.run(exitUsage, args...).says("--once needs a store")
		r.expectRuns("")
		return
	}
	r.run(0, args...)
	r.run(0, args...)
	r.expectRuns("ran\n")
}

func (r rig) doctor() {
	p := r.run(0, "doctor", "--json")
	var d diagnosis
	if err := json.Unmarshal([]byte(p.stdout.String()), &d); err != nil {
		r.t.Fatal(err)
	}
	if !d.OK || len(d.Steps) != 5 || d.RoundTrip <= 0 || len(d.Findings) == 0 || p.stderr.String() != "" ||
		d.Features["fair"] != r.features.Fair || d.Features["min_hold"] != r.features.MinHold || d.Features["handles"] != r.features.Handles {
		r.t.Errorf("got %s%s", &p.stdout, &p.stderr)
	}
	found := map[driver.Verdict]bool{}
	for _, f := range d.Findings {
		found[f.Verdict] = true
	}
	if found[driver.Risk] != (d.Verdict == driver.Risk) || (d.Verdict == driver.OK) != (len(found) == 1 && found[driver.OK]) {
		r.t.Errorf("the verdict does not follow from the findings: %s", &p.stdout)
	}
	r.expectFree("baton-doctor-")
}

func TestGraceFitsALeaseThatTheStoreHasCut(t *testing.T) {
	t.Parallel()
	h := newHost(t, zkserver.StartWith(t, "maxSessionTimeout=10000").URL())
	h.run(exitUsage, sh("true", "--grace", "15", "y")...).says("--grace 15s is too long")
	h.expectDeadBeforeSuccessor(h.ready(stubborn, "--ttl", "60", "x"), "x")
}

func TestWatchEndsWithItsReader(t *testing.T) {
	t.Parallel()
	newHost(t, "local").shell("baton watch x | head -1 | cut -d ' ' -f 2-").expect(0).prints("x: free\n")
}

func TestLogThatFailsDoesNotStopTheWork(t *testing.T) {
	t.Parallel()
	newHost(t, "local").run(7, sh("exit 7", "--log", "/dev/full", "x")...).says("--log", "no space")
}

func TestWatchdogKilled(t *testing.T) {
	t.Parallel()
	r := rig{host: newHost(t, "local"), name: "x"}
	r.handOver(func(job) { kill(t, r.pid("watchdog"), syscall.SIGKILL) }).expect(exitLost).says("watchdog")
}

func TestWatchdogStopped(t *testing.T) {
	t.Parallel()
	r := rig{host: newHost(t, "local"), name: "x"}
	r.handOver(func(job) { kill(t, r.pid("watchdog"), syscall.SIGSTOP) }, "--max-hold", "5").expect(exitLost)
}

func TestWholeGroupKilled(t *testing.T) {
	t.Parallel()
	r := rig{host: newHost(t, "local"), name: "x"}
	r.handOver(func(holder job) { kill(t, -holder.cmd.Process.Pid, syscall.SIGKILL) })
}

// The outer command exits by itself here, so only the nested run keeps the hold.
func TestNestedRunKilled(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.write("stubborn", stubborn, 0o600)
	holder := h.ready(`baton run --grace 2 x -- sh stubborn & echo $! > nested; wait`, "x")
	next := h.start(sh(successor, "x")...)
	h.awaitClaims("x", 2)
	kill(t, h.pid("nested"), syscall.SIGKILL)
	next.expect(0)
	holder.expect(0)
}

func TestCommandGetsItsGraceWhenBatonIsKilled(t *testing.T) {
	t.Parallel()
	j := newHost(t, "local").ready(`trap 'sleep 0.2; echo cleaned; exit' TERM; echo ready; sleep 600 & wait`, "--grace", "1m", "x")
	j.signal(syscall.SIGKILL)
	j.expect(-1).prints("ready\ncleaned\n")
}

func TestSignalWhileConnecting(t *testing.T) {
	t.Parallel()
	network := link.New(t, redisserver.Start(t))
	network.DropReplies()
	p := newHost(t, network.URL()).start(sh("echo ran", "x")...)
	testserver.Eventually(t, "baton connects", func() bool { return network.Conns() > 0 })
	p.signal(syscall.SIGTERM)
	p.expect(128 + 15).prints("")
}

// A waiter that was given the lock while it stood still must not act on that.
func TestStoppedWaiterQueuesAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	first := h.hold("x")
	waiter := h.start(sh("echo $BATON_TOKEN", "--ttl", "3", "x")...)
	h.awaitClaims("x", 2)
	waiter.signal(syscall.SIGSTOP)
	first.finish(0)
	second := h.hold("x")
	token := h.claims("x")[0].Token
	waiter.signal(syscall.SIGCONT)
	h.awaitClaims("x", 2)
	second.finish(0)
	if got, _ := strconv.ParseInt(strings.TrimSpace(waiter.expect(0).stdout.String()), 10, 64); got <= token {
		t.Errorf("token %d came after %d", got, token)
	}
}
