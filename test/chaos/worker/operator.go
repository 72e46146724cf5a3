package worker

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

// abandonedAfter is how long a claim may hold in the store with no work under it.
const abandonedAfter = 5 * time.Second

// breakAbandoned does for a host with a long lease what its operator would, since
// a claim that nobody releases would block its name for minutes. Those are the
// claims of the host's dead workers, and this one's whose release a failover forgot
// or whose request came late.
func (w *worker) breakAbandoned() {
	var breaking sync.Map // by claim ID
	for since := map[string]time.Time{}; ; time.Sleep(2 * time.Second) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		claims, _ := w.locker.Driver().List(ctx, driver.Query{Prefix: namePrefix}) // the next look makes up for an outage
		for _, c := range claims {
			c.Owner, _, _ = strings.Cut(c.Owner, "-") // a timed call has a label of its own
			dead := c.Owner != w.Worker && strings.HasPrefix(c.Owner, w.Host+".")
			switch {
			case c.State != driver.Holding || c.Token == 0:
				if dead { // or each would cost another wait when its turn comes
					_ = w.locker.Driver().Release(ctx, driver.Release{Name: c.Name, ID: c.ID})
				}
			case c.Owner == w.Worker && since[c.ID].IsZero():
				since[c.ID] = time.Now()
			case dead || c.Owner == w.Worker && time.Since(since[c.ID]) > abandonedAfter && w.grants.renounce(grant{c.Name, c.Token}):
				if _, busy := breaking.LoadOrStore(c.ID, true); !busy {
					go func() {
						defer breaking.Delete(c.ID)
						_, err := w.locker.BreakToken(context.Background(), c.Name, c.Token)
						w.expect(err, baton.ErrUnavailable)
					}()
				}
			}
		}
		cancel()
	}
}

type grant struct {
	name  string
	token int64
}

// grants keeps work and breakAbandoned apart. A holder with a long lease that is
// broken, and then cut off by some fault, would not be safe.
type grants struct {
	mu     sync.Mutex
	atWork map[grant]bool // false for one that was renounced
}

// begin reports whether work may begin under a grant. If so, call end after it.
func (g *grants) begin(which grant) bool { return g.decide(which, true) }

// renounce reports whether no work goes on under a grant. If so, none will.
func (g *grants) renounce(which grant) bool { return g.decide(which, false) }

func (g *grants) decide(which grant, work bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if atWork, decided := g.atWork[which]; decided {
		return atWork == work
	}
	g.atWork[which] = work
	return true
}

func (g *grants) end(which grant) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.atWork, which)
}
