//go:build linux

package bench

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

// bystanders holds other names in another process. The function that it returns ends
// that, and says for the manual how those holds fared.
func (s *suite) bystanders(t testing.TB, where, url string) (finish func() string) {
	h := startHolder(t, order{URL: url, Name: "bystander", Claims: 20, Clients: 1})
	return func() string {
		lost := h.finish(t)
		s.verdicts = append(s.verdicts, verdict{where, "holds lost on other names", float64(lost), 0, whole, false})
		return fmt.Sprintf("Another process lost %d of its %d holds.", lost, h.Claims)
	}
}

// crowds measures hand-offs on one name with 100 waiters and with many, in turn. Each
// goroutine queues again after its turn, so the queue keeps its length.
func (s *suite) crowds(t testing.TB, store string, at endpoint, clients, many int) (short, long result) {
	var queued, granted atomic.Int64
	counted := batonWith(baton.Observe(func(_ context.Context, e baton.Event) {
		switch e.Kind {
		case baton.EventQueued:
			queued.Add(1)
		case baton.EventGranted:
			granted.Add(1)
		}
	}))
	crowd := func(n int) result {
		return result{store: store, series: []series{{contender: counted}}, workload: workload{
			name: fmt.Sprint(n, " waiters"), about: fmt.Sprintf("on one name, over %d clients", clients),
			clients: clients, goroutines: n, contended: true, stretch: 2,
			// Nearly all stand in the queue, or there has been a turn for each.
			warm: func() bool { return queued.Load()-granted.Load() >= int64(n)*9/10 || granted.Load() >= int64(n) },
		}}
	}
	short, long = crowd(s.size(100)), crowd(s.size(many))
	for range s.repeats {
		for _, r := range []result{short, long} {
			queued.Store(0)
			granted.Store(0)
			s.sample(t, &r.series[0], r, at)
		}
	}
	short.write(s.out)
	long.write(s.out)
	return short, long
}

func (s *suite) waiters(t testing.TB, st store) {
	where, at := st.name+", waiters", endpointOf(withDefaults(t, st.start(t)))
	others := s.bystanders(t, where, at.url)
	// A cold server would slow the short queue, which runs first, and flatter the long one.
	_, err := measure(batonLock, at, hot, 2*s.duration)
	must(t, err)
	short, long := s.crowds(t, st.name, at, 8, 2000)
	ratio := long.cycles() / short.cycles()
	s.verdicts = append(s.verdicts, verdict{where, fmt.Sprintf("hand-offs/s with %s against %s", long.name, short.name), ratio, 0.5, times, true})
	s.note(st.name, "%s on one name got %.0f hand-offs a second, and %s got %.0f. %s", long.name, long.cycles(), short.name, short.cycles(), others())
}

// shared keeps a crowd of shared holders on every chosen store during the same minute.
func (s *suite) shared(t testing.TB) {
	var names []string
	var servers []*testserver.Store
	for _, st := range stores {
		if s.runs(st.name, "shared") {
			names, servers = append(names, st.name), append(servers, withDefaults(t, st.start(t)))
		}
	}
	crowds, others := make([]*holder, len(names)), make([]func() string, len(names))
	for i, server := range servers {
		others[i] = s.bystanders(t, names[i]+", shared", server.URL())
		crowds[i] = startHolder(t, order{URL: server.URL(), Name: "readers", Claims: s.size(5000), Clients: 8, Shared: true})
	}
	time.Sleep(s.hold)
	for i, name := range names {
		lost := crowds[i].finish(t)
		s.verdicts = append(s.verdicts, verdict{name + ", shared", "shared holds lost", float64(lost), 0, whole, false})
		s.note(name, "Of %d shared holders on one name for %.0f s, %d were lost. %s", crowds[i].Claims, s.hold.Seconds(), lost, others[i]())
	}
}

// rush starts many commands at once on one name, on Redis and then on SQLite.
func (s *suite) rush(t testing.TB) {
	binary, n := buildCommand(t), s.size(300)
	took := map[string]time.Duration{}
	for _, st := range stores {
		// SQLite is measured against Redis.
		if st.name != "redis" && !s.runs(st.name, "rush") {
			continue
		}
		where, url := st.name+", rush", withDefaults(t, st.start(t)).URL()
		others := s.bystanders(t, where, url)
		var served atomic.Int64
		var group errgroup.Group
		began := time.Now()
		for range n {
			group.Go(func() error {
				output, err := exec.Command(binary, "run", "--store", url, "--wait", "1m", "rush", "--", "true").CombinedOutput()
				if err != nil {
					return fmt.Errorf("%w: %s", err, output)
				}
				served.Add(1)
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			_, _ = fmt.Fprintf(s.out, "%s: the first failure was %v\n\n", where, err)
		}
		took[st.name] = time.Since(began)
		s.verdicts = append(s.verdicts, verdict{where, "commands served", float64(served.Load()), float64(n), whole, true})
		s.note(st.name, "Of %d `baton run` at once on one name, %d were served, in %.1f s. %s", n, served.Load(), took[st.name].Seconds(), others())
	}
	if sqlite, ok := took["sqlite"]; ok {
		s.verdicts = append(s.verdicts, verdict{"sqlite, rush", "time against Redis", sqlite.Seconds() / took["redis"].Seconds(), 3, times, false})
	}
}

// killLargeClient has an ensemble end the sessions of a client with many claims.
func (s *suite) killLargeClient(t testing.TB) {
	const where = "zookeeper, killed"
	ensemble := withDefaults(t, zkserver.Ensemble(t))
	others := s.bystanders(t, where, ensemble.URL())
	// ephemerals is -1 for a server that does not serve.
	ephemerals := func(node *testserver.Process) int {
		n, err := strconv.Atoi(zkserver.Stat(node.Addr, "ephemerals_count"))
		if err != nil {
			return -1
		}
		return n
	}
	before := ephemerals(zkserver.Leader(t, ensemble))
	// serving counts the servers that are rid of the client's claims, and grant one of its names.
	serving := func() (n int) {
		for _, node := range ensemble.Nodes {
			rid := func() bool { left := ephemerals(node); return 0 <= left && left <= before }
			if within(30*time.Second, func() bool { return rid() && grants(ensemble.URLFor([]string{node.Addr}), "orders/customer-0") }) {
				n++
			}
		}
		return n
	}

	large := startHolder(t, order{URL: ensemble.URL(), Name: "orders/customer", Claims: s.size(16_000), Clients: 1})
	must(t, large.cmd.Process.Kill())
	afterKill, fared := serving(), others()
	for _, node := range ensemble.Nodes {
		node.Kill()
	}
	for _, node := range ensemble.Nodes {
		node.Launch(t)
	}
	afterRestart, all := serving(), len(ensemble.Nodes)
	s.verdicts = append(s.verdicts,
		verdict{where, "claims of the client", float64(large.Held), float64(large.Claims), whole, true},
		verdict{where, "servers that serve on", float64(afterKill), float64(all), whole, true},
		verdict{where, "servers that serve after a restart", float64(afterRestart), float64(all), whole, true})
	s.note("zookeeper", "After a client with %d claims was killed, %d of %d servers served on, and %d after a restart. %s",
		large.Held, afterKill, all, afterRestart, fared)
}

func grants(url, name string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	locker, err := baton.Open(ctx, url)
	if err != nil {
		return false
	}
	defer func() { _ = locker.Close() }()
	return locker.Do(ctx, name, func(context.Context) error { return nil }) == nil
}
