package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/batch"
	"github.com/baton/baton/internal/redisconn"
)

var (
	//go:embed lua/format.lua
	formatLua string
	//go:embed lua/bucket.lua
	bucketLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/apply.lua
	applyLua string

	applyScript = redisconn.NewScript(formatLua + bucketLua + queueLua + applyLua)
)

const (
	batchSize = 96 // at most 255: a bucket's count is sent as a byte
	lanes     = 3  // the client prepares batches while the server runs one
)

// An answer is the script's reply to one call.
type answer struct {
	driver.Status
	again bool // the script ran out of time, and the call must be repeated
}

type pending = batch.Call[call, answer]

// queues is the driver for baton's own layout.
type queues struct {
	conn     *redisconn.Conn
	client   string // names this client's channel
	keys     [buckets]string
	listener *listener

	// A script can touch every bucket of one server, but only one of a Cluster.
	together batch.Batcher[call, answer]
	apart    [buckets]batch.Batcher[call, answer]
	sharded  atomic.Bool
}

func newQueues(conn *redisconn.Conn) *queues {
	q := &queues{conn: conn, client: rand.Text()[:clientSize]}
	q.listener = newListener(conn, channelPrefix+q.client)
	q.sharded.Store(conn.IsCluster())
	q.together = batch.Batcher[call, answer]{Send: q.send, Size: batchSize, Lanes: lanes}
	for i := range buckets {
		q.keys[i] = bucketKey(i)
		q.apart[i] = batch.Batcher[call, answer]{Send: q.send, Size: batchSize, Lanes: 1}
	}
	return q
}

func (q *queues) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true}
}

func (q *queues) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	if c.Try {
		return q.ask(ctx, opTry, c)
	}
	q.listener.board.Add(c)
	return q.ask(ctx, opEnqueue, c)
}

func (q *queues) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return q.ask(ctx, opRenew, c)
}

func (q *queues) ask(ctx context.Context, op byte, c driver.Claim) (driver.Status, error) {
	if len(c.ID) != idSize {
		return driver.Status{}, fmt.Errorf("%w claim ID %q: it must be %d hex digits", driver.ErrInvalid, c.ID, idSize)
	}
	st, err := q.do(ctx, op, c)
	if err != nil {
		return driver.Status{}, err
	}
	if st.Token != 0 {
		st.Lease = c.TTL
	}
	if st.State == driver.Waiting {
		q.listener.start()
	} else {
		q.listener.board.Remove(c.ID)
	}
	return st, nil
}

func (q *queues) Release(ctx context.Context, r driver.Release) error {
	q.listener.board.Remove(r.ID)
	if len(r.ID) != idSize {
		return nil // no such claim is there
	}
	_, err := q.do(ctx, opRelease, driver.Claim{Name: r.Name, ID: r.ID, TTL: max(r.After, 0)})
	return err
}

func (q *queues) Close() error {
	q.listener.close()
	return nil
}

func (q *queues) do(ctx context.Context, op byte, c driver.Claim) (driver.Status, error) {
	k := call{c, op, bucketOf(c.Name)}
	for {
		batcher := &q.together
		if q.sharded.Load() {
			batcher = &q.apart[k.bucket]
		}
		a, err := batcher.Do(ctx, k)
		switch {
		case err != nil && batcher == &q.together && redis.HasErrorPrefix(err, "CROSSSLOT"):
			q.sharded.Store(true) // a Cluster behind one address, as some providers run it
		case err != nil || !a.again:
			return a.Status, err
		}
	}
}

// arguments sorts the calls by bucket and lays them out for lua/apply.lua.
func (q *queues) arguments(calls []*pending) (keys []string, args []any) {
	slices.SortStableFunc(calls, func(a, b *pending) int { return a.In.bucket - b.In.bucket })
	most := min(len(calls), buckets)
	keys, args = make([]string, 0, most), make([]any, 1, 1+most+len(calls))
	packed, fields := make([]byte, 0, 96*len(calls)), make([]string, len(calls))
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
	if confirm {
		run = q.conn.Commit
	}
	reply, err := run(ctx, applyScript, keys, args...)
	if confirm {
		q.listener.trusted.Store(err == nil && reply.Alone && !q.sharded.Load())
	}
	if err != nil {
		return err
	}
	results, err := reply.Slice()
	if err != nil || len(results) != len(calls) {
		return fmt.Errorf("redis: %d replies to %d calls", len(results), len(calls))
	}
	for i, c := range calls {
		if c.Out, c.Err = readAnswer(results[i]); c.Out.State == driver.Holding && reply.Grace != nil {
			c.Err = reply.Grace
		}
	}
	return nil
}

func readAnswer(result any) (answer, error) {
	switch result := result.(type) {
	case int64:
		if result > 0 {
			return answer{Status: driver.Status{State: driver.Holding, Token: result}}, nil
		}
		return answer{Status: driver.Status{State: driver.Gone}, again: result < 0}, nil
	case error:
		return answer{}, redisconn.Classify(result)
	case []any:
		if len(result) != 3 {
			break
		}
		token, _ := result[0].(int64)
		recheck, _ := result[1].(int64)
		holder, _ := result[2].(string)
		if token == 0 {
			return answer{Status: driver.Status{State: driver.Busy, Holder: holder}}, nil
		}
		return answer{Status: driver.Status{Token: token, Recheck: time.Duration(recheck) * time.Microsecond, Holder: holder}}, nil
	}
	return answer{}, fmt.Errorf("redis: unexpected reply %v", result)
}
