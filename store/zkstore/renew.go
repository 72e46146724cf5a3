package zkstore

import (
	"cmp"
	"context"
	"errors"
	"path"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/internal/storekit"
)

// Only the leader expires sessions, and a follower tells it which clients it has
// heard from only when the leader asks, every half tick. So an answer from a
// follower proves nothing, and even a committed write does not restart the
// session's timer.
//
// What such a write does prove is that the leader had heard, before it, of every
// request that the follower answered half a tick earlier. A session lasts two
// ticks or more, so that lag is at most a quarter of its time-out. The lease is
// counted from the last such request, or else from the connection's greeting,
// which the leader takes part in.

// A beat is a request that the server has answered.
type beat struct{ sent, answered time.Time }

func lag(timeout time.Duration) time.Duration { return timeout / 4 }

func beatPause(timeout time.Duration) time.Duration { return min(timeout/16, 2*time.Second) }

// beat keeps a recent request at hand for Renew. The library's pings are too
// rare, and cannot be seen. No beat waits for the one before, or a slow server
// would seem silent.
func (c *conn) beat(ctx context.Context) {
	for storekit.Pause(ctx, beatPause(c.Timeout())) {
		s, err := c.connected(ctx)
		if err != nil {
			return
		}
		c.workers.Go(func(context.Context) { c.sendBeat(s) })
	}
}

func (c *conn) sendBeat(s *socket) {
	sent, timeout := time.Now(), c.Timeout()
	_, _, err := c.zk.Exists(c.store.marker()) // nothing above the root need be readable
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.socket == s {
		s.beats = append(s.beats, beat{sent, time.Now()})
		for len(s.beats) > 1 && time.Since(s.beats[1].answered) >= lag(timeout) {
			s.beats = s.beats[1:]
		}
	}
}

// provable returns the life of the session that a write sent now would prove.
func (s *socket) provable(timeout time.Duration) time.Time {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	heard := s.dialed
	for _, b := range s.beats {
		if time.Since(b.answered) < lag(timeout) {
			break
		}
		heard = b.sent
	}
	return heard.Add(timeout)
}

func (c *conn) Renew(ctx context.Context) (time.Time, error) {
	began := time.Now()
	for {
		s, err := c.connected(ctx)
		if err != nil {
			return time.Time{}, err
		}
		timeout := c.Timeout()
		until := s.provable(timeout)
		if storekit.Left(until, began) < timeout*2/3 { // a beat was late
			storekit.Pause(ctx, beatPause(timeout)/8)
			continue
		}
		err = do(ctx, c, func() error {
			marker, err := c.touch()
			if err != nil {
				return err
			}
			return cmp.Or(c.vet(marker), c.store.vetting.allows(c.Timeout()))
		})
		if err != nil {
			return time.Time{}, err
		}
		if now, err := c.connected(ctx); err != nil || now == s && c.Timeout() == timeout {
			return until, err
		}
	}
}

// touch makes a write, which needs a quorum as a sync does not.
func (c *conn) touch() (*zk.Stat, error) {
	marker, err := c.rewriteMarker()
	if errors.Is(err, zk.ErrNoNode) {
		if err = c.makePath(c.store.marker(), []byte(markerData)); err == nil {
			return c.rewriteMarker()
		}
	}
	return marker, err
}

// makePath makes a lasting node and what is missing above it. It works upwards,
// so that it needs no right to what is there already.
func (c *conn) makePath(node string, data []byte) error {
	_, err := c.zk.Create(node, data, 0, c.store.acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err = c.makePath(path.Dir(node), nil); err == nil {
			_, err = c.zk.Create(node, data, 0, c.store.acl)
		}
	}
	return ignore(err, zk.ErrNodeExists)
}
