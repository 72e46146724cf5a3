//go:build unix

package command_test

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/once"
)

// find returns the first group of the pattern's match.
func find(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no match for %q in:\n%s", pattern, text)
	}
	return match[min(1, len(match)-1)]
}

func (h *host) output(script string) string { return h.shell(script).expect(0).stdout.String() }

func TestRunbookForAStuckLock(t *testing.T) {
	t.Parallel()
	h, blocks := manualSection(t, "on-call.md", "A stuck lock", 2)
	h.acquire("--ttl", "1d", "--owner", "build-7", "deploy")
	waiter := h.start("run", "deploy", "--", "true")
	h.awaitClaims("deploy", 2)
	token := find(t, `holding +exclusive +(\d+) +build-7 .* handle, no step is running`, h.output(blocks[0]))
	h.shell("TOKEN="+token+"\n"+blocks[1]).expect(0).stderr.await(t, "removed build-7")
	waiter.expect(0)
	find(t, `^deploy is free`, h.output(blocks[0]))
}

func TestRunbookForAJobWithOnceThatDied(t *testing.T) {
	t.Parallel()
	for _, force := range []string{"", " --force"} {
		t.Run("break"+force, func(t *testing.T) {
			t.Parallel()
			h, blocks := manualSection(t, "on-call.md", "A stuck lock", 2)
			dead := h.hold("--ttl", "1d", "--once", "24h", "deploy")
			dead.signal(syscall.SIGKILL)
			token := find(t, `holding +exclusive +(\d+)`, h.output(blocks[0]))
			h.shell("TOKEN=" + token + "\n" + strings.TrimSpace(blocks[1]) + force).expect(0)
			find(t, `^No lock is held`, h.output("baton status"))
			h.run(0, sh("echo ran >> runs", "-n", "--once", "24h", "deploy")...)
			h.expectRuns("ran\n")
		})
	}
}

func TestRunbookForASkippedJob(t *testing.T) {
	t.Parallel()
	h, blocks := manualSection(t, "on-call.md", "A skipped job", 2)
	h.script("report.sh", "echo ran >> runs")
	find(t, `No run with --once is on record`, h.output(blocks[0]))
	h.run(3, sh("exit 3", "--once", "24h", "--owner", "web-2", "nightly")...)
	find(t, `Last --once run: began .* ago\), took \w+, exit code 3, by web-2\nLast success: none\n`, h.output(blocks[0]))

	h.run(0, sh("true", "--once", "24h", "--owner", "by-hand", "nightly")...)
	h.run(0, "run", "--once", "24h", "nightly", "--", "./report.sh")
	h.expectRuns("")
	find(t, `exit code 0, by by-hand\nLast success: began `, h.output(blocks[0]))
	h.shell(blocks[1]).expect(0).says(`job "nightly" is forgotten`)
	h.expectRuns("ran\n")
}

func TestRunbookForAnInterruptedOrder(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(p *proxyInstance){
		"killed":  func(p *proxyInstance) { p.signal(syscall.SIGKILL) },
		"cut off": func(p *proxyInstance) { p.signal(syscall.SIGINT) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, blocks := manualSection(t, "on-call.md", "An interrupted order", 3)
			keys := make(chan string, 2)
			u := newUpstream(t, func(w http.ResponseWriter, r *http.Request, run int) {
				if keys <- r.Header.Get("Baton-Request-Key"); run == 1 {
					<-t.Context().Done()
				}
				takeOrder(w, r, run)
			})
			p := h.proxy(u.URL, "--drain", "0")
			first := p.orderLater()
			sent := <-keys
			h.shell("KEY=" + sent + "\n" + blocks[1]).expect(exitBusy).says("is running")
			interrupt(p)
			<-first
			p.wait()

			p = h.proxy(u.URL, "--log", "proxy.log")
			const pattern = `"requestKey":"(\w+)"`
			key := find(t, pattern, p.orderPatiently().body)
			testserver.Eventually(t, "the retry is logged", func() bool { return strings.Contains(h.read("proxy.log"), `"status":502`) })
			if logged := find(t, pattern, h.output(blocks[0])); key != sent || logged != sent {
				t.Errorf("the upstream got %s, the client %s and the log %s", sent, key, logged)
			}
			h.shell("KEY=" + key + "\n" + blocks[1]).expect(0).says("is forgotten")
			p.order().wantFresh(t, 201, "order 2")
		})
	}
}

func TestRunbookForAnInterruptedMessage(t *testing.T) {
	t.Parallel()
	h, blocks := manualSection(t, "on-call.md", "An interrupted order", 3)
	guard, err := once.New(h.locker(), once.Scope("billing"))
	if err != nil {
		t.Fatal(err)
	}
	deliver := func(outcome, want error) {
		t.Helper()
		if _, _, err := guard.Do(t.Context(), "order-17", nil, func(context.Context) ([]byte, error) { return nil, outcome }); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	deliver(once.ErrInterrupted, once.ErrInterrupted)
	h.run(0, "forget", "--key", "order-17").says("nothing removed")
	deliver(nil, once.ErrInterrupted)
	h.shell(blocks[2]).expect(0).says("is forgotten")
	deliver(nil, nil)
}

func TestForgetRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	for want, args := range map[string][]string{
		"give one of":   {},
		"a job's name":  {"x", "--key", "k"},
		"is empty":      {""},
		"64 hex digits": {"--request", "the-clients-key"},
		"1 to 512":      {"--key", ""},
		"only with":     {"--request", "k", "--scope", "shop"},
	} {
		h.run(exitUsage, append([]string{"forget"}, args...)...).says(want)
	}
	h.run(0, "forget", "x").says("nothing removed", "--request")
	h.run(exitUsage, "break", "x", "--token", "").says("--token", "a whole number")
	h.run(0, "forget", "--request", " "+strings.Repeat("AB", 32)+"\n").says("nothing removed")
	running := h.hold("--once", "1h", "x")
	h.run(exitBusy, "forget", "x").says("is running", "removed: busy, held by")
	running.finish(0)
}
