package redisstore

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/storekit"
)

const (
	// A client that has fallen idle sweeps after firstSweep, and then at
	// doubling intervals up to lastSweep while the store has claims.
	firstSweep, lastSweep = 4 * time.Second, 2 * time.Minute
	// sweepLimit bounds a sweep, and so what Close waits for one if the server hangs.
	sweepLimit = 2 * time.Second
)

// A sweeper removes dead clients' claims from buckets that nobody uses. A
// bucket that is in use is swept by the calls on it.
type sweeper struct {
	q       *queues
	used    atomic.Bool // since the last pause began
	running atomic.Bool
}

func (s *sweeper) noteUse() {
	if !s.used.Load() && !s.used.Swap(true) && !s.running.Swap(true) {
		s.q.workers.Go(s.run)
	}
}

func (s *sweeper) run(ctx context.Context) {
	for pause, more := firstSweep, true; more && pause <= lastSweep && storekit.Pause(ctx, pause); {
		if s.used.Swap(false) || s.q.guard.HasClaims() {
			pause = firstSweep
			continue
		}
		more = s.sweep(ctx)
		pause *= 2
	}
	if s.running.Store(false); s.used.Swap(false) {
		s.noteUse()
	}
}

// sweep goes on while it finds lapsed claims, and reports whether any claim may be left.
// When life ends it finishes its request, since go-redis would go on with that anyway.
func (s *sweeper) sweep(life context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(life), sweepLimit)
	defer cancel()
	var before [buckets]header
	for again := true; again && life.Err() == nil; {
		now, err := s.q.headers(ctx)
		if err != nil {
			return true
		}
		again = false
		for i, h := range now {
			if h.claims > 0 && h.claims != before[i].claims && life.Err() == nil {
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
