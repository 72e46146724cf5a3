// Package failover finds out whether a write to Redis counts, and whether the server
// may have forgotten claims in a failover, a restart or a flush. It records such a
// loss on the server, so that all clients see it. Package baton does the waiting.
package failover

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

// A Guard sends the writes of one client.
type Guard struct {
	conn      *redisconn.Conn
	claims    liveClaims
	primaries sync.Map // by address

	life  context.Context // of the subscriptions
	close context.CancelFunc

	// OnGrace, if set before the first call, is told of each wait that any reply reveals.
	OnGrace func(*driver.Grace)
}

// New returns a Guard that keeps its record under the Conn's namespace.
func New(conn *redisconn.Conn) *Guard {
	g := &Guard{conn: conn, claims: liveClaims{byID: map[string]liveClaim{}}}
	g.life, g.close = context.WithCancel(context.Background())
	return g
}

// A Need is how much a write must be checked.
type Need uint8

// The needs, from the least.
const (
	// Nothing is for a write that a failover may forget, as a plain release.
	Nothing Need = iota
	// Replicas waits for them. The script must be safe to repeat, and must write
	// each time: WAIT covers only this connection's writes.
	Replicas
	// Inspection also asks the server who it is, however lately it has said so.
	Inspection
)

// A Write is one run of a script.
type Write struct {
	Script *redisconn.Script
	Keys   []string
	Args   []any
	Need   Need
	Lease  time.Duration // the longest TTL among its calls

	Begins  bool // the answer to one of its calls can begin a hold
	Lasting int  // so many of its first keys stay for good, and are made only after [Guard.AllowCreation]

	// Read, if set, takes in the script's reply, which has an element for each of its
	// Calls and may have more. It is called also if the write was not confirmed.
	Read  func(results []any, repeated bool) Report
	Calls int
}

// A Report is what a script's reply shows.
type Report struct {
	Claims []Outcome
	// KeyAbsent says that a key was not there which normally stays for good.
	KeyAbsent bool
}

// An Outcome is what has become of one claim.
type Outcome struct {
	ID    string
	Key   string // where it is kept; empty if it is another client's
	Fate  Fate
	Lease time.Duration // of a Live one
}

// A Fate says whether a claim is in the store.
type Fate uint8

// The fates.
const (
	Live    Fate = iota
	Ended        // it was removed, refused or passed on, as the client asked
	Missing      // it was not there; it may have lapsed or been broken
	Wiped        // it was not there, and neither was its key, which normally stays
)

// A Verdict is what a write may be used for.
type Verdict struct {
	// Read says that the calls have their answers, also beside an error.
	Read bool
	// Grace is set while leases that the server has forgotten may still run.
	Grace *driver.Grace
	// Alone says that no other server can take over from this one with an
	// older state, as far as is known.
	Alone bool
	// Stale says that a roll call overtook the reply, and may have missed its new claims.
	// The calls that can begin a hold must be sent again.
	Stale bool

	limit time.Duration // if above zero, the longest lease that the write is good for
}

// do runs a write and takes in what its reply shows.
func (g *Guard) do(ctx context.Context, w Write) (Verdict, error) {
	sent, check := time.Now(), &confirmation{guard: g, need: w.Need, lease: w.Lease}
	reply, err := g.conn.RunChecked(ctx, check, w.Script, w.Keys, w.Args...)
	if reply.Cmd == nil {
		return Verdict{}, err
	}
	if w.Read == nil {
		return check.verdict, err
	}
	results, _ := reply.Slice()
	if len(results) < w.Calls {
		return Verdict{}, cmp.Or(err, fmt.Errorf("redis: %d replies to %d calls", len(results), w.Calls))
	}
	report := w.Read(results, reply.Repeated)
	missing, wiped := g.claims.lost(report.Claims, sent)
	if wiped {
		check.forgot.Store(new(time.Now()))
	}
	if wiped || (missing || report.KeyAbsent) && !check.inspected {
		check = check.again(ctx, w.Keys[0], err == nil)
	}
	// Only now, or the inspection would take the new claims for flushed ones.
	g.claims.update(check.primary, report.Claims, sent, check.inspected)
	check.verdict.Read = true
	return check.verdict, err
}

// again follows a write whose reply hints at a loss of data. It asks the server at once
// if it can, since the client may make no further call and others must learn of a loss.
func (f *confirmation) again(ctx context.Context, key string, reachable bool) *confirmation {
	f.distrust()
	if reachable {
		next := &confirmation{guard: f.guard, need: Inspection}
		if _, err := f.guard.conn.DoChecked(ctx, next, key, "ping"); err == nil {
			next.verdict.limit = f.verdict.limit // replicas confirm a ping without having the write
			return next
		}
	}
	return &confirmation{primary: f.primary, verdict: Verdict{Grace: notYet("redis: the server may have lost its data"), limit: f.verdict.limit}}
}

// Disown forgets a claim that has passed to another client.
func (g *Guard) Disown(id string) {
	g.claims.update(nil, []Outcome{{ID: id, Fate: Ended}}, time.Now(), false)
}

// HasClaims reports whether the client knows of a live claim.
func (g *Guard) HasClaims() bool { return g.claims.any() }

func (g *Guard) primaryOf(node *redis.Client) *primary {
	p, ok := g.primaries.Load(node.Options().Addr)
	if !ok {
		p, _ = g.primaries.LoadOrStore(node.Options().Addr, &primary{turn: make(chan struct{}, 1)})
	}
	return p.(*primary)
}

// notYet is a wait of unknown length, after which a waiter asks again.
func notYet(reason string) *driver.Grace {
	return &driver.Grace{Left: 100 * time.Millisecond, Reason: reason}
}
