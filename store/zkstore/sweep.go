package zkstore

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/internal/storekit"
)

// The server removes empty containers only at 10,000 a minute, and never one that
// has had no child. So a session removes those that it leaves, after a pause in
// which the name may be used again.
const (
	sweepPause = 500 * time.Millisecond
	// maxIdle is how many names wait for that. Beyond it, a release removes its
	// own, so that they go as fast as they come.
	maxIdle  = 1000
	sweepers = 16
)

// idleDirs are the nodes of names on which this session has removed a claim, and
// not added one since.
type idleDirs struct {
	mu    sync.Mutex
	since map[string]time.Time
}

func (c *conn) noteBusy(dir string) {
	c.idle.mu.Lock()
	defer c.idle.mu.Unlock()
	delete(c.idle.since, dir)
}

func (c *conn) noteIdle(dir string) {
	c.idle.mu.Lock()
	if c.idle.since == nil {
		c.idle.since = map[string]time.Time{}
	}
	full := len(c.idle.since) >= maxIdle
	if !full {
		c.idle.since[dir] = time.Now()
	}
	c.idle.mu.Unlock()
	if full {
		c.removeIfEmpty(dir)
	}
}

func (c *conn) runSweeper(ctx context.Context) {
	for storekit.Pause(ctx, sweepPause) {
		c.sweep(ctx, sweepPause)
	}
}

func (c *conn) sweepBeforeClose() {
	ctx, cancel := context.WithTimeout(c.ctx, sweepPause)
	defer cancel()
	c.sweep(ctx, 0)
}

// sweep removes the nodes of the names that have been idle for this long.
func (c *conn) sweep(ctx context.Context, age time.Duration) {
	var due []string
	c.idle.mu.Lock()
	for dir, since := range c.idle.since {
		if time.Since(since) >= age {
			due = append(due, dir)
		}
	}
	c.idle.mu.Unlock()

	var group errgroup.Group
	group.SetLimit(sweepers)
	for _, dir := range due {
		group.Go(func() error {
			return do(ctx, c, func() error {
				c.noteBusy(dir)
				c.removeIfEmpty(dir)
				return nil
			})
		})
	}
	_ = group.Wait() // what is left falls to the server
}

// removeIfEmpty spares a node that baton did not make, as kazoo needs. If it
// fails, the server removes the node in its own time.
func (c *conn) removeIfEmpty(dir string) {
	c.made.Delete(dir)
	if data, stat, err := c.zk.Get(dir); err == nil && stat.NumChildren == 0 && string(data) == markerData {
		_ = c.zk.Delete(dir, -1)
	}
}
