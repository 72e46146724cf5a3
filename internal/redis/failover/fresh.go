package failover

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit"
)

// A server that has just started may have had claims before, and then lost the record
// along with them. Only its uptime shows that, so each client waits by itself.

const freshReason = "redis: the server has just started and may have forgotten locks that are still held " +
	"(for a test server, add restart_grace=0 to the URL)"

// A startupWait is the wait for one run of a server.
type startupWait struct {
	run  string
	ends time.Time // zero if there is none
}

// noteUptime returns when the server that gave this INFO has been up for long enough
// to grant. It makes a request only if that is still to come.
func (g *Guard) noteUptime(ctx context.Context, node *redis.Client, info string) time.Time {
	p, w := g.primaryOf(node), startupWait{run: redisconn.Field(info, "run_id")}
	// A second reading can give a later end, since the uptime is coarse and follows the wall clock.
	if known := p.startup.Load(); known != nil && known.run == w.run && w.run != "" {
		return known.ends
	}
	if up, told := uptime(info); told && !g.conn.HasRestartGrace && up < g.conn.FailoverGrace {
		ends := time.Now().Add(g.conn.FailoverGrace - up)
		if safe, _ := durable(ctx, node); !safe { // a server that does not say is waited for
			w.ends = ends
		}
	}
	p.startup.Store(&w)
	return w.ends
}

// Greet checks that a primary answers, and finds out whether it has just started. It
// returns the server's run ID, if the server tells it.
func (g *Guard) Greet(ctx context.Context) (runID string, err error) {
	node, info, err := g.conn.Greet(ctx)
	if err != nil {
		return "", err
	}
	if time.Until(g.noteUptime(ctx, node, info)) > 0 && g.conn.IsCluster() {
		// The whole Cluster may be new. A node that does not answer is found out at its first lock.
		ctx, cancel := context.WithTimeout(ctx, redisconn.WaitLimit)
		defer cancel()
		_ = g.conn.EachPrimary(ctx, func(ctx context.Context, node *redis.Client) error {
			g.noteUptime(ctx, node, node.Info(ctx, "server").Val())
			return nil
		})
	}
	return redisconn.Field(info, "run_id"), nil
}

// OpeningGrace implements [driver.GraceReporter], after Greet.
func (g *Guard) OpeningGrace() *driver.Grace {
	var last time.Time
	for _, p := range g.primaries.Range {
		if w := p.(*primary).startup.Load(); w != nil && w.ends.After(last) {
			last = w.ends
		}
	}
	return storekit.GraceUntil(last, freshReason)
}
