package driver

import (
	"context"
	"time"
)

// A Swapper is a [Responses] that can change a short value on a condition. It keeps
// the marks of started work, which one run must never remove for another.
type Swapper interface {
	// SwapResponse keeps value under key for the given time, or removes the key's
	// value if value is nil. But if the key has a live value that is neither old
	// nor value, it changes nothing and returns that other value.
	//
	// Values have up to 1 KiB. The change is atomic, and as durable as a grant.
	SwapResponse(ctx context.Context, key string, old, value []byte, keep time.Duration) (other []byte, err error)
}

// A Carrier is a Driver whose calls can carry [Cargo], so that work which must run
// once costs two requests: one to look, lock and mark, and one to store and unlock.
// The values are those of its own [Responses].
type Carrier interface {
	Responses
	Swapper

	// Carries reports whether the store takes Cargo. It makes no request. A driver
	// that finds out later that it does not, as when the keys lie on different
	// shards, fails an Enqueue with [errors.ErrUnsupported] and reports false from then on.
	Carries() bool
}

// MaxCargo is the size of the largest result that travels with a claim. A larger one
// could hold up the renewals in the same request.
const MaxCargo = 16 << 10

// Cargo is what travels with an exclusive try, or with a release. All of its steps
// and the call itself are one atomic change, as durable as a grant.
//
// With Enqueue:
//
//  1. If ResultKey has a live value, nothing changes. The answer is Busy, with Found.
//  2. Otherwise the claim is tried. If it is Busy, nothing changes.
//  3. If it holds, Mark is swapped in under MarkKey for Keep, with no old value. If
//     another mark is there, it stays, and is reported in Found.
//
// With Release, whether or not the claim is still there:
//
//   - A Result is saved under ResultKey for Keep, and any mark is removed.
//   - With no Result, the mark is removed if it is Mark.
type Cargo struct {
	ResultKey, MarkKey string
	Mark, Result       []byte
	Keep               time.Duration
}

// Found is what an Enqueue with [Cargo] found in its way: a result, or a mark.
type Found struct {
	Size   int    // of the result; zero if there is none
	Result []byte // nil if it is larger than MaxCargo
	Mark   []byte // of another run
}
