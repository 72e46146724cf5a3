package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

// arguments sorts the calls by bucket and lays them out for lua/apply.lua.
func (q *queues) arguments(calls []*pending) (keys []string, args []any) {
	slices.SortStableFunc(calls, func(a, b *pending) int { return a.In.bucket - b.In.bucket })
	most := min(len(calls), buckets)
	keys, args = make([]string, 0, most), make([]any, 1, 1+most+len(calls))
	packed, fields := append(make([]byte, 0, clientSize+112*len(calls)), q.client...), make([]string, len(calls))
	count := 0 // where the bucket's number of calls stands
	for i, c := range calls {
		if i == 0 || c.In.bucket != calls[i-1].In.bucket {
			count = len(packed)
			keys, args, packed = append(keys, q.keys[c.In.bucket]), append(args, headerField), append(packed, 0)
		}
		packed[count]++
		fields[i] = namePrefix + c.In.Name
		args, packed = append(args, &fields[i]), c.In.appendTo(packed, q.client)
	}
	args[0] = packed
	return keys, args
}

// send makes one script call of a batch.
func (q *queues) send(ctx context.Context, calls []*pending) error {
	keys, args := q.arguments(calls)
	run, confirm := q.conn.Run, slices.ContainsFunc(calls, func(c *pending) bool { return c.In.needsReplicas() })
	if slices.ContainsFunc(calls, func(c *pending) bool { return c.In.renews() }) {
		run = q.conn.CommitSurveyed // a claim that is gone may have been flushed
	} else if confirm {
		run = q.conn.Commit
	}
	q.sweeper.noteUse()
	sent := time.Now()
	reply, err := run(ctx, applyScript, keys, args...)
	if confirm {
		q.listener.trusted.Store(err == nil && reply.Alone && !q.sharded.Load())
	}
	if reply.Cmd == nil {
		return err
	}
	results, _ := reply.Slice()
	if len(results) < len(calls) {
		return cmp.Or(err, fmt.Errorf("redis: %d replies to %d calls", len(results), len(calls)))
	}
	lost, doubtful := false, false
	if len(results) > len(calls) {
		lost, doubtful = q.checkAbsent(reply, calls, results[len(calls):])
	}
	for i, c := range calls {
		if err != nil && c.In.needsReplicas() { // a plain release has its answer even so
			c.Err = err
			continue
		}
		if notice, ok := results[i].(string); ok && c.In.op == opRelease { // a release that let this client's next waiter in
			q.listener.deliver(notice)
			results[i] = int64(0)
		}
		if c.Out, c.Err = readAnswer(results[i]); c.Err == nil {
			lost = q.complete(c, reply, sent, doubtful) || lost
		}
	}
	if lost && err == nil {
		q.conn.Survey(ctx, keys[0])
	}
	return nil
}

// checkAbsent is for buckets that the server did not have. It reports whether they
// were lost with a live claim, and whether they may have been, so that this reply
// must not grant.
func (q *queues) checkAbsent(reply redisconn.Reply, calls []*pending, absent []any) (lost, doubtful bool) {
	now := time.Now()
	for _, c := range calls {
		if c.In.op > opTry && slices.Contains(absent, any(q.keys[c.In.bucket])) && q.conn.Claims.Drop(c.In.ID).After(now) {
			reply.Forgot()
			return true, true
		}
	}
	if reply.Surveyed {
		return false, false
	}
	reply.Doubt() // also with no claim, or a later survey would take the new one for flushed
	return false, true
}

// complete notes which claims are live, and withholds the grants that must wait.
// It reports whether a release has found a live claim missing.
func (q *queues) complete(c *pending, reply redisconn.Reply, sent time.Time, doubtful bool) (lost bool) {
	a, claims := &c.Out, &q.conn.Claims
	a.missing = a.missing && !reply.Repeated
	if a.Token == 0 {
		if lost = (!a.again || a.found) && claims.Drop(c.In.ID).After(sent) && a.missing; lost {
			claims.KeepBriefly(reply, c.In.ID) // until a survey has shown whether the server was flushed
		}
		return lost
	}
	a.Lease = c.In.TTL
	switch {
	case c.In.Held:
	case doubtful:
		a.again = true
		return false
	case reply.Grace != nil && a.State == driver.Holding:
		c.Err = reply.Grace
	case reply.Grace != nil:
		a.Ahead = ""
	}
	claims.Keep(reply, c.In.ID, sent.Add(c.In.TTL))
	return false
}

// The script's replies that are no token. Zero is for a claim that is gone, and
// for a release that is done.
const (
	replyAgain = -1 - iota
	replyMissing
	replyUnfinished
)

func readAnswer(result any) (answer, error) {
	switch result := result.(type) {
	case int64:
		if result > 0 {
			return answer{Status: driver.Status{State: driver.Holding, Token: result}}, nil
		}
		return answer{Status: driver.Status{State: driver.Gone}, again: result == replyAgain || result == replyUnfinished,
			missing: result == replyMissing, found: result == replyUnfinished}, nil
	case string, float64:
		return answer{}, fmt.Errorf("%w: redis: the server does not return a script's numbers as integers, as Redis does", driver.ErrRefused)
	case error:
		return answer{}, redisconn.Classify(result)
	case []any:
		if len(result) != 4 {
			break
		}
		token, _ := result[0].(int64)
		recheck, _ := result[1].(int64)
		holder, _ := result[2].(string)
		ahead, _ := result[3].(string)
		if token == 0 {
			return answer{Status: driver.Status{State: driver.Busy, Holder: holder}}, nil
		}
		return answer{Status: driver.Status{Token: token, Recheck: time.Duration(recheck) * time.Microsecond, Holder: holder, Ahead: ahead}}, nil
	}
	return answer{}, fmt.Errorf("redis: unexpected reply %v", result)
}
