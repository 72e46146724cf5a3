package driver

import (
	"context"
	"time"
)

// Responses is a store of values that expire. Packages once and idempotent
// keep results in it. A Driver that can keep them implements it too.
//
// Keys are 1 to 128 bytes of ASCII letters, digits and "-_:". Values are any
// bytes, from 1 byte to 8 MiB. Errors mean what they mean for a [Driver].
type Responses interface {
	// LoadResponse returns the value under key, or nil if there is none or
	// it has expired. A store that knows it has no room for a value fails in
	// place of returning nil.
	LoadResponse(ctx context.Context, key string) ([]byte, error)

	// SaveResponse keeps value under key for the given time, unless a live
	// value is there already, which is no error. Expired values are removed
	// from the store in time, also if their keys are never used again.
	SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error
}

// A Forgetter is a [Responses] that can remove a value.
type Forgetter interface {
	// ForgetResponse removes the value under key. It is no error if there is none.
	ForgetResponse(ctx context.Context, key string) error
}

// A Starter is a Driver that can enqueue without blocking its caller. It spares
// a goroutine for each claim that is granted at once.
type Starter interface {
	// StartEnqueue is Enqueue that returns at once. It calls done once with
	// the result, from any goroutine, possibly before it returns. done does
	// not block.
	StartEnqueue(ctx context.Context, c Claim, done func(Status, error))
}

// A Mover is a Driver that needs more than Renew to pass a hold to another
// client, because it keeps something for each claim: a session, or the token.
// Both calls are safe to repeat, and report Gone for a claim that is not live.
type Mover interface {
	// Detach is Renew after which the claim lives for its TTL whatever
	// becomes of this client, which forgets it.
	Detach(ctx context.Context, c Claim) (Status, error)

	// Attach is Renew of a claim with this token that some client detached.
	// Renew, Release and Detach then work on it, in any number of clients.
	Attach(ctx context.Context, c Claim, token int64) (Status, error)
}

// A GraceReporter is a Driver that can tell, once its [Opener] has returned, that
// the store has only just started and grants nothing yet. baton.Open sits that out.
type GraceReporter interface {
	// OpeningGrace returns the rest of that wait, or nil. It makes no request.
	OpeningGrace() *Grace
}

// An Examiner is a Driver that can check how its store is set up, for the
// command "baton doctor".
type Examiner interface {
	// Examine changes nothing. A check that the server refuses is Unknown.
	Examine(ctx context.Context) []Finding
}

// A Finding is the result of one check of a store.
type Finding struct {
	Check   string  // what was checked, such as "eviction"
	Verdict Verdict // how it turned out
	Detail  string  // what was seen and, for a Risk, what can go wrong
	Fix     string  // what to do about a Risk
}

// A Verdict classes a Finding.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Risk    Verdict = "risk"
	Unknown Verdict = "unknown"
)
