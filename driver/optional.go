package driver

import (
	"context"
	"time"
)

// Responses is a store of values that expire. Package idempotent keeps HTTP
// responses in it. A Driver that can keep them implements it too.
//
// Keys are 1 to 128 bytes of ASCII letters, digits and "-_:". Values are any
// bytes, from 1 byte to 8 MiB. Errors mean what they mean for a [Driver].
type Responses interface {
	// LoadResponse returns the value under key, or nil if there is none or
	// it has expired.
	LoadResponse(ctx context.Context, key string) ([]byte, error)

	// SaveResponse keeps value under key for the given time, unless a live
	// value is there already, which is no error. Expired values are removed
	// from the store in time, also if their keys are never used again.
	SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error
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
