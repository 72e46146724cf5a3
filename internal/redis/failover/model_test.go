package failover

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/redis/redisconn"
)

// This file tries every order of events in a small group of servers, with two
// clients that want one lock. It runs the rules of record.go themselves.
//
// Replication lags, links break, any replica may be promoted, and a deposed
// primary runs on until it is told to follow. The model's one assumption is
// that no server goes back to follow an older primary.

const (
	lease   = 2   // in ticks of a millisecond
	present = 100 // a tick moves all times back, so that states repeat
	nobody  = -1
)

var twoPromotions = flag.Bool("two-promotions", false, "let a group of three fail over twice in the model, which has 650,000 states")

// A dataset is what replication carries.
type dataset struct {
	holder, left int8 // the lock's claim, and the ticks until it lapses
	record       int16
}

type modelNode struct {
	dataset
	term    int8 // of the primary that it is, or follows
	primary bool
	linked  bool // to its primary
	syncs   int8 // in how many of its terms as primary a replica has connected
	synced  bool // in this one
}

type world struct {
	nodes    [3]modelNode
	believes [2]int8 // for how many ticks each client holds
	term     int8    // the latest
}

type model struct {
	redisconn.Settings
	size     int
	failover bool
	records  []primaryRecord // the first stands for none
	numbers  map[primaryRecord]int16

	grantsAfterFailover, renewalsInGrace bool
}

func (m *model) intern(r primaryRecord) int16 {
	r.began, r.replicas.fewer, r.wait.longestAt = 0, 0, 0 // they matter only to clients with a memory, and after an hour
	if r.wait.since <= present-lease {
		r.wait.since, r.wait.length = 0, 0
	}
	if m.numbers[r] == 0 {
		m.numbers[r], m.records = int16(len(m.records)), append(m.records, r)
	}
	return m.numbers[r]
}

func (m *model) tick(w world) world {
	for i := range m.size {
		n := &w.nodes[i]
		if n.left = max(n.left-1, 0); n.left == 0 {
			n.holder = nobody
		}
		if r := m.records[n.record]; r.wait.since != 0 {
			r.wait.since--
			n.record = m.intern(r)
		}
	}
	for c := range w.believes {
		w.believes[c] = max(w.believes[c]-1, 0)
	}
	return w
}

// ask has a client take or renew the lock on primary p. The write reaches
// the replicas in the mask.
func (m *model) ask(w world, client, p, mask int) world {
	n, holds := &w.nodes[p], w.believes[client] > 0
	if n.holder == nobody && !holds {
		n.holder = int8(client)
	}
	granted := n.holder == int8(client)
	if granted {
		n.left = lease
	}
	seen, confirmed := serverInfo{run: "abc"[p : p+1], now: present, started: 1, promoted: n.term > 0}, 0
	if seen.stream = "0123"[n.term : n.term+1]; seen.promoted {
		seen.predecessor = "earlier"
	}
	seen.syncs = int64(n.syncs)
	for i := range m.size {
		if r := &w.nodes[i]; r.linked && r.term == n.term {
			seen.attached++
			seen.caughtUp++
			if mask>>i&1 == 1 {
				r.dataset = n.dataset
				confirmed++
			}
		}
	}
	var stored *primaryRecord
	if n.record != 0 {
		stored = &m.records[n.record]
	}
	next := advance(stored, seen, memory{}, m.FailoverGrace)
	if confirmed < next.replicas.needed(m.Replicas, seen, m.failover) {
		return w
	}
	n.record = m.intern(next)
	switch closed := next.wait.left(m.FailoverGrace, present) > 0; {
	case !granted:
		w.believes[client] = 0
	case holds || !closed:
		w.believes[client] = lease
		m.renewalsInGrace = m.renewalsInGrace || closed
		m.grantsAfterFailover = m.grantsAfterFailover || n.term > 0 && !holds
	}
	return w
}

// An event is a step of a history, with its server first.
type event struct {
	what          string
	server, other int8
}

func (m *model) steps(w world, step func(world, event)) {
	step(m.tick(w), event{what: "tick"})
	for i, n := range w.nodes[:m.size] {
		if n.primary {
			m.clientSteps(w, i, step)
		} else {
			next := w
			next.nodes[i].linked = false
			step(next, event{"link breaks", int8(i), 0})
			if w.term == 0 || w.term == 1 && (m.size == 2 || *twoPromotions) {
				next.term++
				next.nodes[i] = modelNode{dataset: n.dataset, term: next.term, primary: true, syncs: n.syncs}
				step(next, event{"promoted", int8(i), 0})
			}
		}
		for p, leader := range w.nodes[:m.size] {
			if p != i && leader.primary && leader.term >= n.term {
				next := w
				next.nodes[i] = modelNode{dataset: leader.dataset, term: leader.term, linked: true, syncs: n.syncs}
				if !leader.synced {
					next.nodes[p].synced, next.nodes[p].syncs = true, leader.syncs+1
				}
				step(next, event{"follows", int8(i), int8(p)})
			}
		}
	}
}

func (m *model) clientSteps(w world, p int, step func(world, event)) {
	for client := range w.believes {
		for mask := range 1 << m.size {
			if mask>>p&1 == 0 {
				step(m.ask(w, client, p, mask), event{"asked by client", int8(p), int8(client)})
			}
		}
		next := w
		if next.believes[client] = 0; next.nodes[p].holder == int8(client) {
			next.nodes[p].holder, next.nodes[p].left = nobody, 0
		}
		step(next, event{"released by client", int8(p), int8(client)})
	}
}

// explore returns the shortest history that ends with two holders, or "".
func (m *model) explore(t *testing.T) string {
	m.records, m.numbers = []primaryRecord{{}}, map[primaryRecord]int16{}
	var first world
	for i := range m.size {
		first.nodes[i] = modelNode{dataset: dataset{holder: nobody}, primary: i == 0, linked: i > 0}
	}
	first.nodes[0].synced, first.nodes[0].syncs = true, 1
	// The group has been used once while it was whole. The replicas may not know that yet.
	first = m.ask(first, 0, 0, 1<<m.size-1)
	type visit struct {
		world
		from int
		by   event
	}
	visits, seen := []visit{{world: first}}, map[world]bool{first: true}
	for i := 0; i < len(visits); i++ {
		if w := visits[i].world; w.believes[0] > 0 && w.believes[1] > 0 {
			var history []string
			for ; i > 0; i = visits[i].from {
				history = append(history, fmt.Sprint(visits[i].by))
			}
			slices.Reverse(history)
			return strings.Join(history, " ")
		}
		m.steps(visits[i].world, func(next world, by event) {
			if next != visits[i].world && !seen[next] {
				seen[next], visits = true, append(visits, visit{next, i, by})
			}
		})
	}
	t.Logf("%d states", len(visits))
	return ""
}

func TestNoOrderOfFailoverEventsGivesTwoHolders(t *testing.T) {
	t.Parallel()
	for name, m := range map[string]*model{
		"ThreeServers": {Settings: redisconn.Settings{Replicas: redisconn.AnyReplica}, size: 3, failover: true},
		"Pair":         {Settings: redisconn.Settings{Replicas: redisconn.AnyReplica}, size: 2, failover: true},
		"FixedPair":    {Settings: redisconn.Settings{Replicas: 1}, size: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m.FailoverGrace = lease * time.Millisecond
			if history := m.explore(t); history != "" {
				t.Errorf("two holders after %s", history)
			}
			if !m.grantsAfterFailover || !m.renewalsInGrace {
				t.Errorf("grants after a failover: %t; renewals during the wait: %t", m.grantsAfterFailover, m.renewalsInGrace)
			}
		})
	}
}

func TestTheModelFindsTwoHoldersWithoutEachRule(t *testing.T) {
	t.Parallel()
	const enough = lease * time.Millisecond
	for name, m := range map[string]*model{
		"NoWait":             {Settings: redisconn.Settings{Replicas: redisconn.AnyReplica}, size: 3, failover: true},
		"ShortWait":          {Settings: redisconn.Settings{Replicas: redisconn.AnyReplica, FailoverGrace: enough / 2}, size: 3, failover: true},
		"NoConfirmation":     {Settings: redisconn.Settings{Replicas: 0, FailoverGrace: enough}, size: 3, failover: true},
		"GoingOnWithNoPeers": {Settings: redisconn.Settings{Replicas: redisconn.AnyReplica, FailoverGrace: enough}, size: 3},
	} {
		history := m.explore(t)
		if t.Logf("%s: %s", name, history); history == "" {
			t.Errorf("%s: the model finds no fault", name)
		}
	}
}
