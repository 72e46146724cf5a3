// Package session runs queues of claims on a store whose leases belong to
// sessions and not to single claims: ZooKeeper and etcd.
//
// A client's claims with one TTL share a session and its renewals. A session can
// so outlive a claim, and the client must end the claim itself: when it was not
// renewed, and when its removal went unconfirmed.
//
// A claim is sent to the store at most once. If the reply is lost, the claim is
// looked for by its ID, and counts as gone if it is not found.
//
// Neither store can read a part of a queue in order. So a session reads a queue
// once, remembers it, and from then on asks only whether single nodes are still
// there. That is enough, because the nodes ahead of a claim only ever go.
package session

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// ErrExpired says that the store has ended a session, and its claims with it.
var ErrExpired = errors.New("the session has expired")

// A Session is what a store supplies. It is safe for concurrent use, and any of
// its calls may return [ErrExpired].
//
// A read may lag, but it shows only committed changes, and all that the session
// had written or read before the call.
type Session interface {
	// Timeout is how long the store keeps the session without a renewal.
	Timeout() time.Duration

	// Renew returns a time until which the session is sure to live. That is at
	// least 2/3 of Timeout after the call began. If the store no longer has what
	// it showed this client, on any session, Renew calls [Pool.NoteLoss] first.
	Renew(ctx context.Context) (time.Time, error)

	// Add puts a node for the claim at the end of its queue. If read is set, it
	// may also return the whole queue, as Queue would afterwards. After a final
	// error, or with the zero Node, the claim is not in the store.
	Add(ctx context.Context, c driver.Claim, read bool) (own Node, queue []Node, err error)

	// Find returns the node of a claim whose Add was not answered, or the zero
	// Node.
	Find(ctx context.Context, c driver.Claim) (Node, error)

	// Queue returns all of a name's nodes, in order.
	Queue(ctx context.Context, name string) ([]Node, error)

	// Check says what has become of each of these nodes. An urgent call is a
	// holder's, or decides who holds next.
	Check(ctx context.Context, keys []string, urgent bool) ([]Presence, error)

	// Confirm is Check for a holder's node, while Renew has not returned yet. So it
	// must not lag.
	Confirm(ctx context.Context, key string) (Presence, error)

	// Await returns nil once the node with this key is gone, and only then.
	Await(ctx context.Context, key string) error

	// Remove removes a claim's node, which has this key unless key is empty. It
	// returns [driver.ErrGone] if it is sure that the node had gone before.
	// It honours r.After and r.Revoke.
	Remove(ctx context.Context, r driver.Release, key string) error

	// Close frees what the client keeps for the session. It may end the
	// session in the store only if empty is set.
	Close(empty bool)
}

// A Node is a claim in the store.
type Node struct {
	Key   string
	ID    string
	Mode  driver.Mode
	Owner string // if known
	Token int64  // set by Add and Find

	// Place rises along a queue. No node lies between two whose places differ
	// by one.
	Place int64

	// Elsewhere is set if the node is known to be on another session.
	Elsewhere bool

	// Err is set for a node in an unknown format. Claims behind it get it.
	Err error
}

// A Presence says whether a node is in the store.
type Presence uint8

// The answers of Check.
const (
	Absent    Presence = iota
	Present            // and perhaps on this session
	Elsewhere          // on another session, or released with a delay
)

// Stall is how long checks wait for a request in flight before they get another. All
// share one connection, so this only spreads them over the time that a slow store takes.
func Stall(timeout time.Duration) time.Duration { return min(timeout, storekit.DefaultGrace) / 16 }
