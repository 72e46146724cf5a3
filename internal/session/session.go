// Package session runs queues of claims on a store whose leases belong to
// sessions and not to single claims: ZooKeeper and etcd.
//
// A client keeps one session for each TTL, and its claims share that session's
// renewals. A session can so outlive a claim, and the client must end the claim
// itself: when it was not renewed, and when its removal went unconfirmed.
//
// A claim is sent to the store at most once. If the reply is lost, the claim is
// looked for by its ID, and counts as gone if it is not found.
package session

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/driver"
)

// ErrExpired says that the store has ended a session, and its claims with it.
var ErrExpired = errors.New("the session has expired")

// A Session is what a store supplies. It is safe for concurrent use, and any of
// its calls may return [ErrExpired].
type Session interface {
	// Timeout is how long the store keeps the session without a renewal.
	Timeout() time.Duration

	// Renew returns a time until which the session is sure to live. That is at
	// least 2/3 of Timeout after the call began.
	Renew(ctx context.Context) (time.Time, error)

	// Add puts a node for the claim at the end of its queue.
	Add(ctx context.Context, c driver.Claim) (View, error)

	// Look finds a claim that Add was called for.
	Look(ctx context.Context, p Probe) (View, error)

	// Await returns nil once the node with this key is gone.
	Await(ctx context.Context, key string) error

	// Remove removes a claim's node, which has this key unless key is empty.
	Remove(ctx context.Context, r driver.Release, key string) error

	// Close frees what the client keeps for the session. It may end the
	// session in the store only if empty is set.
	Close(empty bool)
}

// A Ticket is what the store gave a claim.
type Ticket struct {
	Key   string // of its node
	Token int64
}

// A Probe asks where a claim stands.
type Probe struct {
	driver.Claim
	Ticket       // zero if the reply to Add was lost
	Holding bool // it held before, so nothing ahead matters any more
	Woken   bool // a node ahead has gone, and the question is only who is next
}

// A View is a claim's place in its queue. The zero View says that it has none.
type View struct {
	Ticket
	// Ahead is in queue order. It may be cut to the nearest node for an
	// exclusive claim, and to the nearest Limit nodes for a counted one.
	Ahead  []Node
	Holder string // the owner label at the head of the queue, if known
}

// A Node is a claim that is ahead of another.
type Node struct {
	Key  string
	Mode driver.Mode
}

// blockers returns nodes of which at least one must go before the claim can
// hold, and none if it holds. The nearest are chosen, so that a release does not
// wake the whole queue.
func blockers(c driver.Claim, ahead []Node) []Node {
	for i := len(ahead) - 1; i >= 0; i-- {
		if c.Mode == driver.Exclusive || ahead[i].Mode != c.Mode {
			return ahead[i : i+1]
		}
	}
	if c.Mode == driver.Counted && len(ahead) >= c.Limit {
		return ahead[len(ahead)-c.Limit:]
	}
	return nil
}

// Left is the time from now to t by the monotonic or the wall clock, whichever
// says less, since the first stops while a machine sleeps.
func Left(t, now time.Time) time.Duration {
	return min(t.Sub(now), t.Round(0).Sub(now.Round(0)))
}

// refused reports whether an error says that nothing happened.
func refused(err error) bool {
	return errors.Is(err, driver.ErrRefused) || errors.Is(err, driver.ErrInvalid)
}
