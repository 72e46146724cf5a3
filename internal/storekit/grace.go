package storekit

import (
	"time"

	"github.com/baton/baton/driver"
)

// DefaultGrace is how long nothing new is granted after a store may have forgotten
// claims. It is the default TTL, so holders that set none have been told by then.
// It does not follow the longest lease, or one holder could stall a whole store.
const DefaultGrace = 10 * time.Second

// GraceOrDefault is for a FailoverGrace option that cannot fail. Only zero turns the wait off.
func GraceOrDefault(d time.Duration) time.Duration {
	if d < 0 {
		return DefaultGrace
	}
	return d
}

// GraceUntil returns what is left of a wait, or nil if it is over.
func GraceUntil(end time.Time, reason string) *driver.Grace {
	if left := time.Until(end); left > 0 {
		return &driver.Grace{Left: left, Reason: reason}
	}
	return nil
}

// OpeningGrace returns the rest of the wait of a store that has just started, or nil.
func OpeningGrace(d driver.Driver) *driver.Grace {
	if reporter, ok := d.(driver.GraceReporter); ok {
		return reporter.OpeningGrace()
	}
	return nil
}
