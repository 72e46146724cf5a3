package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/batch"
)

var (
	//go:embed lua/format.lua
	formatLua string
	//go:embed lua/lone.lua
	loneLua string
	//go:embed lua/bucket.lua
	bucketLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/apply.lua
	applyLua string

	applyScript = redisconn.NewClaimScript(formatLua + loneLua + bucketLua + queueLua + applyLua)
)

const (
	batchSize = 96 // at most 255: a bucket's count is sent as a byte
	lanes     = 3  // the client prepares batches while the server runs one
)

// An answer is the script's reply to one call.
type answer struct {
	driver.Status
	again bool // the script ran out of time, and the call must be repeated

	// Of a release: the claim was not live, or it was and the script ran out of time.
	missing, found bool
}

type pending = batch.Call[call, answer]

// queues is the driver for baton's own layout.
type queues struct {
	conn     *redisconn.Conn
	client   string // names this client's channel
	keys     [buckets]string
	listener *listener
	sweeper  sweeper

	// A script can touch every bucket of one server, but only one of a Cluster.
	together batch.Batcher[call, answer]
	apart    [buckets]batch.Batcher[call, answer]
	sharded  atomic.Bool
}

func newQueues(conn *redisconn.Conn) *queues {
	q := &queues{conn: conn, client: rand.Text()[:clientSize]}
	conn.Namespace, conn.Lasting = conn.Prefix+namespace, true
	q.listener = newListener(conn, conn.Prefix+channelPrefix+q.client)
	q.sweeper.q = q
	q.sharded.Store(conn.IsCluster())
	q.together = batch.Batcher[call, answer]{Send: q.send, Size: batchSize, Lanes: lanes, Urgent: (*call).urgent, Key: (*call).key}
	for i := range buckets {
		q.keys[i] = conn.Prefix + bucketKey(i)
		q.apart[i] = batch.Batcher[call, answer]{Send: q.send, Size: batchSize, Lanes: 1, Urgent: (*call).urgent, Key: (*call).key}
	}
	return q
}

func (q *queues) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true, StrictRelease: true, GrantTime: true, Handles: true}
}

func (q *queues) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return q.ask(ctx, q.expect(c), c)
}

func (q *queues) StartEnqueue(ctx context.Context, c driver.Claim, done func(driver.Status, error)) {
	if err := checkID(c); err != nil {
		done(driver.Status{}, err)
		return
	}
	k := call{c, q.expect(c), bucketOf(c.Name)}
	batcher := q.batcherOf(k.bucket)
	batcher.Start(ctx, k, func(a answer, err error) {
		if q.mustRepeat(batcher, a, err) {
			q.StartEnqueue(ctx, c, done)
			return
		}
		done(q.status(c.ID, a, err))
	})
}

// expect prepares for a new claim's wake-ups, and returns the kind of its call.
func (q *queues) expect(c driver.Claim) (op byte) {
	if c.Try {
		return opTry
	}
	q.listener.board.Add(c)
	return opEnqueue
}

func (q *queues) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	if c.Held {
		return q.ask(ctx, opRenewHeld, c)
	}
	return q.ask(ctx, opRenew, c)
}

func (q *queues) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	defer q.conn.Claims.Drop(c.ID)
	return q.Renew(ctx, c)
}

// Attach counts as a new grant: the hold may have ended on a primary whose
// successor does not know.
func (q *queues) Attach(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	c.Held = false
	st, err := q.ask(ctx, opRenewHeld, c)
	if err == nil && st.Token != token {
		return driver.Status{State: driver.Gone}, nil
	}
	return st, err
}

func checkID(c driver.Claim) error {
	if len(c.ID) != idSize {
		return fmt.Errorf("%w claim ID %q: it must be %d hex digits", driver.ErrInvalid, c.ID, idSize)
	}
	return nil
}

func (q *queues) ask(ctx context.Context, op byte, c driver.Claim) (driver.Status, error) {
	if err := checkID(c); err != nil {
		return driver.Status{}, err
	}
	a, err := q.do(ctx, op, c)
	return q.status(c.ID, a, err)
}

func (q *queues) status(id string, a answer, err error) (driver.Status, error) {
	if err != nil {
		return driver.Status{}, err
	}
	if a.State == driver.Waiting {
		q.listener.start()
	} else {
		q.listener.board.Remove(id)
	}
	return a.Status, nil
}

func (q *queues) Release(ctx context.Context, r driver.Release) error {
	q.listener.board.Remove(r.ID)
	a, err := answer{missing: true}, error(nil)
	if len(r.ID) == idSize {
		a, err = q.do(ctx, opRelease, driver.Claim{Name: r.Name, ID: r.ID, TTL: max(r.After, 0)})
	}
	if err == nil && a.missing && r.Strict {
		return driver.ErrGone
	}
	return err
}

func (q *queues) Close() error {
	q.sweeper.close()
	q.listener.close()
	return nil
}

func (q *queues) do(ctx context.Context, op byte, c driver.Claim) (answer, error) {
	k, found := call{c, op, bucketOf(c.Name)}, false
	for {
		batcher := q.batcherOf(k.bucket)
		a, err := batcher.Do(ctx, k)
		found = found || a.found
		if !q.mustRepeat(batcher, a, err) {
			a.missing = a.missing && !found
			return a, err
		}
	}
}

func (q *queues) batcherOf(bucket int) *batch.Batcher[call, answer] {
	if q.sharded.Load() {
		return &q.apart[bucket]
	}
	return &q.together
}

func (q *queues) mustRepeat(from *batch.Batcher[call, answer], a answer, err error) bool {
	if err != nil && from == &q.together && errors.Is(err, redisconn.ErrCrossSlot) {
		q.sharded.Store(true)
		return true
	}
	return err == nil && a.again
}
