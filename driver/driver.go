// Package driver is the contract between package baton and a store.
//
// A store keeps one first-in, first-out queue of claims for each name. A claim
// holds when the live claims ahead of it allow: an exclusive claim when there
// are none, a shared claim when all are shared, and a counted claim when all
// are counted and they are fewer than its own limit.
//
// Waiting, retries, renewal and the detection of loss are done by package
// baton, so a driver makes one attempt per call. Package drivertest checks a
// driver against this contract.
package driver

import (
	"context"
	"errors"
	"time"
)

// A Driver is one client of a store. It is safe for concurrent use, also for
// several calls about one claim.
//
// Every call returns soon after its own context's deadline, and need not notice
// an earlier cancellation. An error that matches [ErrInvalid], [ErrRefused] or
// [errors.ErrUnsupported] says that nothing happened and that a retry is
// useless. Any other error means that the outcome is unknown, and the call may
// be sent again. No error contains a password.
type Driver interface {
	// Features says what the store can do. It makes no request.
	Features() Features

	// Enqueue puts the claim at the end of its name's queue, with a token
	// above every earlier token of that name. It never waits for its turn.
	// If a live claim has this ID already, Enqueue acts as Renew.
	//
	// It reports Busy, and leaves nothing behind, when the claim would have
	// to wait and either Try is set or the store has no queue.
	Enqueue(ctx context.Context, c Claim) (Status, error)

	// Renew restarts the lease of a live claim and reports where it stands.
	// For a claim that has lapsed or was released, now or with a delay, it
	// changes nothing and reports Gone.
	//
	// It is called every few seconds, whatever the TTL, and must hear from the
	// store each time. A read will do while 2/3 of the lease is left.
	Renew(ctx context.Context, c Claim) (Status, error)

	// Release removes a claim and notifies the claims that hold as a result.
	// It is no error if the claim is not there, unless r.Strict is set.
	Release(ctx context.Context, r Release) error

	// List returns live claims. Those of one name are in queue order; the
	// names may come in any order.
	List(ctx context.Context, q Query) ([]Entry, error)

	// Close stops the driver's goroutines and closes the connections that it
	// opened itself. Claims are left to lapse: their holders may need the
	// rest of the lease to stop.
	Close() error
}

// Errors after which nothing has happened in the store. Drivers wrap them, as
// in fmt.Errorf("%w URL: no host", driver.ErrInvalid).
var (
	// ErrInvalid marks a bad URL, option or argument.
	ErrInvalid = errors.New("invalid")
	// ErrRefused marks a refusal that needs a person: a wrong password,
	// missing rights, a corrupt file, data in an unknown format.
	ErrRefused = errors.New("store refused")
)

// A NotNow is the error of a store that is up but turns a request away for the
// moment: it throttles, has no connection free, or rejects a login that it has
// taken before. The request is sent again, also during [Open].
type NotNow struct {
	After time.Duration // how long the store asks to be left alone; zero if it does not say
	Err   error         // what it said
}

func (e *NotNow) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *NotNow) Unwrap() error { return e.Err }

// ErrGone answers a strict [Release] of a claim that was not live.
var ErrGone = errors.New("the claim is gone")

// Features lists the optional parts of the contract. Package baton does not
// ask a driver for a feature that it lacks.
type Features struct {
	Fair    bool // waiting claims are queued, and served in token order
	Shared  bool // claims may be Shared
	Counted bool // claims may be Counted
	MinHold bool // Release.After is honoured

	StrictRelease bool // Release.Strict is honoured
	Revoke        bool // Release.Revoke, After and Strict are honoured, and with MinHold also Claim.Keep
	GrantTime     bool // a holder's Entry.Since is the time of its grant

	// Handles says that a hold can pass to another client. Unless the driver
	// is a [Mover], that client simply calls Renew.
	Handles bool

	// KeepsNames says that something stays in the store, for good, for each name
	// that was ever locked. Code that makes names up should then reuse them.
	KeepsNames bool
}

// A Mode says which other claims a claim can hold beside.
type Mode uint8

// The modes. Stores keep these numbers, so they never change.
const (
	Exclusive Mode = 0
	Shared    Mode = 1
	Counted   Mode = 2
)

// String returns "exclusive", "shared" or "counted".
func (m Mode) String() string {
	switch m {
	case Shared:
		return "shared"
	case Counted:
		return "counted"
	default:
		return "exclusive"
	}
}

// A Claim is one request for a lock. Every call about it gets the same values,
// except for Held, Keep, More and Cargo.
type Claim struct {
	Name  string // 1 to 512 bytes of UTF-8, NUL included; compared byte for byte
	ID    string // 32 lower-case hex digits, of which at least the first 24 are random
	Mode  Mode
	Limit int    // for Counted, from 1 to 2^31-1; otherwise 0
	Owner string // a label of up to 256 bytes of UTF-8
	Try   bool   // join the queue only to hold at once

	// Held is set when Renew is called for a claim that has been granted. The
	// driver may then report Holding for a live claim without reading the
	// queue, and should serve the call before others.
	Held bool

	// TTL is the lease to ask for, in whole milliseconds. A claim lapses
	// when that long has passed on the store's clock without a renewal.
	// Where the store ties leases to a session that outlives the claim, the
	// driver itself removes the claim then, and keeps trying until the store
	// confirms it or the session has expired.
	TTL time.Duration

	// Keep is what remains of a holder's MinHold, in whole milliseconds, or zero.
	// It is set only with Held. The claim then lapses no sooner than that,
	// whatever becomes of its client. A Release still removes or shortens it.
	Keep time.Duration

	// More is set only for a [Starter]. It says that another StartEnqueue for the
	// name follows at once, and that both are best sent in one request.
	More bool

	// Cargo is set only for a [Carrier], and only in Enqueue.
	Cargo *Cargo

	// Notify tells the claim's client that something changed. A driver may
	// call it from the moment Enqueue begins, from any goroutine, but not
	// while holding a lock that its methods take. It does not block and is
	// never nil. Notices may be lost, late or repeated.
	//
	// A driver may keep it until it has reported Busy or Gone for the claim,
	// or until Release or Close is called. A store with no queue may keep it
	// after Busy too: a hint then ends the pause before a new claim.
	Notify func(Notice)
}

// A State is where a claim stands.
type State uint8

// The states.
const (
	Waiting State = iota // in the queue, behind a claim that blocks it
	Holding              // in the queue, and allowed by all claims ahead
	Busy                 // not added, because another claim is in the way
	Gone                 // lapsed or released
)

// String returns the state's name in lower case.
func (s State) String() string {
	return [...]string{"waiting", "holding", "busy", "gone"}[s]
}

// A Status is the store's confirmed answer about a claim.
type Status struct {
	State State

	// Token is the claim's ticket number, above zero and fixed for its life.
	// It is set for Waiting and Holding.
	Token int64

	// Lease is how long the claim is sure to live, counted from the moment
	// the call began. It is set for Waiting and Holding. It is the TTL,
	// unless the store gave less or the driver relies on a recent renewal;
	// then at least 2/3 of what the store gives is left.
	Lease time.Duration

	// Provisional says that Lease was cut short because a server that could
	// take over has not confirmed the call. A later call may give the whole.
	Provisional bool

	// Recheck is when to ask again, counted from the reply, if no notice
	// comes: no later than the first moment at which a claim ahead can lapse
	// unannounced. Zero means that the regular renewals are enough. A store
	// with no queue sets it with Busy, as the pause before a new claim.
	Recheck time.Duration

	// Holder is the owner label of the claim at the head of the queue, for
	// Waiting and Busy, if the driver knows it without an extra request.
	Holder string

	// Ahead is the ID of the live claim directly ahead, for Waiting, if the
	// driver knows it. If that is an exclusive hold of the same Locker, this
	// claim holds from its Unlock on, so set it only in a reply that is as
	// durable as a grant. A later reply need not repeat it.
	Ahead string

	// Grace is set, at least for Waiting and Holding, while the store may have forgotten
	// claims whose holders are still at work. The driver only reports it.
	// Package baton keeps the holds that it has, and begins no new one.
	Grace *Grace

	// Found answers a claim's [Cargo], if there was something to find.
	Found *Found
}

// A Grace is the wait after a store may have forgotten claims.
type Grace struct {
	Left   time.Duration // counted from the reply
	Reason string        // for a person, as in "redis: the server has just started"
}

// Error says why nothing is granted, and for how long.
func (g *Grace) Error() string {
	return g.Reason + ", so nothing new is granted for another " + g.Left.Round(time.Millisecond).String()
}

// A Notice is news about a claim that comes between calls.
//
// The zero Notice is a hint: it makes a waiting claim ask again.
//
// Holding, with the claim's token, grants the lock without another request.
// It may be sent only if the grant is as durable as one in a reply would be.
//
// Gone ends a hold at once, instead of at its next renewal.
//
// Ahead, with the claim's token, and Grace report those fields of a [Status]
// between replies. They wake nobody.
type Notice struct {
	State State
	Token int64
	Ahead string
	Grace *Grace
}

// A Release names a claim to remove.
type Release struct {
	Name string
	ID   string // from a Claim or an Entry, so it may be another client's

	// After, if above zero, keeps a live claim in place for exactly that
	// long, be it more or less than its lease, whether or not its client
	// lives. The claim can no longer be renewed, but a Release without After
	// still removes it. The next waiter gets a hint, to learn the new time.
	//
	// A claim that was released with After is still live: another After sets
	// its time anew.
	After time.Duration

	// Revoke makes After an upper limit, for a claim whose holder may be at work:
	//
	//   - A claim that is not released yet can no longer be renewed, and stays for
	//     After, or until it would have lapsed if that is sure to be sooner.
	//   - A released claim is removed if it is sure that more than After remains, for
	//     then it stays only for its MinHold. Otherwise it is left as it is.
	//   - Another library's claim is removed, since its holder cannot be told.
	//
	// So the call can be repeated, with Strict, until the claim has gone.
	Revoke bool

	// More says that the Locker has handed the lock on, and that the next release of the
	// name is likely to follow at once. A driver may wait a millisecond to send both together.
	More bool

	// Strict asks for [ErrGone] if the claim had lapsed or been removed before
	// this call. A driver that sent the request twice and cannot tell whether
	// its own first copy removed the claim returns nil.
	Strict bool

	// Cargo is set only for a [Carrier], and never with After.
	Cargo *Cargo
}

// A Query selects names.
type Query struct {
	Prefix string // literal bytes, not a pattern; empty for all names
	Exact  bool   // only the name that equals Prefix, and without scanning others

	// Holders lets the driver leave out the waiting claims, to read less.
	Holders bool
}

// An Entry is a claim as List shows it. What a store cannot know, as about a
// foreign client's claim, is left zero.
type Entry struct {
	Name    string
	ID      string // anything that Release accepts for this claim
	State   State  // Waiting or Holding
	Mode    Mode
	Limit   int
	Token   int64
	Owner   string
	Since   time.Time // when it began to hold if the store records that, or else joined the queue
	Expires time.Time // when it lapses unless renewed; zero if unknown or never

	Released bool // it stays only for the After of its Release
}
