package failover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

// A successor that lacks a claim grants its name once the wait is over. This file keeps
// the holder from believing in its lease beyond that.

// The replicas that a write does not need get allLimit to confirm a long lease. After
// they have missed that, they are not waited for during allPause.
const allLimit, allPause = 200 * time.Millisecond, 3 * time.Second

// recheckAddress spares a busy client a new connection for each write.
const recheckAddress = time.Second

var errMoved = errors.New("the address leads to another server now, and this connection still led to the old one")

// SetLease gives a claim that is in the store as much of its TTL as the write is good for.
func (v Verdict) SetLease(st *driver.Status, ttl time.Duration) {
	if st.Lease = ttl; v.limit > 0 && v.limit < ttl {
		st.Lease, st.Provisional = v.limit, true
	}
}

// awaitsAll reports whether the write should wait for every replica, in the hope of a long lease.
func (f *confirmation) awaitsAll(state *replicaState) bool {
	wait, missed := f.guard.conn.FailoverGrace, f.missedAll.Load()
	return wait > 0 && f.lease > wait && state.needed > 0 && state.known == state.caughtUp+state.joining &&
		(missed == nil || time.Since(*missed) > allPause)
}

// limitLease sets the longest lease that a write which counts is good for.
func (f *confirmation) limitLease(ctx context.Context, now *replicaState, confirmed int) error {
	c := f.guard.conn
	if c.FailoverGrace == 0 || c.Replicas == 0 {
		return nil
	}
	if confirmed < now.known {
		if f.waitAll != nil {
			f.missedAll.Store(new(time.Now()))
		} else if f.wanted < now.known && f.awaitsAll(now) { // the client did not know the group yet
			return errNewReplica
		}
		f.verdict.limit = c.FailoverGrace
	}
	// Behind one address, a primary can go on without the half of its replicas that a successor needs.
	if c.FailsOver() || c.Replicas >= majority(now.known) {
		return nil
	}
	switch v := f.view.Load(); {
	case confirmed < now.known && now.caughtUp-now.silent < now.known:
		age, err := f.checkAddress(ctx, now.stream, min(recheckAddress, c.FailoverGrace/10))
		f.verdict.limit -= age // the address may have moved just after the check
		return err
	case now.known == 0 && v != nil && v.replicas.most > 0: // they left long ago
		_, err := f.checkAddress(ctx, now.stream, viewAge)
		return err
	}
	return nil
}

// An addressCheck says that a new connection, begun at this time, reached the primary
// with this replication ID.
type addressCheck struct {
	stream string
	began  time.Time
}

// checkAddress fails unless a new connection reaches the server that took the write, or did
// within maxAge before it. It returns how long before.
func (f *confirmation) checkAddress(ctx context.Context, stream string, maxAge time.Duration) (age time.Duration, err error) {
	if last := f.reached.Load(); last != nil && last.stream == stream && f.began.Sub(last.began) <= maxAge {
		return max(0, f.began.Sub(last.began)), nil
	}
	check, fresh := addressCheck{stream, time.Now()}, redisconn.Redial(f.node)
	defer func() { _ = fresh.Close() }()
	info, err := fresh.Info(ctx, "replication").Result()
	switch {
	case err != nil:
		// Not wrapped: the write has happened, so a refusal here must not say that it has not.
		return 0, fmt.Errorf("a replica has left the primary, and a new connection to its address fails: %s", redisconn.Classify(err).Error())
	case redisconn.Field(info, "role") != "master" || readReplication(info).stream != stream:
		// A pool hands out the connection that was used last, and has no other way to drop one.
		// A borrowed client may have a second pool, for pipelines.
		ask(ctx, f.node, []redis.Cmder{redis.NewStatusCmd(ctx, "quit")})
		_ = f.node.Process(ctx, redis.NewStatusCmd(ctx, "quit"))
		f.distrust()
		return 0, errMoved
	}
	f.reached.Store(&check)
	return 0, nil
}
