package zkstore

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/internal/session"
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
// rare, and cannot be seen.
func (c *conn) beat() {
	for {
		select {
		case <-time.After(beatPause(c.Timeout())):
		case <-c.ctx.Done():
			return
		}
		s, err := c.connected(c.ctx)
		if err != nil {
			return
		}
		sent := time.Now()
		_, _, err = c.zk.Exists("/")
		c.mu.Lock()
		if err == nil && c.socket == s {
			s.beats = append(s.beats, beat{sent, time.Now()})
			for len(s.beats) > 1 && time.Since(s.beats[1].answered) >= lag(c.timeout) {
				s.beats = s.beats[1:]
			}
		}
		c.mu.Unlock()
	}
}

// provable returns the life of the session that a write sent now would prove.
func (s *socket) provable() time.Time {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	heard := s.dialed
	for _, b := range s.beats {
		if time.Since(b.answered) < lag(s.link.timeout) {
			break
		}
		heard = b.sent
	}
	return heard.Add(s.link.timeout)
}

func (c *conn) Renew(ctx context.Context) (time.Time, error) {
	began := time.Now()
	for {
		s, err := c.connected(ctx)
		if err != nil {
			return time.Time{}, err
		}
		until, timeout := s.provable(), c.Timeout()
		if session.Left(until, began) < timeout*2/3 { // a beat was late
			select {
			case <-time.After(beatPause(timeout) / 8):
			case <-ctx.Done():
			}
			continue
		}
		if err := do(ctx, c, c.touch); err != nil {
			return time.Time{}, err
		}
		if now, err := c.connected(ctx); err != nil || now == s {
			return until, err
		}
	}
}

// touch makes a write, which needs a quorum as a sync does not.
func (c *conn) touch() error {
	_, err := c.zk.Set(c.store.marker(), []byte(markerData), -1)
	if errors.Is(err, zk.ErrNoNode) {
		if err = c.makeRoot(); err == nil {
			_, err = c.zk.Set(c.store.marker(), []byte(markerData), -1)
		}
	}
	return err
}

// makeRoot makes the marker and what is missing above it.
func (c *conn) makeRoot() error {
	root := c.store.root
	for i := 1; i <= len(root); i++ {
		if i < len(root) && root[i] != '/' {
			continue
		}
		// Creating needs rights to the parent even if the node is there.
		if _, err := c.zk.Create(root[:i], nil, 0, c.store.acl); err != nil {
			if exists, _, _ := c.zk.Exists(root[:i]); !exists {
				return err
			}
		}
	}
	_, err := c.zk.Create(c.store.marker(), []byte(markerData), 0, c.store.acl)
	return ignore(err, zk.ErrNodeExists)
}
