package zkstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/driver"
)

// serverPatience is how long the vetting waits for a server that hangs.
const serverPatience = 2 * time.Second

// A vetting is a client's one look at all its servers, before its first claim.
type vetting struct {
	mu     sync.Mutex
	passed atomic.Bool

	// longest is the least maxSessionTimeout among them, or zero. A session that moves
	// to that server gets no more, perhaps before the client hears of it.
	longest atomic.Int64
	// tick is the longest tick that a server of an ensemble has shown, or zero.
	tick atomic.Int64
}

// vetIfInUse changes nothing, so it leaves a root without a marker to the first claim.
func (c *conn) vetIfInUse() error {
	exists, marker, err := c.zk.Exists(c.store.marker())
	if err != nil || !exists {
		return err
	}
	return c.vet(marker)
}

// vet refuses servers that do not have this very marker. Their lists of members would
// prove nothing: those differ within an ensemble, and one server can have two names.
func (c *conn) vet(marker *zk.Stat) error {
	s, v := c.store, &c.store.vetting
	if v.passed.Load() {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.passed.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, serverPatience)
	defer cancel()
	surveys, _ := s.survey(ctx, func(ctx context.Context, server string) (survey, error) { // some may be down
		if len(s.servers) == 1 {
			return c.describe(ctx, server)
		}
		return s.describe(ctx, server)
	})
	for _, found := range surveys {
		if found.marker == nil || !sameNode(found.marker, marker) {
			return fmt.Errorf("%w: %s does not have the same data as another of these ZooKeeper servers, so each would grant the same lock; "+
				"name the servers of one ensemble only", driver.ErrRefused, found.server)
		}
		if longest := v.longest.Load(); len(s.servers) > 1 && (longest == 0 || int64(found.longest) < longest) {
			v.longest.Store(int64(found.longest))
		}
		if found.members != "" { // a lone server hears its clients at once
			v.tick.Store(max(v.tick.Load(), int64(found.tick)))
		}
	}
	v.passed.Store(c.ctx.Err() == nil)
	return context.Cause(c.ctx)
}

// limit returns how much of a session's time-out every server would honour.
func (v *vetting) limit(timeout time.Duration) time.Duration {
	if longest := time.Duration(v.longest.Load()); longest > 0 {
		return min(timeout, longest)
	}
	return timeout
}

// allows refuses a session that could end before its holders are told.
func (v *vetting) allows(timeout time.Duration) error {
	if tick := time.Duration(v.tick.Load()); timeout < 2*tick {
		return fmt.Errorf("%w: a ZooKeeper session of %v is shorter than two ticks of %v, and could end before its holder is told; "+
			"use a longer TTL, or set minSessionTimeout to twice tickTime", driver.ErrRefused, timeout, tick)
	}
	return nil
}
