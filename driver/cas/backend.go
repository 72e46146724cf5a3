// Package cas builds a whole baton store on anything that can compare and swap:
// the queue with every mode, MinHold, handles and stored responses.
//
// A name's queue is one record. A client's pending calls on a name share one
// swap, and waiters look without writing. Leases go by the store's clock, taken
// at its worst within its precision.
package cas

import (
	"context"
	"errors"
	"time"
)

// A Backend keeps records under keys. It is safe for concurrent use, makes one
// attempt for each call, and returns by the context's deadline. Its errors mean
// what they mean for a [driver.Driver]. After a [driver.NotNow] it gets no call for
// as long as that asks, except for holders' renewals.
//
// A key has up to 140 lower-case ASCII letters, digits and hyphens, and neither
// begins nor ends with a hyphen. A body is UTF-8 text, and no two are equal.
type Backend interface {
	// Load returns the record as it is after every write that has been
	// confirmed to anyone. One that does not exist has no Version.
	Load(ctx context.Context, key string) (Record, Clock, error)

	// Swap makes the write if the record still has the write's Version, or
	// does not exist and that is empty. It returns the new version. Otherwise
	// it fails with [ErrConflict]. A Backend should not send a write twice. If
	// a proxy does, the conflict is seen through unless five other writes follow at once.
	Swap(ctx context.Context, w Write) (version string, now Clock, err error)

	// List returns the records whose keys begin with prefix, in any order.
	// It may give their Size in place of their Body and Version.
	List(ctx context.Context, prefix string) ([]Record, Clock, error)
}

// A Deleter is a Backend that can delete conditionally. Without it, a small
// record stays for each name that was ever used, and so do expired responses.
type Deleter interface {
	// Delete removes the record if it still has this version, and otherwise
	// does nothing or fails. No later record of the key may get that version.
	Delete(ctx context.Context, key, version string) error
}

// A Sweeper is a Deleter that can find the records that may go without reading the others.
type Sweeper interface {
	// Stale returns a few of the records whose [Write.Needed] is before t or is not
	// known to it. next is the page to ask for then, or empty after the last.
	Stale(ctx context.Context, t time.Time, page string) (records []Record, next string, err error)
}

// A Watcher is a Backend that can tell of changes, so that waiters need not poll.
type Watcher interface {
	// Watch calls changed once it is watching the record, and after each
	// change from then on, until ctx ends or it fails. changed does not block.
	Watch(ctx context.Context, key string, changed func()) error
}

// ErrConflict says that a record was changed since it was read.
var ErrConflict = errors.New("the record has changed")

// A Record is what a Backend keeps under a key.
type Record struct {
	Key     string // set by List
	Version string
	Body    []byte
	Size    int // of the body, if List leaves that out
}

// A Write is a new body for a record.
type Write struct {
	Key     string
	Version string // the one that it replaces, or empty to create the record
	Body    []byte
	Holder  string // who holds the lock, as printable text for a store that can show it

	// Needed is the store's time up to which the record must stay, for a [Sweeper].
	Needed time.Time
}

// A Clock is a reading of the store's clock: at some moment during the call, it
// showed at least Time and at most Time plus Precision. For the Date header of
// HTTP, the precision is a second.
type Clock struct {
	Time      time.Time
	Precision time.Duration

	// Written is the store's own stamp of the record's latest write, with the same
	// precision. For [Config.CheckClock], Load sets it, and Swap does if it can.
	Written time.Time
}

// A Config describes a Backend. Zero fields take their defaults.
type Config struct {
	// MaxBody is the largest body in bytes that the Backend can keep; by
	// default 16 MiB, which fits every response. It also bounds a queue,
	// though never above 1 MiB. A claim takes 160 bytes and its owner label.
	MaxBody int

	// Poll is the longest pause between a client's looks at a name for which
	// it has waiters, while no watch is open. The default is half a second.
	Poll time.Duration

	// CheckClock says that a Clock's Time may come from a proxy, as the Date header
	// of HTTP may. A client then compares it with the stamp of a write of its own.
	// Where the two disagree, a lease ends only when both say so.
	CheckClock bool
}
