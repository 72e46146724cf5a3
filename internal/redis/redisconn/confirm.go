package redisconn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
)

const (
	// surveyAge is how long a server with no replica is taken to be unchanged,
	// which spares a busy client an INFO with every request. No server
	// restarts that fast.
	surveyAge = 5 * time.Millisecond
	// stalledAfter is the age at which that survey no longer covers a reply.
	stalledAfter = 50 * time.Millisecond
	// viewAge is how often a full survey is made when nothing seems to change.
	viewAge = time.Minute
	// waitLimit is short, so that a client leaves a deposed primary soon.
	waitLimit = time.Second
	// A replica that is joining gets probeLimit to confirm a write, once in probeEvery.
	probeLimit, probeEvery = 100 * time.Millisecond, 5 * time.Second
)

var errNewReplica = errors.New("the primary has gained a replica")

// A confirmation is the commands that follow a write on its connection.
type confirmation struct {
	*primary
	conn   *Conn
	node   *redis.Client
	before *view
	at     *place    // nil while slots are moving
	relied time.Time // when the survey was made that spares this write its own

	wanted int
	wait   *redis.IntCmd
	survey *survey
	uptime *redis.StringCmd
}

func (f *confirmation) prepare(ctx context.Context, r *request) (commands []redis.Cmder) {
	c, last := f.conn, f.latest.Load()
	if f.before, f.at = f.view.Load(), f.place.Load(); f.at == nil {
		tags := allTags
		if r.redirected {
			tags = someTags
		}
		f.at = c.placeOf(ctx, f.node, 0, tags)
		f.place.CompareAndSwap(nil, f.at)
	}
	wanted, limit := max(c.Replicas, 0), waitLimit
	if last != nil {
		if wanted = last.needed; wanted == 0 && f.mustProbe(last.census) {
			wanted, limit = last.joining, probeLimit
			f.probed.Store(new(time.Now()))
		}
	}
	if wanted > 0 {
		if deadline, ok := ctx.Deadline(); ok {
			limit = min(limit, time.Until(deadline)*3/4)
		}
		f.wanted, f.wait = wanted, redis.NewIntCmd(ctx, "wait", wanted, max(limit.Milliseconds(), 1)) // 0 is for ever
		commands = append(commands, f.wait)
	}
	// Under Sentinel, two connections can lead to two primaries.
	if f.unsettled() || r.survey || wanted > 0 || c.viaSentinel() || last == nil || time.Since(last.taken) > surveyAge {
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

// questions prepares the survey.
func (f *confirmation) questions(ctx context.Context) (commands []redis.Cmder) {
	key := ""
	if f.at != nil {
		key = f.at.key
	}
	f.survey, commands = newSurvey(ctx, key, f.unsettled())
	return commands
}

// unsettled reports whether a brief survey cannot tell that all is as it was.
func (f *confirmation) unsettled() bool {
	return f.at == nil || f.before == nil || f.forgot.Load() != nil || time.Since(f.before.taken) > viewAge ||
		f.before.alone && f.conn.Replicas == AnyReplica && f.conn.failsOver()
}

// mustProbe tells a replica that still loads from one that has had nothing to confirm.
func (f *confirmation) mustProbe(now census) bool {
	probed := f.probed.Load()
	return f.conn.Replicas == AnyReplica && now.joining > 0 && (probed == nil || time.Since(*probed) > probeEvery)
}

// judge returns an error unless the write counts, and completes the reply.
func (f *confirmation) judge(ctx context.Context, reply *Reply) error {
	if f.survey == nil && time.Since(f.relied) > stalledAfter {
		ask(ctx, f.node, f.questions(ctx))
	}
	if f.survey != nil {
		if err := f.count(ctx); err != nil {
			return err
		}
		reply.Surveyed = true
	}
	if f.at == nil {
		reply.Grace = errNoPlace
	} else if rest := time.Until(f.view.Load().opens); rest > 0 {
		reply.Grace = fmt.Errorf("redis: the server may have forgotten locks in a failover, restart or flush, "+
			"and failover_grace allows no new grant for another %v", rest.Round(time.Millisecond))
	}
	if f.uptime == nil {
		// Under Sentinel, a deposed primary can run on beside one that has no replica.
		latest := f.latest.Load()
		reply.Alone = reply.Grace == nil && latest != nil && latest.stream != "" && latest.attached+latest.needed == 0 && !f.conn.viaSentinel()
		return nil
	}
	if field(f.uptime.Val(), "uptime_in_seconds") == "" {
		return fmt.Errorf("%w: redis: restart_grace needs the uptime from INFO, which the server withholds", driver.ErrRefused)
	}
	// Redis subtracts whole seconds, so it can be up to one too generous.
	if rest := f.conn.RestartGrace - time.Duration(number(f.uptime.Val(), "uptime_in_seconds")-1)*time.Second; rest > 0 {
		reply.Grace = fmt.Errorf("redis: the server has just started, and restart_grace allows no grant for another %v", rest)
	}
	return nil
}

// count returns an error unless enough replicas have confirmed the write.
func (f *confirmation) count(ctx context.Context) error {
	c, confirmed := f.conn, 0
	if f.wait != nil {
		if err := f.wait.Err(); refused(err) {
			return fmt.Errorf("%w; without WAIT no replica can confirm a lock: use replicas=0, with which a failover is not safe", Classify(err))
		} else if err != nil {
			return fmt.Errorf("WAIT: %w", err)
		}
		confirmed = int(f.wait.Val())
	}
	census, err := f.survey.census()
	if err != nil {
		return err
	}
	now := &roll{census: census, taken: time.Now()}
	text, err := f.survey.text()
	switch v := f.before; {
	case f.wait == nil && census.caughtUp == 0 && f.mustProbe(census):
		f.latest.Store(now)
		return errNewReplica
	case err == nil && !f.unsettled() && text == v.text && census == v.census:
		now.needed = c.needs(v.reign, sighting{census: census}, c.failsOver())
	default:
		if now.needed, err = f.settle(ctx, census.stream, confirmed); errors.Is(err, errNoPlace) {
			f.at, now.needed = nil, c.needsUnrecorded(f.view.Load(), census)
			c.Refresh(ctx)
		} else if err != nil {
			f.latest.Store(nil)
			return err
		}
	}
	f.latest.Store(now)
	switch {
	case confirmed >= now.needed:
		return nil
	case confirmed >= f.wanted:
		return errNewReplica
	}
	return f.survey.shortOf(confirmed, now.needed)
}

// needsUnrecorded is needs for a node whose record is out of reach.
func (c *Conn) needsUnrecorded(last *view, now census) int {
	var r reign
	if last != nil {
		r.most = last.most
	}
	if now.predecessor != "" {
		r.most = max(r.most, 1)
	}
	return c.needs(r, sighting{census: now}, true)
}
