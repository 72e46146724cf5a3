package redisstore

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A client that has fallen idle sweeps after firstSweep, and then at
	// doubling intervals up to lastSweep while the store has claims.
	firstSweep, lastSweep = 4 * time.Second, 2 * time.Minute
	sweepLimit            = 2 * time.Second
)

// A sweeper removes dead clients' claims from buckets that nobody uses. A
// bucket that is in use is swept by the calls on it.
type sweeper struct {
	q     *queues
	used  atomic.Bool // since the timer was set
	mu    sync.Mutex
	timer *time.Timer // nil while no sweep is due
	pause time.Duration
	done  bool
}

func (s *sweeper) noteUse() {
	if s.used.Load() || s.used.Swap(true) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.scheduleLocked(firstSweep)
}

func (s *sweeper) scheduleLocked(pause time.Duration) {
	if s.timer, s.pause = nil, pause; !s.done && pause <= lastSweep {
		s.timer = time.AfterFunc(pause, s.tick)
	}
}

func (s *sweeper) tick() {
	busy := s.used.Swap(false) || s.q.conn.Claims.Any()
	if !busy && !s.sweep() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.used.Load(): // noteUse sets the timer
	case busy:
		s.scheduleLocked(firstSweep)
	default:
		s.scheduleLocked(2 * s.pause)
	}
}

func (s *sweeper) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done = true; s.timer != nil {
		s.timer.Stop()
	}
}

// sweep goes on while it finds lapsed claims, and reports whether any claim may be left.
func (s *sweeper) sweep() bool {
	ctx, cancel := context.WithTimeout(context.Background(), sweepLimit)
	defer cancel()
	var before [buckets]header
	for again := true; again; {
		now, err := s.q.headers(ctx)
		if err != nil {
			return true
		}
		again = false
		for i, h := range now {
			if h.claims > 0 && h.claims != before[i].claims {
				// Any call sweeps, and no claim has this ID.
				visit := &pending{In: call{op: opRelease, bucket: i}}
				visit.In.ID = strings.Repeat("-", idSize)
				keys, args := s.q.arguments([]*pending{visit})
				_, err := s.q.conn.Run(ctx, applyScript, keys, args...)
				again = again || err == nil && (before[i].claims == 0 || h.claims < before[i].claims)
			}
		}
		before = now
	}
	for _, h := range before {
		if h.claims > 0 {
			return true
		}
	}
	return false
}

// headers leaves zero the header of a bucket that is absent or in another format.
func (q *queues) headers(ctx context.Context) (all [buckets]header, err error) {
	replies, err := q.conn.Pipelined(ctx, func(pipe redis.Pipeliner) {
		for _, key := range q.keys {
			pipe.HGet(ctx, key, headerField)
		}
	})
	for i, reply := range replies {
		all[i] = decodeHeader(reply.(*redis.StringCmd).Val())
	}
	return all, err
}
