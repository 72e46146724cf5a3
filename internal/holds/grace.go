package holds

import (
	"math"
	"time"
)

// A holder's grace is its time to stop after a loss, and comes out of the lease's margin.
// "baton run", "baton hold" and "baton serve" all fit the two together in this way.

// LeaseFor returns the shortest lease that a grace fits.
func LeaseFor(grace time.Duration) time.Duration { return 4 * min(grace, math.MaxInt64/4) }

// MarginFor returns the margin for a grace, which is below a third of a lease that it fits. The
// rest of it is for the store's clock. It returns zero if the library's own margin will do,
// which is a fifth of whatever lease the store gives.
func MarginFor(ttl, grace time.Duration) time.Duration {
	if grace <= ttl/15 {
		return 0
	}
	return max(ttl/5, grace+ttl/15)
}
