//go:build unix

package command_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

const rulesFolder = "../../examples/prometheus"

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command(testserver.Program(t, "promtool", filepath.Join(testserver.Root(), ".tools/promtool")), args...)
	cmd.Dir, cmd.Stdin = rulesFolder, strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, out)
	}
}

func scrape(t *testing.T, addr string) string {
	t.Helper()
	res, err := http.Get("http://" + addr + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != http.StatusOK {
		t.Fatalf("got %d %s, %v", res.StatusCode, body, err)
	}
	return string(body)
}

func expectLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %s in:\n%s", line, text)
		}
	}
}

func TestAlertRulesPassTheirTests(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", "alerts.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")
}

func TestAlertRulesUseOnlyMetricsThatBatonGives(t *testing.T) {
	t.Parallel()
	h, addr := newHost(t, redisserver.Start(t).URL()), testserver.Addr(t)
	u, _ := newSlowUpstream(t)
	h.proxy(u.URL, "--metrics", addr).orderLater()
	u.awaitRun(t)
	given := h.output("baton metrics --job nightly")
	h.run(0, "break", "--force", h.claims("")[0].Name)
	testserver.Eventually(t, "the loss is counted", func() bool { return strings.Contains(scrape(t, addr), "baton_losses") })
	given += scrape(t, addr)

	rules, err := os.ReadFile(rulesFolder + "/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	alerts := strings.Split(string(rules), "- alert:")[1:]
	if len(alerts) < 4 {
		t.Fatalf("found %d alerts", len(alerts))
	}
	for _, alert := range alerts {
		for _, metric := range regexp.MustCompile(`baton_\w+`).FindAllString(find(t, `expr: (baton_.*|.*baton_.*)`, alert), -1) {
			series := find(t, `(?m)^`+metric+`[{ ].*`, given)
			for _, label := range regexp.MustCompile(`(?:\$labels\.|\w\{)(\w+)`).FindAllStringSubmatch(alert, -1) {
				if label[1] != "instance" { // Prometheus adds that
					find(t, `[{,]`+label[1]+`="`, series)
				}
			}
		}
	}
}

func TestMetricsOfLocksAndJobs(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.run(0, sh("true", "--once", "1h", "good")...)
	h.run(3, sh("exit 3", "--once", "1h", "bad")...)
	h.run(0, "run", "-n", "--min-hold", "1h", "kept", "--", "true")
	locker := h.locker()
	h.claimAs(locker, "one", "stock/a stock:b shop/cart/1 \"}\\\x1b mail/7 mail.members-0123456789abcdef", "")
	h.claimAs(locker, "two", "", "stock/a stock/a stock:b")
	h.awaitClaims("", 10)
	text := h.output("baton metrics --job good --job bad")
	expectLines(t, text, `baton_store_up 1`, `baton_lock_holders{group="stock"} 2`, `baton_lock_waiters{group="stock"} 3`,
		`baton_lock_longest_queue{group="stock"} 2`, `baton_lock_oldest_hold_seconds{group="kept"} 0`, `baton_lock_holders{group="\"}\\\\x1b"} 1`,
		`baton_lock_oldest_hold_seconds{group="mail"} 0`, `baton_lock_oldest_hold_seconds{group="mail.members-0123456789abcdef"} 0`,
		`baton_job_last_success_timestamp_seconds{name="bad"} 0`, `baton_job_last_exit_code{name="bad"} 3`)
	find(t, `baton_job_last_success_timestamp_seconds{name="good"} \d\.\d+e\+09\n`, text)
	find(t, `baton_lock_oldest_hold_seconds{group="stock"} [\d.]*[1-9]`, text)
	expectLines(t, h.output("baton metrics shop/"), `baton_lock_holders{group="shop/cart"} 1`)
	promtool(t, text, "check", "metrics")
}

func TestServedMetricsStayBoundedAndOutliveAnOutage(t *testing.T) {
	t.Parallel()
	store, addr := redisserver.Start(t), testserver.Addr(t)
	h, network := newHost(t, store.URL()), link.New(t, store)
	server := h.start("metrics", "--listen", addr, "--store", network.URL())
	server.stderr.await(t, "listening")
	locker := h.locker()
	for i := range 150 {
		h.claimAs(locker, "one", fmt.Sprint("first-", i), "")
	}
	expectLines(t, scrape(t, addr), `baton_lock_holders{group="(other)"} 50`)
	if _, err := locker.Evict(t.Context(), "first-0", 0); err != nil {
		t.Fatal(err)
	}
	h.claimAs(locker, "one", "second", "")
	text := scrape(t, addr)
	expectLines(t, text, `baton_lock_holders{group="first-0"} 0`, `baton_lock_holders{group="(other)"} 51`)
	if n := strings.Count(text, "\nbaton_lock_holders{"); n != 101 {
		t.Errorf("got %d groups", n)
	}
	network.Refuse()
	expectLines(t, scrape(t, addr), "baton_store_up 0")
	network.Heal()
	testserver.Eventually(t, "the store is up", func() bool { return strings.Contains(scrape(t, addr), "baton_store_up 1") })
	server.signal(syscall.SIGTERM)
	server.expect(0)
}
