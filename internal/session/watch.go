package session

import (
	"context"
	"time"

	"github.com/baton/baton/driver"
)

// pollPause is how long waiters sleep before they ask again if a watch failed.
const pollPause = 250 * time.Millisecond

// A watch waits for one node to go, for all the session's claims that it blocks.
// Its goroutine ends when the node or the last of them has gone.
type watch[S Session] struct {
	key     string
	waiters map[*claim[S]]struct{}
	stop    context.CancelFunc
}

// watch makes the claim wait for these nodes and no others. It needs the pool's
// mutex.
func (c *claim[S]) watch(nodes []Node) {
	l, old := c.lease, c.watches
	for _, w := range old {
		delete(w.waiters, c)
	}
	c.watches = nil
	for _, node := range nodes {
		if l.ctx.Err() != nil {
			break
		}
		w := l.watches[node.Key]
		if w == nil {
			w = l.startWatch(node.Key)
		}
		w.waiters[c] = struct{}{}
		c.watches = append(c.watches, w)
	}
	for _, w := range old {
		if len(w.waiters) == 0 {
			l.endWatch(w)
		}
	}
}

func (l *lease[S]) endWatch(w *watch[S]) {
	w.stop()
	if l.watches[w.key] == w {
		delete(l.watches, w.key)
	}
}

func (l *lease[S]) startWatch(key string) *watch[S] {
	ctx, stop := context.WithCancel(l.ctx)
	w := &watch[S]{key: key, waiters: map[*claim[S]]struct{}{}, stop: stop}
	l.watches[key] = w
	l.pool.workers.Go(func() {
		if err := l.session.Await(ctx, key); err != nil && !l.expired(err) {
			select {
			case <-time.After(pollPause):
			case <-ctx.Done():
			}
		}
		l.pool.mu.Lock()
		l.endWatch(w)
		waiters := make([]*claim[S], 0, len(w.waiters))
		for c := range w.waiters {
			c.woken = true
			waiters = append(waiters, c)
		}
		l.pool.mu.Unlock()
		for _, c := range waiters {
			c.Notify(driver.Notice{})
		}
	})
	return w
}
