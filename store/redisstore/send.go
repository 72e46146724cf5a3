package redisstore

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/redisconn"
)

// arguments sorts the calls by bucket and lays them out for lua/apply.lua.
func (q *queues) arguments(calls []*pending) (bucketKeys []string, args []any) {
	slices.SortStableFunc(calls, func(a, b *pending) int { return a.In.bucket - b.In.bucket })
	most := min(len(calls), buckets)
	keys, args := make([]string, 0, most), make([]any, 1, 1+most+len(calls))
	size := 1
	for _, c := range calls {
		size += 80 + len(c.In.Owner) + c.In.cargoSize()
	}
	packed, fields := make([]byte, 1, size), make([]string, len(calls))
	count := 0 // where the bucket's number of calls stands
	for i, c := range calls {
		if i == 0 || c.In.bucket != calls[i-1].In.bucket {
			count = len(packed)
			keys, args, packed = append(keys, q.keys[c.In.bucket]), append(args, headerField), append(packed, 0, 0)
		}
		if packed[count]++; c.In.mayMake {
			packed[count+1] = 1
		}
		fields[i] = namePrefix + c.In.Name
		args, packed = append(args, &fields[i]), c.In.appendTo(packed, q.client)
		if c.In.Cargo != nil {
			packed = c.In.appendCargo(packed)
		}
	}
	packed[0] = byte(len(keys))
	args[0] = packed
	return keys, args
}

// send makes one script call of a batch.
func (q *queues) send(ctx context.Context, calls []*pending) error {
	growStack()
	w := failover.Write{Script: applyScript, Calls: len(calls)}
	w.Keys, w.Args = q.arguments(calls)
	w.Lasting, w.Keys = len(w.Keys), q.appendValueKeys(w.Keys, calls)
	for _, c := range calls {
		w.Need, w.Begins = max(w.Need, c.In.need()), w.Begins || c.In.begins()
		w.Lease = max(w.Lease, c.In.TTL)
	}
	w.Read = func(results []any, repeated bool) failover.Report { return q.read(calls, results, repeated) }
	q.sweeper.noteUse()
	verdict, err := q.guard.Do(ctx, w)
	if w.Need > failover.Nothing {
		q.listener.trusted.Store(err == nil && verdict.Alone && !q.sharded.Load())
	}
	if !verdict.Read {
		return err
	}
	for _, c := range calls {
		if err != nil && !c.In.counts(&c.Out) {
			c.Err = err
		} else if c.Out.Grace = verdict.Grace; c.Out.Token != 0 {
			c.Out.again = verdict.Stale && c.In.begins()
			verdict.SetLease(&c.Out.Status, c.In.TTL)
		}
	}
	return nil
}

// growStack makes room for a request while the stack is shallow and cheap to move. A new
// lane's goroutine would otherwise grow it twice, which adds a tenth to a lone lock's CPU time.
//
//go:noinline
func growStack() {
	var frame [4 << 10]byte
	runtime.KeepAlive(&frame)
}

// read gives the calls their answers. After those come the keys of the buckets that
// the server did not have.
func (q *queues) read(calls []*pending, results []any, repeated bool) failover.Report {
	absent := results[len(calls):]
	report := failover.Report{Claims: make([]failover.Outcome, 0, len(calls)), KeyAbsent: len(absent) > 0}
	for i, c := range calls {
		c.Out, c.Err = readAnswer(results[i])
		a, fate := &c.Out, failover.Ended
		a.missing = a.missing && !repeated
		switch {
		case c.Err != nil, a.noBucket, a.replays(), a.again && !a.found:
			continue
		case a.Token != 0:
			fate = failover.Live
		case c.In.op > opTry && len(absent) > 0 && slices.Contains(absent, any(q.keys[c.In.bucket])):
			fate = failover.Wiped
		case a.missing, c.In.op == opRenew, c.In.op == opRenewHeld:
			fate = failover.Missing
		}
		report.Claims = append(report.Claims, failover.Outcome{ID: c.In.ID, Key: q.keys[c.In.bucket], Fate: fate, Lease: c.In.TTL})
	}
	return report
}

// The script's replies that are no token. Zero is for a claim that is gone, and
// for a release that is done.
const (
	replyAgain = -1 - iota
	replyMissing
	replyUnfinished
	replyNoBucket
	_ // these two begin a list: a result was found, or a mark
	replyMarked
)

func readAnswer(result any) (answer, error) {
	switch result := result.(type) {
	case int64:
		if result > 0 {
			return answer{Status: driver.Status{State: driver.Holding, Token: result}}, nil
		}
		return answer{Status: driver.Status{State: driver.Gone}, again: result == replyAgain || result == replyUnfinished,
			missing: result == replyMissing, found: result == replyUnfinished, noBucket: result == replyNoBucket}, nil
	case string, float64:
		return answer{}, fmt.Errorf("%w: redis: the server does not return a script's numbers as integers, as Redis does", driver.ErrRefused)
	case error:
		return answer{}, redisconn.Classify(result)
	case []any:
		if len(result) == 3 {
			return readFound(result), nil
		}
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
