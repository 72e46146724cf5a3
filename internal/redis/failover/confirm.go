package failover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit"
)

const (
	// trustFor is how long a server with no replica is taken to be unchanged,
	// which spares a busy client an INFO with every request. No server
	// restarts that fast.
	trustFor = 5 * time.Millisecond
	// stalledAfter is the age at which that inspection no longer covers a reply.
	stalledAfter = 50 * time.Millisecond
	// viewAge is how often a full inspection is made when nothing seems to change.
	viewAge = time.Minute
	// A replica that is joining gets probeLimit to confirm a write, once in probeEvery.
	probeLimit, probeEvery = 100 * time.Millisecond, 5 * time.Second
)

var errNewReplica = fmt.Errorf("the primary has gained a replica: %w", redisconn.ErrRepeat)

// A confirmation is the commands that follow a write on its connection. It is a
// [redisconn.Check].
type confirmation struct {
	guard *Guard
	need  Need
	lease time.Duration // the longest that the write asks for

	*primary
	node   *redis.Client
	before *view
	at     *place    // nil while slots are moving
	relied time.Time // when the inspection was made that spares this write its own

	began      time.Time
	wanted     int
	wait       *redis.IntCmd
	waitAll    *redis.IntCmd // follows wait, for a long lease
	inspection *inspection
	uptime     *redis.StringCmd

	inspected bool // the record is up to date with the write
	verdict   Verdict
}

func (f *confirmation) Prepare(ctx context.Context, node *redis.Client, redirected bool) (commands []redis.Cmder) {
	*f = confirmation{guard: f.guard, need: f.need, lease: f.lease, began: time.Now(), primary: f.guard.primaryOf(node), node: node}
	if f.need == Nothing {
		return nil
	}
	c, last := f.guard.conn, f.latest.Load()
	if f.before, f.at = f.view.Load(), f.place.Load(); f.at == nil {
		tags := allTags
		if redirected {
			tags = someTags
		}
		f.at = f.guard.placeOf(ctx, node, 0, tags)
		f.place.CompareAndSwap(nil, f.at)
	}
	wanted, limit := max(c.Replicas, 0), redisconn.WaitLimit
	if last != nil {
		if wanted = last.needed; wanted == 0 && f.mustProbe(last.replication) {
			wanted, limit = last.joining, probeLimit
			f.probed.Store(new(time.Now()))
		}
	}
	if wanted > 0 {
		f.wanted, f.wait = wanted, newWait(ctx, wanted, limit, 6)
		commands = append(commands, f.wait)
		if last != nil && wanted < last.known && f.awaitsAll(last) {
			f.waitAll = newWait(ctx, last.known, allLimit, 1)
			commands = append(commands, f.waitAll)
		}
	}
	// Under Sentinel or behind an address that moves, two connections can lead to two primaries.
	if f.unsettled() || f.need == Inspection || wanted > 0 || c.ViaSentinel() || last == nil || last.known > 0 || time.Since(last.taken) > trustFor {
		commands = append(commands, f.questions(ctx)...)
	} else {
		f.relied = last.taken
	}
	if c.RestartGrace > 0 {
		f.uptime = redis.NewStringCmd(ctx, "info", "server")
		commands = append(commands, f.uptime)
	}
	return commands
}

// newWait takes at most so many eighths of the time that the call has left.
func newWait(ctx context.Context, replicas int, limit, eighths time.Duration) *redis.IntCmd {
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/8*eighths)
	}
	return redis.NewIntCmd(ctx, "wait", replicas, max(limit.Milliseconds(), 1)) // 0 is for ever
}

// questions prepares the inspection.
func (f *confirmation) questions(ctx context.Context) (commands []redis.Cmder) {
	key := ""
	if f.at != nil {
		key = f.at.key
	}
	f.inspection, commands = newInspection(ctx, key, f.unsettled())
	return commands
}

// unsettled reports whether a brief inspection cannot tell that all is as it was.
func (f *confirmation) unsettled() bool {
	c := f.guard.conn
	return f.at == nil || f.before == nil || f.forgot.Load() != nil || time.Since(f.before.taken) > viewAge ||
		f.before.replicas.alone && c.Replicas == redisconn.AnyReplica && c.FailsOver()
}

// mustProbe tells a replica that still loads from one that has had nothing to confirm.
func (f *confirmation) mustProbe(now replication) bool {
	probed := f.probed.Load()
	return f.guard.conn.Replicas == redisconn.AnyReplica && now.joining > 0 && (probed == nil || time.Since(*probed) > probeEvery)
}

// Judge returns an error unless the write counts, and sets the verdict.
func (f *confirmation) Judge(ctx context.Context) (err error) {
	if f.need == Nothing {
		return nil
	}
	if f.inspection == nil && time.Since(f.relied) > stalledAfter {
		ask(ctx, f.node, f.questions(ctx))
	}
	if f.inspection != nil {
		if err := f.count(ctx); err != nil {
			return err
		}
		f.inspected = true
	}
	f.verdict.Grace, err = f.grace()
	if v := f.view.Load(); f.verdict.Grace != nil && f.guard.OnGrace != nil && f.announced.Swap(v) != v {
		f.guard.OnGrace(f.verdict.Grace)
	}
	// Under Sentinel, a deposed primary can run on beside one that has no replica.
	latest := f.latest.Load()
	f.verdict.Alone = f.verdict.Grace == nil && f.uptime == nil && !f.guard.conn.ViaSentinel() &&
		latest != nil && latest.stream != "" && latest.known+latest.needed == 0
	return err
}

// grace returns the wait that is running, or nil.
func (f *confirmation) grace() (*driver.Grace, error) {
	if f.uptime != nil {
		up, told := uptime(f.uptime.Val())
		if !told {
			return nil, fmt.Errorf("%w: redis: restart_grace needs the uptime from INFO, which the server withholds", driver.ErrRefused)
		}
		if left := f.guard.conn.RestartGrace - up; left > 0 {
			return &driver.Grace{Left: left, Reason: "redis: the server has been up for less than restart_grace"}, nil
		}
	}
	if f.at == nil {
		return notYet(errNoPlace.Error()), nil
	}
	v := f.view.Load()
	if time.Until(v.opens) <= 0 {
		return storekit.GraceUntil(v.matures, freshReason), nil
	}
	return storekit.GraceUntil(later(v.opens, v.matures), "redis: the server may have forgotten locks in a failover, restart or flush (see failover_grace)"), nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// count returns an error unless enough replicas have confirmed the write.
func (f *confirmation) count(ctx context.Context) error {
	c, confirmed := f.guard.conn, 0
	if f.wait != nil {
		if err := f.wait.Err(); refused(err) {
			return fmt.Errorf("%w; without WAIT no replica can confirm a lock: use replicas=0, with which a failover is not safe", redisconn.Classify(err))
		} else if err != nil {
			return fmt.Errorf("WAIT: %w", err)
		}
		confirmed = int(f.wait.Val())
	}
	if f.waitAll != nil {
		confirmed = max(confirmed, int(f.waitAll.Val()))
	}
	repl, err := f.inspection.replication()
	if err != nil {
		return err
	}
	now := &replicaState{replication: repl, taken: time.Now(), known: repl.attached}
	text, err := f.inspection.text()
	switch v := f.before; {
	case f.wait == nil && repl.caughtUp == 0 && f.mustProbe(repl):
		f.latest.Store(now)
		return errNewReplica
	case err == nil && !f.unsettled() && text == v.text && repl == v.replication:
		now.needed = v.replicas.needed(c.Replicas, serverInfo{replication: repl}, c.FailsOver())
	default:
		if now.needed, err = f.settle(ctx, repl.stream, confirmed); errors.Is(err, errNoPlace) {
			f.at, now.needed = nil, f.neededUnrecorded(repl)
			c.Refresh(ctx)
		} else if err != nil {
			f.latest.Store(nil)
			return err
		}
	}
	if v := f.view.Load(); v != nil {
		now.known = max(now.known, v.known.count())
	}
	f.latest.Store(now)
	switch {
	case confirmed >= now.needed:
		return f.limitLease(ctx, now, confirmed)
	case confirmed >= f.wanted:
		return errNewReplica
	}
	if !c.FailsOver() { // its replicas may have gone to a successor, along with the address
		if _, err := f.checkAddress(ctx, repl.stream, recheckAddress); errors.Is(err, errMoved) {
			return err
		}
	}
	return repl.shortOf(confirmed, now.needed)
}

// neededUnrecorded counts for a node whose record is out of reach.
func (f *confirmation) neededUnrecorded(now replication) int {
	var count replicaCount
	if last := f.view.Load(); last != nil {
		count.most = last.replicas.most
	}
	if now.predecessor != "" {
		count.most = max(count.most, 1)
	}
	return count.needed(f.guard.conn.Replicas, serverInfo{replication: now}, true)
}
