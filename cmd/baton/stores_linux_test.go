package main

import (
	"encoding/json"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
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
	for _, kind := range testserver.Kinds {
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
	link := testserver.NewLink(r.t, r.store)
	r.handOver(func(job) { link.Drop() }, "--store", link.URL()).expect(exitLost).says("lost")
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
			link := testserver.NewLink(r.t, r.store)
			waiter = r.start(sh("echo ran", "--ttl", "30", "--store", link.URL(), r.name)...)
			testserver.Eventually(r.t, "the waiter connects", func() bool { return link.Conns() > 0 })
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
}

func (r rig) doctor() {
	p := r.run(0, "doctor", "--json")
	var d diagnosis
	if err := json.Unmarshal([]byte(p.stdout.String()), &d); err != nil {
		r.t.Fatal(err)
	}
	if !d.OK || len(d.Steps) != 5 || d.RoundTrip <= 0 || len(d.Findings) == 0 || p.stderr.String() != "" ||
		d.Features["fair"] != r.features.Fair || d.Features["min_hold"] != r.features.MinHold {
		r.t.Errorf("got %s%s", &p.stdout, &p.stderr)
	}
	r.expectFree("baton-doctor-")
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
	link := testserver.NewLink(t, testserver.Redis(t))
	link.DropReplies()
	p := newHost(t, link.URL()).start(sh("echo ran", "x")...)
	testserver.Eventually(t, "baton connects", func() bool { return link.Conns() > 0 })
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
