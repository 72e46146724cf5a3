//go:build unix

package released_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// shareOrders has both versions serve the same keys, through each guard.
func shareOrders(t *testing.T, kind string, release, today command) {
	guards := []string{"once", "proxy"}
	if slices.Contains(withSQL, kind) {
		guards = append(guards, "sqlguard.Once")
	}
	var all sync.WaitGroup
	for _, guard := range guards {
		all.Go(func() {
			t.Run(guard, func(t *testing.T) {
				s := newShop(t)
				_, old := release.withTTL("1m").serve(t, guard, s.URL)
				_, current := today.withTTL("1m").serve(t, guard, s.URL)
				s.deliverToBoth(t, old, current)
				if guard != "sqlguard.Once" { // it has no marks
					doomed, url := today.withTTL("2s").serve(t, guard, s.URL)
					s.interrupt(t, doomed, url)
					s.passMark(t, old, current)
				}
			})
		})
	}
	all.Wait()
	t.Run("run --once", func(t *testing.T) {
		start := func(c command) *process {
			return c.start(t, "run", "--once", "1d", lockName(t), "--", "sh", "-c", "echo ran; sleep 0.2")
		}
		a, b := start(release), start(today)
		if got := a.end(0).read("stdout") + b.end(0).read("stdout"); got != "ran\n" {
			t.Errorf("the runs were %q", got)
		}
	})
}

// serve puts a guard in front of upstream. Duplicates wait.
func (c command) serve(t *testing.T, guard, upstream string) (p *process, url string) {
	if guard == "proxy" {
		return c.proxy(t, upstream, "--ttl", c.ttl)
	}
	addr := testserver.Addr(t)
	c.path = c.library
	p = c.start(t, c.store, "serve", guard, addr, upstream, c.ttl)
	testserver.Eventually(t, "the program listens", func() bool { return strings.Contains(p.read("stderr"), "listening") })
	return p, "http://" + addr
}

const interruptedKey = "interrupted"

// A shop is an upstream that takes a request's body for its key, and counts the runs.
// It never answers the first run of interruptedKey.
type shop struct {
	*httptest.Server
	mu   sync.Mutex
	runs map[string]int
}

func newShop(t *testing.T) *shop {
	s := &shop{runs: map[string]int{}}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		key := string(body)
		s.mu.Lock()
		s.runs[key]++
		run := s.runs[key]
		s.mu.Unlock()
		if key == interruptedKey && run == 1 {
			<-r.Context().Done()
			return
		}
		time.Sleep(10 * time.Millisecond) // for the duplicates to arrive
		_, _ = io.WriteString(w, receipt(key, run))
	}))
	t.Cleanup(s.Close)
	return s
}

// receipt is too large to travel with a lock if the key says so.
func receipt(key string, run int) string {
	text := fmt.Sprintf("run %d of %s", run, key)
	if strings.HasPrefix(key, "large") {
		text += strings.Repeat(".", driver.MaxCargo)
	}
	return text
}

func (s *shop) runsOf(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[key]
}

func keyed(key string) order { return order{key, "text/plain", key} }

// expect delivers a key, and requires the receipt of this run.
func expect(t *testing.T, url, key string, run int) error {
	got, err := keyed(key).send(t, url)
	if err == nil && got.body != receipt(key, run) {
		err = fmt.Errorf("%s answers %q with %d %.200q, want the receipt of run %d", url, key, got.status, got.body, run)
	}
	return err
}

// deliverToBoth sends each key twice to each server at once. In two rounds of three, one
// server's run has begun before the others are sent, so that each version is sure to lead.
func (s *shop) deliverToBoth(t *testing.T, urls ...string) {
	for i := range 12 {
		key := fmt.Sprint([]string{"small", "large"}[i%2], i)
		var copies errgroup.Group
		deliver := func(url string) { copies.Go(func() error { return expect(t, url, key, 1) }) }
		if leader := i % 3; leader < len(urls) {
			deliver(urls[leader])
			testserver.Eventually(t, "the first copy runs", func() bool { return s.runsOf(key) > 0 })
		}
		for _, url := range slices.Repeat(urls, 2) {
			deliver(url)
		}
		must(t, copies.Wait())
		if runs := s.runsOf(key); runs != 1 {
			t.Errorf("%q ran %d times", key, runs)
		}
	}
}

// interrupt kills a server in the middle of a run.
func (s *shop) interrupt(t *testing.T, server *process, url string) {
	var client sync.WaitGroup
	defer client.Wait()
	defer server.kill()
	client.Go(func() {
		for { // on a slow machine, its short lease can end before the run begins
			if _, err := keyed(interruptedKey).send(t, url); err != nil {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	testserver.Eventually(t, "the run begins", func() bool { return s.runsOf(interruptedKey) > 0 })
}

// passMark shows that the release takes a mark for neither a result nor damage. It runs
// the key, as it does after any crash, and today's code then replays its result.
func (s *shop) passMark(t *testing.T, old, current string) {
	got := keyed(interruptedKey).post(t, current)
	if got.status != http.StatusBadGateway || !strings.Contains(got.body, "may have") {
		t.Fatalf("today's code answers an interrupted key with %+v", got)
	}
	for _, url := range []string{old, current, old} {
		must(t, expect(t, url, interruptedKey, 2))
	}
}
