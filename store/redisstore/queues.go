package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit"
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
	//go:embed lua/cargo.lua
	cargoLua string
	//go:embed lua/apply.lua
	applyLua string

	applyScript = redisconn.NewClaimScript(formatLua + loneLua + bucketLua + queueLua + cargoLua + applyLua)
)

const (
	batchSize = 96 // at most 255: a bucket's count is sent as a byte
	lanes     = 3  // the client prepares batches while the server runs one
)

// An answer is the script's reply to one call.
type answer struct {
	driver.Status
	again bool // the script ran out of time, and the call must be repeated

	noBucket bool // the claim was not added, since its bucket is absent

	// Of a release: the claim was not live, or it was and the script ran out of time.
	missing, found bool
}

type pending = batch.Call[call, answer]

// queues is the driver for baton's own layout.
type queues struct {
	conn     *redisconn.Conn
	guard    *failover.Guard
	values   values
	workers  *storekit.Workers
	client   string // names this client's channel
	keys     [buckets]string
	listener *listener
	sweeper  sweeper

	// A script can touch every bucket of one server, but only one of a Cluster.
	together batch.Batcher[call, answer]
	apart    [buckets]batch.Batcher[call, answer]
	sharded  atomic.Bool
}

func newQueues(conn *redisconn.Conn, guard *failover.Guard) lockDriver {
	q := &queues{conn: conn, guard: guard, values: newValues(conn, guard), workers: storekit.NewWorkers(), client: rand.Text()[:clientSize]}
	conn.Namespace = conn.Prefix + namespace
	q.listener = &listener{conn: conn, workers: q.workers, channel: conn.Prefix + channelPrefix + q.client}
	q.sweeper.q = q
	guard.OnGrace = func(g *driver.Grace) { q.listener.board.NotifyAll(driver.Notice{Grace: g}) }
	q.sharded.Store(conn.IsCluster())
	q.together = batch.Batcher[call, answer]{Send: q.send, Size: batchSize, Places: (*call).places, Lanes: lanes, Urgent: (*call).urgent, More: (*call).more, Key: (*call).key}
	for i := range buckets {
		q.keys[i] = conn.Prefix + bucketKey(i)
		q.apart[i] = batch.Batcher[call, answer]{Send: q.send, Size: batchSize, Lanes: 1, Urgent: (*call).urgent, More: (*call).more, Key: (*call).key}
	}
	return q
}

func (q *queues) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true, StrictRelease: true, Revoke: true, GrantTime: true, Handles: true}
}

func (q *queues) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return q.ask(ctx, q.expect(c), c)
}

func (q *queues) StartEnqueue(ctx context.Context, c driver.Claim, done func(driver.Status, error)) {
	if err := checkID(c); err != nil {
		done(driver.Status{}, err)
		return
	}
	k := q.newCall(q.expect(c), c)
	batcher, err := q.batcherOf(&k)
	if err != nil {
		done(driver.Status{}, err)
		return
	}
	batcher.Start(ctx, k, func(a answer, err error) {
		switch {
		case q.mustRepeat(batcher, a, err):
			q.StartEnqueue(ctx, k.Claim, done)
		case err == nil && a.noBucket:
			go func() {
				a, err := q.makeBucket(ctx, k)
				done(q.status(k.ID, a, err))
			}()
		default:
			done(q.status(k.ID, a, err))
		}
	})
}

func (q *queues) newCall(op byte, c driver.Claim) call {
	if op != opTry && op != opRelease {
		c.Cargo = nil
	}
	return call{Claim: c, op: op, bucket: bucketOf(c.Name), mayMake: !q.guard.TakesRollCalls()}
}

// makeBucket repeats a call that found no bucket, once it is known whether claims went with it.
func (q *queues) makeBucket(ctx context.Context, k call) (answer, error) {
	if err := q.guard.AllowCreation(ctx, q.keys[k.bucket]); err != nil {
		return answer{}, err
	}
	k.mayMake = true
	return q.do(ctx, k)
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
	defer q.guard.Disown(c.ID)
	return q.Renew(ctx, c)
}

func (q *queues) Attach(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	c.Held = false // for this client, the hold begins now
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
	a, err := q.do(ctx, q.newCall(op, c))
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
	op := opRelease
	if r.Revoke {
		op = opRevoke
	}
	if len(r.ID) == idSize {
		a, err = q.do(ctx, q.newCall(op, driver.Claim{Name: r.Name, ID: r.ID, TTL: max(r.After, 0), Cargo: r.Cargo}))
	}
	if errors.Is(err, errSharded) {
		return q.releaseApart(ctx, r)
	}
	if err == nil && a.missing && r.Strict {
		return driver.ErrGone
	}
	return err
}

func (q *queues) Close() error {
	q.guard.Close()
	q.workers.Stop()
	return nil
}

func (q *queues) do(ctx context.Context, k call) (answer, error) {
	for found := false; ; {
		batcher, err := q.batcherOf(&k)
		if err != nil {
			return answer{}, err
		}
		a, err := batcher.Do(ctx, k)
		if err == nil && a.noBucket {
			return q.makeBucket(ctx, k)
		}
		found = found || a.found
		if !q.mustRepeat(batcher, a, err) {
			a.missing = a.missing && !found
			return a, err
		}
		if err == nil { // the bucket is there, so its next absence would be a new loss
			k.mayMake = !q.guard.TakesRollCalls()
		}
	}
}

func (q *queues) batcherOf(k *call) (*batch.Batcher[call, answer], error) {
	switch {
	case !q.sharded.Load():
		return &q.together, nil
	case k.Cargo != nil:
		return nil, errSharded
	}
	return &q.apart[k.bucket], nil
}

func (q *queues) mustRepeat(from *batch.Batcher[call, answer], a answer, err error) bool {
	if err != nil && from == &q.together && errors.Is(err, redisconn.ErrCrossSlot) {
		q.sharded.Store(true)
		return true
	}
	return err == nil && a.again
}
